"""The tuned constants. They were judged together on an indoor capture, a phone video, a synthetic
object, 20 photos of a building and the demo. "Progress" is the share of the schedule that is done,
0 to 1."""

SSIM_WEIGHT = 0.2

# Adam's rates for a run of REFERENCE_STEPS. They are many times the usual ones, which suit
# 30,000 steps; a run k times as long takes them divided by k ** RATE_EXPONENT.
REFERENCE_STEPS = 2000
RATE_EXPONENT = 0.3
MEAN_RATE = 1.2e-3  # per unit of depth
QUAT_RATE = 0.026
LOG_SCALE_RATE = 0.11
LOGIT_RATE = 0.16
COLOR_RATE = 0.015
HIGHER_SH_RATE = 5.6e-3
HIGHER_SH_PASSES = 10  # over the photos; in a run of more, that rate would learn single photos
# A step that helps a large Gaussian throws a small one off its place, so a mean's rate also goes as
# the Gaussian's size to this power.
SIZE_EXPONENT = 0.7
# Every axis drifts smaller by this share of its rate, so that a Gaussian covers only the pixels
# that need it, and steps are cheaper. It adds up, so a run longer than the reference gets less.
SHRINK_DRIFT = 0.06
# With fewer photos than this, much of a scene goes unchecked: it gets less drift and more fade.
AMPLE_PHOTOS = 100
# What each rate decays to. Means settle first, so that the rest can fit around them.
FINAL_MEAN_SHARE = 0.2
FINAL_SHARE = 0.3
# On top of that, all rates fall to zero over this last share of the progress, or the scene would
# keep the jitter of its last few photos.
COOLING_SHARE = 0.25
# Short memories: a Gaussian is stepped only when seen, and its surroundings change quickly.
BETA1, BETA2 = 0.6, 0.96

# The resolution ramp starts near this many pixels on the longer side, and doubles the pixel count
# at even intervals of progress.
COARSEST_SIDE = 100
FULL_SIZE_AT = 0.7
# A step takes about the photo's side to this power. A timed run shares out its time by a lower
# power, which buys many cheap steps on small photos for few dear ones.
STEP_COST_EXPONENT = 1.5
TIME_SHARE_EXPONENT = 0.35
# Each further band of harmonics starts this much later.
SH_BAND_EVERY = 0.05

# Growth. The budget's count is GAUSSIANS_FACTOR * sqrt(steps * pixels in a photo): past that, the
# slower steps cost more than the detail gains.
GAUSSIANS_FACTOR = 4.0
PIXELS_PER_GAUSSIAN = 16  # over all the photos: with fewer, Gaussians fit single photos
MIN_GAUSSIANS = 2000
SEED_SHARE = 0.6  # of the count; denser seeds are thinned
SKY_SHARE = 0.15  # of the seeds' count: the most that a dome for the sky adds
FULL_COUNT_AT = 0.55
REFINE_UNTIL = 0.8  # after which the Gaussians only settle
MAX_REFINEMENTS = 40  # each rewrites the table
MIN_REFINE_STEPS = 100  # for the statistics to cover the scene
MAX_SPLIT_SHARE = 0.5  # of the Gaussians, in one refinement
MIN_OPACITY = 0.02  # fainter Gaussians are pruned
# A refinement takes this much opacity from everyone, for each pass over the photos since the last.
# Gaussians that fit only one photo do not win it back. It matters most where photos are few.
FADE_PER_PASS, SCARCE_FADE_PER_PASS = 0.004, 0.014
MAX_FADE = 0.06

# A split leaves two Gaussians along the parent's longest axis that together look much like it
# (after Deng et al., "Improving Densification in 3D Gaussian Splatting").
SPLIT_OFFSET = 0.7  # in the parent's standard deviations
SPLIT_LONG_SCALE = 0.55
SPLIT_SHORT_SCALE = 0.82
SPLIT_OPACITY = 0.97
SOLID_OPACITY = 0.9  # above this, what no photo has shown yet is spared the fade

SEED_OPACITY = 0.5
SEED_SCALE = 0.5  # of the gap to its neighbours

# Training for surfaces; step.py's SurfaceWeights says what each is. The loss fades in late: on
# coarse photos it fills crevices, and the photos never win them back.
SURFACE_FROM, SURFACE_RAMP = 0.4, 0.15
SPREAD_WEIGHT, NORMAL_WEIGHT, SOLID_WEIGHT = 0.003, 0.25, 0.02  # more spread loses true surface
SPREAD_TOLERANCE = 0.01  # about the spread of one slanted layer
EDGE_SPREAD = 0.03  # without it, the loss pulls a backdrop towards whatever stands before it
FLATTEN, SHRINK, HARDEN = 0.2, 0.2, 0.1  # shrinking at 0.5 tears what few photos show
# Depth is that of a Gaussian's centre, so it errs by about its width. The second number is of the
# gap between Gaussians spread evenly over a photo, and keeps a sparse scene from tearing.
WIDEST_PIXELS, WIDEST_SPACINGS = 1.0, 0.7
SURFACE_MEAN_SHARE = 0.25  # of the means' rate: where photos say little, Gaussians wander less

# Corrections to each photo's exposure and pose, learnt once in a pass over the photos.
MIN_CORRECTION_STEPS = 32  # between lessons: with few photos, they would cost more than the steps
FINAL_CORRECTION_SHARE = 0.85  # of a Newton step, at the end, so that noise averages out
# While a remedy is off, steps measure only at first and in some passes, and then not at all.
WATCH_FIRST_STEPS, WATCH_EVERY, WATCH_UNTIL = 500, 4, 0.85
# A remedy switches itself on when the median photo wants a correction this large: in log gain, or
# in pixels along each axis. The first is for one pass alone; the second for two that agree. Clean
# captures stay near a third of either.
GAIN_EVIDENCE, POSE_EVIDENCE = (0.15, 0.07), (0.17, 0.12)
MIN_EVIDENCE_STEPS = 100  # before which the seeds' own errors are all that shows

MIN_LIGHT = 0.1  # in a photo's sums: with less, it is black or masked
MAX_GAIN = 8.0
MAX_CONTRAST_EXCESS = 0.2  # in log gain: past this, the render is at fault and not the exposure
GAIN_DECAY = 0.05  # in each pass: whatever the scene can explain, like gloss, goes back to it

MAX_POSE_STEP = 1.0  # pixels: the gradient says nothing about what is further off
STIFFNESS = 2.5  # the loss's real curvature over Gauss-Newton's; measured at about 2
# As shares of the curvature. Shifts are held harder: without that, a camera orbits what it sees.
TURN_PRIOR, SHIFT_PRIOR = 0.003, 0.5
TURN_DAMPING, SHIFT_DAMPING = 0.01, 0.05
