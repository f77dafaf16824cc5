"""Densification: adding and removing Gaussians as a run goes.

A strategy (strategies.py) calls the operations of a `Densification` (operations.py). Those add up
to one `Edit` (edit.py), which is applied wherever the Gaussians live, on one device or on many.
"""
