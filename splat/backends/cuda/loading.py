"""The CUDA training kernels, on a card that checks each family of them before its first use."""

from ....raster.cuda.checked import CheckedCard
from ....raster.cuda.checks import RASTER_CHECKS
from ....raster.cuda.kernel_table import Techniques, backward_family, drawing_family, usual_kernels
from ....raster.cuda.loading import drawing_kernels, load_card
from . import families
from .checks import TRAINING_CHECKS
from .fused_step import TRAINING_KERNELS, CudaStepper
from .stages import CudaStages


def load_training_card() -> CheckedCard:
    """torch's current one. Like all here, it raises BackendUnavailableError."""
    return load_card(None, RASTER_CHECKS | TRAINING_CHECKS)


def load_stepper() -> CudaStepper:
    """What every run uses is checked now, before the photos are read."""
    card, usual = load_training_card(), Techniques()
    needed = drawing_family(usual), backward_family(usual), families.LOSS, families.STEP
    needed += families.SHRINKING, families.EXPOSURE
    members = [k for k in (*usual_kernels(), *TRAINING_KERNELS) if k.family in needed]
    card.compile_ahead([*drawing_kernels(), *members])
    for family in needed:
        card.require(family)
    return CudaStepper(card)


def load_stages() -> CudaStages:
    card = load_training_card()
    card.require(families.STAGES)
    return CudaStages(card)
