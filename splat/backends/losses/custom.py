"""A user's losses: functions of a picture, which torch differentiates by the picture alone."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real

import torch
from torch import Tensor

from ...datasets.capture import View
from ...errors import InputError, argument
from ...io.memory import as_memory_error
from ...picture import Picture
from ..step import Loss, Planes, Step


def checked_losses(losses: Iterable[Loss]) -> tuple[Loss, ...]:
    """Refuses, before any work is done, what cannot be called with a picture and a view."""
    if not isinstance(losses, Iterable) or isinstance(losses, str):
        cause = f"it is a {type(losses).__name__}, not a list of functions."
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
    color: Tensor, transmittance: Tensor, depth_sum: Tensor, view: View, step: Step
) -> Picture:
    """Returns the picture that should match `view.pixels[..., :3] / 255`. It has the photo's
    exposure, and is premultiplied if the photo has alpha, whose background is random."""
    premultiplied = view.pixels.shape[2] == 4
    if premultiplied or step.gain:
        # With scalars, since making a tensor of them would wait for a GPU.
        planes = color.unbind(2)
        if premultiplied:
            planes = [p - transmittance * b for p, b in zip(planes, step.background, strict=True)]
        if step.gain:
            planes = [plane * gain for plane, gain in zip(planes, step.gain, strict=True)]
        color = torch.stack(planes).permute(1, 2, 0)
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


def add_gradients(
    losses: Sequence[Loss], picture: Planes, view: View, step: Step, gradient: Planes
) -> Tensor:
    """Adds the losses' gradients to `gradient`, and returns the sum of their values. The built-in
    losses have written all of it but the depth's part and, without surfaces, the transmittance's.
    """
    assert picture.transmittance is not None and gradient.transmittance is not None
    inputs = picture.image[..., :3], picture.transmittance[..., 0], picture.channels[-1]
    targets = gradient.image[..., :3], gradient.transmittance[..., 0], gradient.channels[-1].zero_()
    if not step.surface:
        gradient.transmittance.zero_()
    total = picture.channels.new_zeros(())
    for loss in losses:
        with torch.inference_mode(False), torch.enable_grad():
            # They are copies, since a loss may keep them, and the next step reuses the buffers.
            color, transmittance, depth = leaves = [t.clone().requires_grad_() for t in inputs]
            value = call_loss(
                loss, picture_for_losses(color, transmittance, depth, view, step), view
            )
            if value is None:
                continue
            with _blaming(loss, view):
                parts = torch.autograd.grad(value, leaves, allow_unused=True)
        if all(part is None for part in parts):
            _require_zero(loss, value.detach(), view)
        for target, part in zip(targets, parts, strict=True):
            if part is not None:
                target += part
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
        remedy = "Correct it. This step changed nothing, so the trainer can still be saved."
        raise InputError(_named(loss), cause, remedy) from error


def _named(loss: Loss) -> str:
    return f"the loss {getattr(loss, '__name__', type(loss).__name__)}"
