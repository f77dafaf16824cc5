"""Densification strategies: the hooks, and the two strategies that come with tilesplat."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch

from ....raster.reference import rotation_matrices
from ...errors import InputError, argument
from ..schedule import ampleness
from .operations import Densifier, Round

MAX_OPACITY_DECAY = 0.06  # in one round
SOLID_OPACITY = 0.9  # above this, a Gaussian that no photo has shown is spared the decay
# MCMC's noise and regularizers reach their full strength in a round of this many steps. With more
# in a longer round, Gaussians die faster than their replacements can settle, and the scene decays.
MCMC_STEPS = 100
NOISE_GATE = 3  # the noise is proportional to 1 - opacity, to this power
# Identical copies get identical gradients, so arrivals are scattered by this share of the noise.
ARRIVAL_SPREAD = 0.7


class Strategy(ABC):
    """Decides where Gaussians are added and removed. Subclass it, and write `densify`.

    The same code runs on the CPU, on a GPU and on a scene that several workers share.
    """

    @abstractmethod
    def densify(self, gaussians: Densifier, now: Round) -> None:
        """Runs one round of densification, by calling the operations of `gaussians`."""

    def is_due(self, step: int, progress: float, scheduled: bool) -> bool:
        """Returns whether to densify after this step; `scheduled` is the schedule's own answer.

        It is asked after every step until the progress reaches `densify_until`.
        """
        return scheduled

    def state_dict(self) -> dict[str, Any]:
        """Returns whatever the strategy remembers between rounds, as JSON data for a checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027 (an optional hook)
        """Takes back what `state_dict` returned, when a run resumes."""


class DefaultStrategy(Strategy):
    """Prunes faint Gaussians, splits those with the largest absolute screen-space gradient (AbsGS)
    up to the target count, and decays all opacities a little."""

    def densify(self, gaussians: Densifier, now: Round) -> None:
        hyper, opacities = now.hyperparameters, gaussians.opacities
        few, ample = hyper.opacity_decay_few_photos, hyper.opacity_decay
        per_pass = few + (ample - few) * ampleness(now.views)
        decay = min(per_pass * (now.steps_since / now.views), MAX_OPACITY_DECAY)
        gaussians.remove(~(opacities > max(hyper.min_opacity, 2 * decay)))
        gaussians.split(_gradient_score(gaussians), _growth(gaussians, now))
        gaussians.decay_opacity(decay * _decays(gaussians, opacities))


class MCMCStrategy(Strategy):
    """After Kheradmand et al., "3D Gaussian Splatting as Markov Chain Monte Carlo" (2024).

    Dead Gaussians, and new ones up to the target count, move onto live ones drawn at random. The
    paper adds noise and two L1 regularizers in every step. Here each round applies them, fading
    over the run, so that the steps between are the ordinary fused, sparse ones.
    """

    def densify(self, gaussians: Densifier, now: Round) -> None:
        hyper, opacities = now.hyperparameters, gaussians.opacities
        length = min(now.steps_since / MCMC_STEPS, 1)
        # A random walk spreads as the root of its length. Opaque Gaussians hardly take part.
        reach = hyper.mcmc_noise * math.sqrt(length) * (1 - now.progress)
        offsets = _sample_offsets(gaussians, now.generator)
        means = gaussians.means + offsets * (reach * (1 - opacities) ** NOISE_GATE)[:, None]
        decay = length * (1 - now.progress) * _decays(gaussians, opacities)
        log_scales = gaussians.log_scales - hyper.mcmc_scale_reg * decay[:, None]
        gaussians.update(means=means, log_scales=log_scales)
        gaussians.decay_opacity(hyper.mcmc_opacity_reg * decay)

        score = _gradient_score(gaussians)
        weights = opacities * (score > 0) * (score / score.max()) ** hyper.mcmc_gradient_power
        dead = opacities < hyper.mcmc_min_opacity
        gaussians.relocate(
            dead, weights, _growth(gaussians, now), hyper.mcmc_noise * ARRIVAL_SPREAD
        )


def _sample_offsets(gaussians: Densifier, generator: torch.Generator) -> torch.Tensor:
    """Returns a random offset [N, 3] from each Gaussian's mean, with its own covariance."""
    scales = gaussians.scales
    local = torch.empty_like(scales).normal_(generator=generator) * scales
    return (rotation_matrices(gaussians.quats) * local[:, None]).sum(2).nan_to_num(0, 0, 0)


def _gradient_score(gaussians: Densifier) -> torch.Tensor:
    """Returns the absolute screen-space gradient, normalized between its mean over views, which
    favours the rarely seen, and its sum, which starves them."""
    return gaussians.absgrad_sum / gaussians.visible_count.clamp_min(1).sqrt()


def _growth(gaussians: Densifier, now: Round) -> int:
    """Returns how many Gaussians to add in this round."""
    count = gaussians.count
    return min(now.target_count - count, math.ceil(count * now.hyperparameters.max_growth))


def _decays(gaussians: Densifier, opacities: torch.Tensor) -> torch.Tensor:
    """Returns 0 for Gaussians that are solid and have never been visible, and 1 for the rest.

    Those, like the sky behind the cameras, have no photo to win their opacity back from.
    """
    return (gaussians.ever_visible | (opacities <= SOLID_OPACITY)).float()


STRATEGIES: dict[str, type[DefaultStrategy | MCMCStrategy]] = {
    "default": DefaultStrategy,
    "mcmc": MCMCStrategy,
}


def get_strategy(choice: Strategy | str) -> Strategy:
    if isinstance(choice, Strategy):
        return choice
    if isinstance(choice, str) and choice in STRATEGIES:
        return STRATEGIES[choice]()
    remedy = f"Give {' or '.join(STRATEGIES)}, or in Python an instance of a subclass of Strategy."
    cause = f"{choice!r} is not a densification strategy."
    if isinstance(choice, type):
        cause = f"{choice.__name__} is a class; write {choice.__name__}()."
    raise InputError(argument("strategy"), cause, remedy)
