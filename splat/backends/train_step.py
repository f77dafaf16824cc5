"""The training step. Plain, surface, sharded and video training all run it, on every device."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from ..gaussians import Vector
from .backend import FusedBackend, Pending, Projected, Sums
from .parameters import Parameters
from .step import Channels, Loss, Planes, Step

# Some of the parameters, which need not all be on the device at once. Calling it returns them,
# valid until another page is called; its argument says whether they will be changed.
Page = Callable[[bool], Parameters]


class Compositor(Protocol):
    """Blends projected Gaussians into the picture that the losses see: by themselves, together with
    those of other ranks, or over a static backdrop. It treats all channels alike."""

    def forward(self, pages: Iterable[Projected], background: Vector, out: Planes) -> None:
        """Fills `out`. The channels after the colour lie over zero. Each page is projected when it
        is asked for, into the memory of the one before."""
        ...

    def backward(self, gradient: Planes, absgrad: bool) -> Iterable[tuple[int, Sums]]:
        """Yields each page's index and sums, in any order. It may change `gradient`."""
        ...


def train_step(
    backend: FusedBackend,
    params: Parameters | Sequence[Page],
    step: Step,
    compositor: Compositor,
    losses: Sequence[Loss] = (),
) -> Pending:
    """Draws the Gaussians, compares them with the photo, and updates them in place. If one of the
    user's `losses` raises an error, nothing has changed."""
    pages = [lambda change: params] if isinstance(params, Parameters) else params
    camera, channels = step.target.camera, Channels.of(step, losses)
    backend.begin(step, channels)
    picture, gradient = backend.pictures(camera, channels)

    projected = (
        backend.project(page(False), camera, step.options, step.sh_degree, channels)
        for page in pages
    )
    compositor.forward(projected, step.background, picture)

    backend.photometric_loss(picture, step, gradient)
    if step.surface:
        backend.surface_loss(picture, step, gradient)
    if losses:
        backend.custom_losses(losses, picture, step, gradient)

    for index, sums in compositor.backward(gradient, step.statistics):
        backend.adam(pages[index](True), sums, step, channels)
    return backend.finish(step, losses)
