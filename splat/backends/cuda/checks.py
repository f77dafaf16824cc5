"""The training kernels' families, each beside the CPU's kernels on a small fixed step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ....raster.cpu.machine import default_machine
from ....raster.cuda.checked import Check, expect_close
from ....raster.cuda.device import Device
from ....raster.selfcheck import MAX_GRADIENT_ERROR
from .. import evidence
from .. import parameters as fields
from ..cpu.fused_step import CpuStepper
from ..cpu.stages import CpuStages
from ..parameters import Parameters
from ..stages import Stages
from ..step import Step, Stepper, SurfaceWeights, Target
from ..targets import shrunk
from ..trial import random_table_and_steps, run_step
from . import families
from .fused_step import CudaStepper
from .photos import DevicePhotos
from .stages import CudaStages

# Of the change that a step makes. Adam divides each gradient by its own size, so the rounding of a
# small one counts for more than it does in a norm of gradients.
CHANGE_TOLERANCE = 1e-2

_VALUES = {
    "means": fields.MEAN,
    "rotations": fields.QUAT,
    "scales": fields.LOG_SCALE,
    "opacities": fields.LOGIT,
    "colours": fields.COLOR,
    "harmonics": fields.HIGHER_SH,
}
_STATE = {
    "first moments": fields.FIRST_MOMENT,
    "second moments": fields.SECOND_MOMENT,
    "bias corrections": fields.BIASES,
    "absolute gradients": slice(fields.STATISTICS.start, fields.STATISTICS.start + 1),
    "counts of views": slice(fields.STATISTICS.start + 1, fields.STATISTICS.stop),
}
_EXPOSURE_SUMS = (
    *(evidence.DRAWN_LIGHT, evidence.PHOTO_LIGHT, evidence.DRAWN_CONTRAST, evidence.PHOTO_CONTRAST),
    *(evidence.SQUARED_ERROR, evidence.SQUARED_SLOPE),
)
_POSE_SUMS = evidence.POSE_GRADIENT, evidence.MOTION, evidence.MOTION_WEIGHT
# Heavier than in any run, so that each term shows beside the photo's.
_SURFACE = SurfaceWeights(
    spread=0.1,
    tolerance=0.05,
    edge=0.15,
    normal=0.5,
    solid=0.3,
    flatten=0.3,
    shrink=0.4,
    widest=2.0,
    harden=0.2,
)


def check_shrinking(card: Device) -> None:
    view = _trials()[-1][1].target.view
    mask = np.full(view.pixels.shape[:2], 255, np.uint8)
    mask[5:9, 20:] = 0
    target = Target(replace(view, mask=mask), view.camera.resized(37, 26))
    found = DevicePhotos(card).get(target)
    expected = shrunk(target)
    assert found.mask is not None
    # A mean that ends in a half may be rounded either way.
    levels = found.pixels.cpu().numpy().astype(int) - expected.pixels
    if np.abs(levels).max() > 1 or abs(levels.mean()) > 0.1:
        raise RuntimeError(f"it is off by up to {np.abs(levels).max()} levels in a photo")
    if not np.array_equal(found.mask.cpu().numpy()[..., 0], np.asarray(expected.mask)):
        raise RuntimeError("it keeps other pixels of a mask")


def check_loss(card: Device) -> None:
    for _, trial in _trials():
        step = _widened(trial)
        found, expected = (s.loss(_image(s, step), step) for s in _both_stages(card))
        _expect_same_loss(found[0], expected[0])
        expect_close("the loss's gradient", found[1], expected[1], MAX_GRADIENT_ERROR)


def check_exposure(card: Device) -> None:
    def tallied(stages: Stages, step: Step) -> Tensor:
        image = _image(stages, step)
        stages.loss(image, step, sums := image.new_zeros(evidence.FLOATS))
        return sums

    for _, step in _trials():
        found, expected = (tallied(stages, step) for stages in _both_stages(card))
        for part in _EXPOSURE_SUMS:
            expect_close("the exposure's sums", found[part], expected[part], MAX_GRADIENT_ERROR)


def check_step(card: Device, surface: SurfaceWeights | None = None) -> None:
    def stepping(stepper: Stepper) -> "_Learn":
        def learn(table: Parameters, step: Step) -> tuple[float, Tensor | None]:
            outcome = run_step(stepper, table, replace(step, surface=surface))
            return outcome.loss, outcome.evidence and torch.from_numpy(outcome.evidence.sums.copy())

        return learn

    _compare_learning(stepping(CudaStepper(card)), stepping(CpuStepper()))


def check_surface_step(card: Device) -> None:
    check_step(card, _SURFACE)


def check_stages(card: Device) -> None:
    def stepping(stages: Stages) -> "_Learn":
        def learn(table: Parameters, step: Step) -> tuple[float, Tensor | None]:
            camera, moved = step.target.camera, table.to(stages.kernels.device)
            rows, boxes = stages.project(moved, camera, step.options, step.sh_degree)
            image, light = (rows.new_zeros(camera.height, camera.width, n) for n in (3, 1))
            background, sums = rows.new_tensor(step.background), torch.zeros_like(rows)
            view = stages.kernels.blend(rows, boxes, background, (image, light), True)
            measured = rows.new_zeros(evidence.FLOATS) if step.measure else None
            loss, v_image = stages.loss(image, step, measured)
            view.backward(v_image, torch.zeros_like(light), step.statistics, sums, moments=True)
            stages.update(moved, step, sums, measured)
            table.values.blocks.copy_(moved.values.blocks)
            table.state.blocks.copy_(moved.state.blocks)
            return loss, measured

        return learn

    _compare_learning(*map(stepping, _both_stages(card)))


TRAINING_CHECKS: dict[str, Check] = {
    families.SHRINKING.name: check_shrinking,
    families.LOSS.name: check_loss,
    families.EXPOSURE.name: check_exposure,
    families.STEP.name: check_step,
    families.SURFACE_STEP.name: check_surface_step,
    families.STAGES.name: check_stages,
}

# Updates a table that is on the host. Returns the loss, and the evidence if the step measures.
_Learn = Callable[[Parameters, Step], tuple[float, Tensor | None]]


def _trials() -> list[tuple[Parameters, Step]]:
    """A plain step, and one with every option."""
    plain, (_, first, _) = random_table_and_steps()
    full, (last, _, _) = random_table_and_steps(
        alpha=True, mask=True, antialiased=True, corrected=True
    )
    return [(plain, first), (full, last)]


def _widened(step: Step) -> Step:
    """With its photo three times side by side, which takes two of the loss's strips."""
    view = step.target.view
    camera = view.camera.resized(3 * view.camera.width, view.camera.height)
    mask = None if view.mask is None else np.tile(view.mask, 3)
    view = replace(view, camera=camera, pixels=np.tile(view.pixels, (3, 1)), mask=mask)
    return replace(step, target=Target(view, camera))


def _compare_learning(on_card: _Learn, on_cpu: _Learn) -> None:
    for before, step in _trials():
        # Adam's first step is the gradient's sign alone, which rounding decides where it is near
        # zero. After this one, and with a floor under the second moments, it is smooth.
        on_cpu(before, replace(step, background=(0.9, 0.1, 0.3), ssim_weight=0.6))
        squares = before.state[fields.SECOND_MOMENT]
        before.state[fields.SECOND_MOMENT] = squares + 0.01 * squares.mean(0)
        found, expected = before.copy(), before.copy()
        (loss, sums), (cpu_loss, cpu_sums) = on_card(found, step), on_cpu(expected, step)
        _expect_same_loss(loss, cpu_loss)
        for half, parts in ("values", _VALUES), ("state", _STATE):
            start, ours, theirs = (getattr(table, half) for table in (before, found, expected))
            for name, part in parts.items():
                changes = ours[part] - start[part], theirs[part] - start[part]
                expect_close(f"the change of the {name}", *changes, CHANGE_TOLERANCE)
        expect_close("the state", found.state.blocks, expected.state.blocks, MAX_GRADIENT_ERROR)
        if step.measure:
            assert sums is not None and cpu_sums is not None
            for part in *_EXPOSURE_SUMS, *_POSE_SUMS:
                what = "the sums for the exposure and the pose"
                expect_close(what, sums[part], cpu_sums[part], MAX_GRADIENT_ERROR)


def _expect_same_loss(found: float, expected: float) -> None:
    losses = torch.tensor([found, expected], dtype=torch.float64, device="cpu")
    expect_close("the loss", losses[0], losses[1], MAX_GRADIENT_ERROR)


def _both_stages(card: Device) -> tuple[Stages, Stages]:
    return CudaStages(card), CpuStages(default_machine())


def _image(stages: Stages, step: Step) -> Tensor:
    """The photo, with enough noise to reach past both ends of its range."""
    photo = step.target.view.pixels[..., :3] / 255
    noisy = photo + np.random.default_rng(1).uniform(-0.2, 0.2, photo.shape)
    return torch.tensor(noisy, dtype=torch.float32, device=stages.kernels.device)
