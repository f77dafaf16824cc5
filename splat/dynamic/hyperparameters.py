"""The tuned constants of video training.

Change is detected, and motion tracked, on a coarse grid over each photo. A *cell* is one square of
that grid. A *dynamic* Gaussian is trained in the current frame, and a *static* one is not.
"""

from typing import NamedTuple

from ..backends.step import LearningRates

FIRST_STEPS = 3000  # assumed for the number of Gaussians, when the first frame's budget is a time
FRAME_STEPS = 90  # of each later frame, by default
# The number of Gaussians is this times sqrt(the first frame's steps * the pixels of a picture).
# That is under half of a still scene's, since every frame is stored and costs time by the Gaussian.
GAUSSIANS_FACTOR = 1.8
DOME_EVERY = 5  # steps of the first frame, in which a dome's wall drifts less than a lens's width

GRID_SIDE = 160  # cells on a photo's longer side, at most

# Change detection. A cell has changed when it differs from its reference colour by this many 8-bit
# levels, and by this many times the camera's median change, which is its noise.
LEAST_CHANGE, NOISE_FACTOR = 8, 5
# A change with no edge within this many cells is a soft shadow, unless it is this large.
SOFT_SIDE, LEAST_SOFT_CHANGE = 7, 30
CHANGE_REACH = 2  # cells that a change is dilated by: a plain surface changes only at its edges
# A Gaussian becomes dynamic when this share of the cameras that see it detect change there.
CHANGE_SHARE = 0.6
FEWEST_VOTES = 3
OCCLUDER_REACH = 5  # cells around a moving Gaussian, in which it explains the change
SOLID_LOGIT = -1.5  # fainter Gaussians occlude nothing
HIDDEN_BEYOND = 1.15  # times a cell's depth: a Gaussian further away is occluded
DEPTH_MAPS_PER_FRAME = 3  # cameras whose depth maps are drawn again, in rotation
DYNAMIC_FRAMES = 3  # a Gaussian stays dynamic for so many, so that any left behind can fade
# A Gaussian also becomes dynamic when this share of its neighbours does. The radius is in cells.
NEIGHBOURHOOD, NEIGHBOUR_SHARE = 5.0, 0.35
END = 2.0  # standard deviations from a Gaussian's centre to its ends

WINDOW_MARGIN = 2  # cells around what moves
SMALLEST_WINDOW = 12  # changed cells, for a window that holds no dynamic Gaussian


class Level(NamedTuple):
    """One level of coarse-to-fine tracking. Lengths are in cells."""

    blur: float
    spacing: float  # between the nodes of the deformation field
    stride: float  # the length of the first update


LEVELS = Level(4.0, 12.0, 2.0), Level(1.5, 6.0, 0.7), Level(0.0, 3.0, 0.3)
UPDATES, VIEWS_PER_UPDATE = 12, 3  # in each level
FINAL_STRIDE = 0.15  # as a share of the first
MOMENTUM = 0.5  # low, since a level has few updates
DAMPING = 0.1  # of the median node's squared gradient, so that a weak gradient moves a node little
LARGEST_RESIDUAL = 0.3  # keeps one wrong patch from outweighing the rest
NODES_PER_GAUSSIAN = 4  # the nearest nodes, between which its motion is interpolated
ROTATION_SPACING = 5.0  # cells: Gaussians rotate with a neighbourhood this large
STIFFNESS = 0.1  # of that spacing: a smaller body is rotated less
KEPT_SPEED = 0.9  # the share of a velocity that is predicted for the next frame

# These are below the first frame's, since a frame starts close to its optimum, and what need not
# change should not flicker.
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
FINAL_SHARE = 0.2  # of each rate, at the end of a frame

SPARE_SHARE = 0.15  # of the Gaussians start unused, for what the first frame did not show
SPARE_LOGIT = -12.0  # far below the opacity that is ever drawn
SPLIT_AT = 0.4  # the share of a frame's steps after which Gaussians are split
SPLIT_SHARE = 0.03  # of the dynamic Gaussians may be split in a frame
# A dynamic Gaussian that shows less than this share of the median one loses this logit a frame.
OCCLUDED, OCCLUDED_DECAY = 0.1, 0.5
# Gaussians are spawned where the scene misses the photos by the first of these, and the cameras
# agree on the colour to within the second.
UNEXPLAINED, SAME_COLOR = 0.12, 0.12
SPAWN_RAYS, SPAWN_DEPTHS = 400, 96
SPAWN_SHARE = 0.5  # of the cameras that have the place in view must agree
FLOATER_SHARE = 0.6  # of those cameras must see through a Gaussian, for it to be removed at once
SPAWN_OPACITY = 0.6
