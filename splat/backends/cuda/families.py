"""The training kernels' families. checks.py has the check of each."""

from ....raster.cuda.device import Family

SHRINKING = Family("the shrinking of photos")
LOSS = Family("the loss")
EXPOSURE = Family("the exposure's tally")
STEP = Family("the training step")
SURFACE_STEP = Family("the training step for surfaces")
STAGES = Family("the stages of a sharded or video step")
