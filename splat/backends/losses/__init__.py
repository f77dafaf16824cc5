"""The built-in losses in plain torch, which the kernels are tested against, and a user's own."""
