"""The CUDA training step, once it has shown on this card that it does what the CPU's does."""

from ...raster.cuda.loading import first_use, load_kernels
from ...raster.selfcheck import MAX_GRADIENT_ERROR
from ..cpu.fused_step import CpuStepper
from ..training.evidence import disagreement
from ..training.trial import random_table_and_steps, run_step
from .fused_step import CudaStepper


def load_stepper() -> CudaStepper:
    """Raises BackendUnavailableError."""
    card = load_kernels().card
    with first_use():
        _check_against_cpu(CudaStepper(card))
    return CudaStepper(card)


def _check_against_cpu(stepper: CudaStepper) -> None:
    expected, steps = random_table_and_steps(alpha=True, mask=True, corrected=True)
    found = expected.copy()
    cpu, card = run_step(CpuStepper(), expected, steps[0]), run_step(stepper, found, steps[0])
    assert cpu.evidence and card.evidence
    errors = [abs(card.loss / cpu.loss - 1), disagreement(card.evidence.sums, cpu.evidence.sums)]
    for ours, theirs in (found.values, expected.values), (found.state, expected.state):
        errors.append(((ours.blocks - theirs.blocks).norm() / theirs.blocks.norm()).item())
    if not all(error <= MAX_GRADIENT_ERROR for error in errors):
        raise RuntimeError(f"its training step differs from the CPU's by {max(errors):.1g}")
