"""What one camera sees of a scene. `render` returns it, and a custom loss is given it."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Picture:
    color: Tensor  # [H, W, 3], over the background, not clamped
    transmittance: Tensor  # [H, W]: the share of the background that shows
    depth_sum: Tensor | None  # [H, W]: camera z, blended like a colour

    @property
    def alpha(self) -> Tensor:
        """The share of each pixel that Gaussians cover, [H, W]."""
        return 1 - self.transmittance

    @property
    def depth(self) -> Tensor:
        """The expected camera z, [H, W]. It is zero where nothing is drawn."""
        assert self.depth_sum is not None, "draw with depth=True"
        # The term changes no alpha but zero, and costs autograd less than a clamp.
        return self.depth_sum / self.alpha.add_(1e-10)
