"""What a densification strategy sees of the Gaussians, and what it can do to them."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ...gaussians import LARGEST
from ..hyperparameters import Hyperparameters, checked_number
from ..model import Model
from .edit import VALUES, Edit, width_of


@dataclass(frozen=True)
class Round:
    """Where a run stands at one round of densification."""

    step: int
    progress: float  # the share of the schedule that is done, from 0 to 1
    steps_since: int  # since the last round
    views: int  # the number of training views
    target_count: int  # how many Gaussians the budget wants after this round
    hyperparameters: Hyperparameters
    generator: torch.Generator  # seeded by the run's seed and the step, on the tensors' device


class Densifier:
    """The N Gaussians at one round of densification, and the operations on them.

    Every tensor, mask and score has one row for each of the N. The operations take effect together
    when the strategy returns, so rows keep their meaning throughout. A Gaussian is split, copied
    or relocated to at most once in a round. Each read of a tensor makes a new copy.
    """

    def __init__(self, model: Model, limit: int, generator: torch.Generator) -> None:
        self._model, self._limit, self._generator = model, limit, generator
        self.device = generator.device
        self._removed, self._split, self._blends_copies = (
            self._zeros(torch.bool) for _ in range(3)
        )
        self._copies = self._zeros(torch.int32)
        self._edit = Edit()

    def __len__(self) -> int:
        return len(self._model)

    @property
    def count(self) -> int:
        """How many Gaussians the operations so far will leave."""
        return int(((1 + self._copies + self._split) * ~self._removed).sum())

    @property
    def means(self) -> Tensor:
        return self._read("means")

    @property
    def quats(self) -> Tensor:
        return torch.nn.functional.normalize(self._read("quats"))

    @property
    def log_scales(self) -> Tensor:
        return self._read("log_scales")

    @property
    def scales(self) -> Tensor:
        return self.log_scales.exp_()

    @property
    def logit_opacities(self) -> Tensor:
        return self._read("logit_opacities")

    @property
    def opacities(self) -> Tensor:
        return self.logit_opacities.sigmoid_()

    @property
    def sh0(self) -> Tensor:
        """[N, 3]: the constant coefficient of the spherical harmonics."""
        return self._read("sh0")

    @property
    def absgrad_sum(self) -> Tensor:
        """[N]: the absolute screen-space gradient (AbsGS), summed since the last round."""
        return self._model.column("absgrad_sum")

    @property
    def visible_count(self) -> Tensor:
        """[N]: the number of steps since the last round in which each Gaussian was visible."""
        return self._model.column("visible_count")

    @property
    def ever_visible(self) -> Tensor:
        """[N] bool: whether each Gaussian has been visible in any step since it was made."""
        return self._model.column("bias_correction") != 0

    def remove(self, mask: Tensor) -> None:
        """Removes the Gaussians of `mask`, unless that would leave none."""
        removed = self._removed | self._checked("remove", "mask", mask, is_mask=True)
        if not removed.all():
            self._removed = removed

    def split(self, score: Tensor, count: int | None = None) -> Tensor:
        """Splits the `count` Gaussians of highest `score` in two, along their longest axes.

        Only positive scores are chosen, so a mask serves as a score. Returns the chosen mask.
        """
        self._edit.priority, chosen = self._choose("split", score, count)
        self._split |= chosen
        return chosen

    def duplicate(self, score: Tensor, count: int | None = None) -> Tensor:
        """Adds an exact copy of each Gaussian that `split` would choose, and returns their mask."""
        _, chosen = self._choose("duplicate", score, count)
        self._copies += chosen
        return chosen

    def relocate(self, mask: Tensor, weights: Tensor, extra: int = 0, spread: float = 0) -> Tensor:
        """Moves the Gaussians of `mask`, and `extra` new ones, onto others drawn by `weights`.

        Opacities and scales are corrected so that the picture barely changes, and the arrivals
        are scattered by `spread` standard deviations. If there is nowhere to move to, nothing
        happens. Returns how many each Gaussian received, as [N] int32.
        """
        mask = self._checked("relocate", "mask", mask, is_mask=True) & ~self._removed
        weights = self._eligible("relocate", "weights", weights).masked_fill_(mask, 0)
        extra, received = self._wanted("relocate", "extra", extra), self._zeros(torch.int32)
        spread = checked_number("the strategy's relocate(spread)", spread, float, 0, 100)
        if not weights.any():
            return received
        before = self.count
        self._removed = self._removed | mask
        after = self.count
        count = min(before + extra, self._limit) - after
        # torch.multinomial takes at most 2 ** 24 categories.
        sums = weights.double().cumsum(0)
        draws = torch.rand(
            max(count, 0), generator=self._generator, dtype=sums.dtype, device=self.device
        )
        targets = torch.searchsorted(sums, (1 - draws) * sums[-1])
        received += targets.bincount(minlength=len(self))
        self._copies += received
        self._blends_copies |= received > 0
        if spread:
            self._accumulate("copy_spread", spread * (received > 0).float())
        return received

    def update(self, **values: Tensor) -> None:
        """Replaces any of `means`, `quats`, `log_scales`, `logit_opacities` and `sh0`.

        New Gaussians inherit the new values, and the optimizer's state is kept.
        """
        for name, tensor in values.items():
            if name not in VALUES:
                cause, names = f"{name} is not a value that can be set.", ", ".join(VALUES)
                raise InputError("the strategy's update()", cause, f"Give any of {names}.")
            width = width_of(name)
            tensor = self._checked("update", name, tensor, (width,) * (width > 1)).float()
            wrong = _unusable(name, tensor)
            if wrong.any() and (count := int((wrong & ~_unusable(name, self._read(name))).sum())):
                cause = f"{name} is zero, too large or not finite for {count:,} of the Gaussians."
                raise InputError("the strategy's update()", cause, "Give finite values.")
            setattr(self._edit, name, tensor.clone())

    def decay_opacity(self, amount: float | Tensor) -> None:
        """Subtracts `amount`, a number or [N], from the opacities after all other operations."""
        if isinstance(amount, Real):
            amount = self._zeros(torch.float32).add_(float(amount))
        amount = self._checked("decay_opacity", "amount", amount).float()
        if not amount.isfinite().all():
            cause = "amount is not finite."
            raise InputError("the strategy's decay_opacity()", cause, "Give finite values.")
        self._accumulate("opacity_decay", amount)

    def edit(self) -> Edit:
        """Returns the operations so far, for the model to apply."""
        edit = self._edit
        edit.removed, edit.split, edit.copies, edit.blends_copies = (
            tensor if tensor.any() else None
            for tensor in (self._removed, self._split, self._copies, self._blends_copies)
        )
        return edit

    def _read(self, name: str) -> Tensor:
        updated = getattr(self._edit, name)
        return self._model.column(name) if updated is None else updated.clone()

    def _accumulate(self, name: str, amount: Tensor) -> None:
        before = getattr(self._edit, name)
        setattr(self._edit, name, amount.clone() if before is None else before + amount)

    def _zeros(self, dtype: torch.dtype) -> Tensor:
        return torch.zeros(len(self), dtype=dtype, device=self.device)

    def _choose(self, operation: str, score: Tensor, count: int | None) -> tuple[Tensor, Tensor]:
        """Returns the scores of those that can be chosen, and a mask of the best that fit."""
        score = self._eligible(operation, "score", score)
        wanted = len(self) if count is None else self._wanted(operation, "count", count)
        count = min(wanted, self._limit - self.count, int(score.count_nonzero()))
        return score, self._model.highest(score, count) if count > 0 else self._zeros(torch.bool)

    def _eligible(self, operation: str, name: str, score: Tensor) -> Tensor:
        """Returns `score`, with zero where it is not positive or its Gaussian is already taken."""
        score = self._checked(operation, name, score).float().nan_to_num()
        taken = self._removed | self._split | (self._copies > 0)
        return score.masked_fill_(taken | (score <= 0), 0)

    def _wanted(self, operation: str, name: str, count: Any) -> int:
        """Returns `count`, or 0 if it is negative, as when the scene is over its target."""
        count = count.item() if isinstance(count, Tensor) and count.numel() == 1 else count
        source = f"the strategy's {operation}({name})"
        return max(checked_number(source, count, int, -(2**62), 2**62), 0)

    def _checked(
        self,
        operation: str,
        name: str,
        tensor: Any,
        row: tuple[int, ...] = (),
        is_mask: bool = False,
    ) -> Tensor:
        shape = [len(self), *row]
        if not isinstance(tensor, Tensor):
            found = f"a {type(tensor).__name__}"
        elif list(tensor.shape) != shape or (is_mask and tensor.dtype != torch.bool):
            found = f"a {tensor.dtype} tensor of shape {list(tensor.shape)}"
        else:
            return tensor.detach().to(self.device)
        remedy = f"Give a {'boolean ' * is_mask}tensor of shape {shape}: a row for each Gaussian."
        raise InputError(f"the strategy's {operation}()", f"{name} is {found}.", remedy)


def _unusable(name: str, values: Tensor) -> Tensor:
    sizes = values.reshape(len(values), -1).abs().amax(1)
    return ~(sizes < LARGEST) | ((sizes == 0) & (name == "quats"))
