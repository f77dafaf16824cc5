"""The back ends, which draw and train on each kind of device. Start at train_step.py."""
