"""A user's losses: functions of a picture, which torch differentiates by the picture alone."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real

import torch
from torch import Tensor

from ...datasets.capture import View
from ...errors import InputError, argument
from ...gaussians import Vector
from ...io.memory import as_memory_error
from ...picture import Picture
from ..step import Loss, Planes, Step

# Multiplies a picture [H, W, C] by any gains, and writes it to a second one, or if told to adds it.
Transfer = Callable[[Tensor, Tensor, Vector | None, bool], None]


def checked_losses(losses: Iterable[Loss]) -> tuple[Loss, ...]:
    """Refuses, before any work is done, what cannot be called with a picture and a view."""
    if not isinstance(losses, Iterable) or isinstance(losses, str):
        cause = f"its type is {type(losses).__name__}, and not a list of functions."
        raise InputError(argument("losses"), cause, "Write losses=[my_loss].")
    losses = tuple(losses)
    for loss in losses:
        try:
            inspect.signature(loss).bind("picture", "view")
        except ValueError:  # a native function may have no signature to read
            continue
        except TypeError as error:
            remedy = "Write it as `def my_loss(picture, view)`."
            raise InputError(_named(loss), f"it cannot be called: {error}.", remedy) from error
    return losses


def picture_for_losses(
    color: Tensor, transmittance: Tensor, depth_sum: Tensor, step: Step
) -> Picture:
    """Returns the picture that should match `view.pixels[..., :3] / 255`, given the exposed
    `color`. It is premultiplied if the photo has alpha, whose background is random."""
    if step.target.view.pixels.shape[2] == 4:
        # With scalars, since making a tensor of them would wait for a GPU.
        pairs = zip(color.unbind(2), step.photo_background, strict=True)
        color = torch.stack([p.sub(transmittance, alpha=b) for p, b in pairs]).permute(1, 2, 0)
    return Picture(color, transmittance, depth_sum)


def call_loss(loss: Loss, picture: Picture, view: View) -> Tensor | None:
    """Returns its value, or None if it has nothing to add for this view."""
    with _blaming(loss, view):
        value = loss(picture, view)
    if not (isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)):
        found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        remedy = "Return a tensor of one number, such as a `.mean()`, or 0 to skip a view."
        raise InputError(_named(loss), f"it returned {found} for {view.name}.", remedy)
    if isinstance(value, Tensor) and value.requires_grad:
        return value.reshape(())
    _require_zero(loss, value, view)
    return None


def _transfer_in_torch(source: Tensor, target: Tensor, gains: Vector | None, add: bool) -> None:
    if gains:
        source = torch.stack([source[..., c] * gain for c, gain in enumerate(gains)], 2)
    (target.add_ if add else target.copy_)(source)


def add_gradients(
    losses: Sequence[Loss],
    picture: Planes,
    view: View,
    step: Step,
    gradient: Planes,
    transfer: Transfer = _transfer_in_torch,
) -> Tensor:
    """Adds the losses' gradients to `gradient`, and returns the sum of their values. The built-in
    losses have written all of it but the depth's part and, without surfaces, the transmittance's.
    """
    assert picture.transmittance is not None and gradient.transmittance is not None
    inputs = picture.image[..., :3], picture.transmittance, picture.image[..., -1:]
    targets = gradient.image[..., :3], gradient.transmittance, gradient.image[..., -1:].zero_()
    all_gains = step.gain, None, None
    if not step.surface:
        gradient.transmittance.zero_()
    total = picture.channels.new_zeros(())
    for loss in losses:
        with torch.inference_mode(False), torch.enable_grad():
            # They are copies, since a loss may keep them, and the next step reuses the buffers.
            color, transmittance, depth = leaves = [torch.empty_like(part) for part in inputs]
            for part, leaf, gains in zip(inputs, leaves, all_gains, strict=True):
                transfer(part, leaf, gains, False)
                leaf.requires_grad_()
            seen = picture_for_losses(color, transmittance.squeeze(2), depth.squeeze(2), step)
            value = call_loss(loss, seen, view)
            if value is None:
                continue
            with _blaming(loss, view):
                parts = torch.autograd.grad(value, leaves, allow_unused=True)
        if all(part is None for part in parts):
            _require_zero(loss, value.detach(), view)
        for part, target, gains in zip(parts, targets, all_gains, strict=True):
            if part is not None:
                transfer(part, target, gains, True)
        total += value.detach()
    return total


def require_finite(losses: Sequence[Loss], total: float, photometric: float, view: View) -> None:
    """Blames the user's losses, unless the picture itself was not finite."""
    if not math.isfinite(total) and math.isfinite(photometric):
        remedy = (
            "Guard its divisions, logarithms and means of no pixels: depth and alpha are zero where"
            " nothing is drawn. No Gaussian was changed by a gradient that was not finite."
        )
        raise InputError(
            " or ".join(map(_named, losses)), f"it is {total} for {view.name}.", remedy
        )


def _require_zero(loss: Loss, constant: Tensor | Real, view: View) -> None:
    if constant != 0:
        cause = f"its value for {view.name} does not depend on the picture, so it teaches nothing."
        remedy = "Use torch operations, without `.item()`, `.detach()` or numpy. Return 0 to skip."
        raise InputError(_named(loss), cause, remedy)


@contextmanager
def _blaming(loss: Loss, view: View) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if as_memory_error(error):  # the trainer makes room, and goes on
            raise
        cause = f"it raised {type(error).__name__} for {view.name}: {error}"
        remedy = "It is called as loss(picture, view). This step changed nothing, so you can save."
        raise InputError(_named(loss), cause, remedy) from error


def name_of(loss: Loss) -> str:
    return getattr(loss, "__name__", type(loss).__name__)


def _named(loss: Loss) -> str:
    return f"the loss {name_of(loss)}"
