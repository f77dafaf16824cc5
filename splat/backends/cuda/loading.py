"""Opens the CUDA back end, on a card that checks each family of kernels before its first use."""

from ....raster.cuda.checked import CheckedCard
from ....raster.cuda.checks import RASTER_CHECKS
from ....raster.cuda.kernel_table import Techniques, backward_family, drawing_family, usual_kernels
from ....raster.cuda.loading import drawing_kernels, load_card, load_kernels
from ..step import COLOR_ONLY
from .backend import CudaBackend
from .checks import TRAINING_CHECKS
from .kernel_table import EXPOSURE, LOSS, SHRINKING, step_family, training_kernels


def load_training_card() -> CheckedCard:
    """Returns torch's current card, or raises BackendUnavailableError."""
    return load_card(None, RASTER_CHECKS | TRAINING_CHECKS)


def load_cuda_backend(training: bool) -> CudaBackend:
    """For `training`, it compiles and checks now the kernels that every run uses."""
    card, usual = load_training_card(), Techniques()
    if training:
        needed = drawing_family(usual), backward_family(usual), LOSS, step_family(COLOR_ONLY)
        needed += SHRINKING, EXPOSURE
        members = [k for k in (*usual_kernels(), *training_kernels()) if k.family in needed]
        card.compile_ahead([*drawing_kernels(), *members])
        for family in needed:
            card.require(family)
    return CudaBackend(card, load_kernels())
