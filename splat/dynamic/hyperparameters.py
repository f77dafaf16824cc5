"""The tuned constants of the frames after the first. A cell is a square of pixels: change is found,
and motion tracked, on a grid of them."""

from typing import NamedTuple

from ..backends.step import LearningRates

# The count is this times sqrt(the first frame's steps * pixels in a picture): under half of a static_layers
# scene's, since every frame is stored, and takes time by the Gaussian.
GAUSSIANS_FACTOR = 1.8

GRID_SIDE = 160  # cells on a photo's longer side, at most

# A cell has changed when it is this many 8-bit levels from how it last looked, and this many times
# the camera's median change, which is its noise.
LEAST_CHANGE, NOISE_FACTOR = 8, 5
# A change with no edge within this many cells is a soft shadow, unless it is this large.
SOFT_SIDE, LEAST_SOFT_CHANGE = 7, 30
CHANGE_REACH = 2  # cells: a plain surface changes only at its edges
# A Gaussian wakes when this share of the cameras that have it in view see change there.
CHANGE_SHARE = 0.6
FEWEST_VOTES = 3
OCCLUDER_REACH = 5  # cells around a mover, in which it explains the change
SOLID_LOGIT = -1.5  # fainter ones hide nothing
HIDDEN_BEYOND = 1.15  # times a cell's depth
DEPTH_MAPS_PER_FRAME = 3  # cameras whose depths are drawn anew
DYNAMIC_FRAMES = 3  # it stays dynamic for so many, so that what a mover sheds has time to fade
# Neighbours wake together, where this share of them has marked. The distance is in cells.
NEIGHBOURHOOD, NEIGHBOUR_SHARE = 5.0, 0.35
END = 2.0  # standard deviations from a Gaussian's centre

WINDOW_MARGIN = 2  # cells around what moves
SMALLEST_WINDOW = 12  # changed cells, where no Gaussian is dynamic


class Level(NamedTuple):
    """One round of tracking. Lengths are in cells."""

    blur: float
    spacing: float  # between the nodes of the motion field
    stride: float  # the first update's


LEVELS = Level(4.0, 12.0, 2.0), Level(1.5, 6.0, 0.7), Level(0.0, 3.0, 0.3)
UPDATES, VIEWS_PER_UPDATE = 12, 3  # of each level
FINAL_STRIDE = 0.15  # of the first
MOMENTUM = 0.5  # short, since a level has few updates
DAMPING = 0.1  # of the median node's squared pull: one that is barely pulled barely moves
LARGEST_RESIDUAL = 0.3  # so that one wrong patch does not outvote the rest
NODES_PER_GAUSSIAN = 4  # the nearest
ROTATION_SPACING = 5.0  # cells: Gaussians rotate with a neighbourhood this large
STIFFNESS = 0.1  # of that: a smaller body is turned less
KEPT_SPEED = 0.9  # from one frame to the next

# Below the first frame's: a frame starts close, and what need not change should not flicker.
RATES = LearningRates(
    mean=4e-4,
    quat=0.015,
    log_scale=0.025,
    logit=0.07,
    color=0.015,
    higher_sh=1e-3,
    beta1=0.8,
    beta2=0.99,
)
FINAL_SHARE = 0.2  # of each rate

SPARE_SHARE = 0.15  # of the Gaussians start unused, for what the first frame did not show
SPARE_LOGIT = -12.0  # far below what is ever drawn
SPLIT_AT = 0.4  # of a frame's steps
SPLIT_SHARE = 0.03  # of those dynamic, in a frame
# One that is dynamic, and shows this much less than the median one, loses this much logit a frame.
OCCLUDED, OCCLUDED_DECAY = 0.1, 0.5
# New Gaussians go where cameras agree on a colour that the scene misses by this much.
UNEXPLAINED, SAME_COLOR = 0.12, 0.12
SPAWN_RAYS, SPAWN_DEPTHS = 400, 96
SPAWN_SHARE = 0.5  # of the cameras that have the place in view
FLOATER_SHARE = 0.6  # of those must see through a Gaussian, for it to go at once
SPAWN_OPACITY = 0.6
