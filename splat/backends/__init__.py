"""The back ends: the kernels that draw and train on each kind of device."""
