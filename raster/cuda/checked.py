"""A card that launches no kernel until its family has agreed with the CPU, in this process."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ..records import SelfCheckError
from .arguments import Struct
from .device import Command, Device, Family, Kernel, Launch, Replay
from .source import Source

# Takes a card and a family's `build`. It raises if the card's results are not the CPU's.
Check = Callable[..., None]

_REPORT = "Report this as a bug, with what `tilesplat doctor` prints."


def expect_close(what: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    """Raises unless the error is within `tolerance` times the norm of `expected`. To check an
    update, pass the change that it made."""
    expected = expected.double()
    error = ((found.cpu().double() - expected).norm() / expected.norm()).item()
    if not error <= tolerance:  # nor does a NaN pass, or a comparison of zeros
        raise RuntimeError(f"it is off by {error:.1%} in {what}, where {tolerance:.1%} is allowed")


class _WatchedCard:
    """Calls `watch` before each launch, and before a recorded one can be replayed."""

    def __init__(self, card: Device, watch: Callable[[Kernel], object]) -> None:
        self._card, self._watch = card, watch
        self.name, self.torch_device = card.name, card.torch_device
        self.memory_bytes, self.stopwatch = card.memory_bytes, card.stopwatch
        self.empty, self.upload, self.pinned = card.empty, card.upload, card.pinned
        self.multiprocessors, self.compile_ahead = card.multiprocessors, card.compile_ahead
        self.mark, self.hold_until, self.copier = card.mark, card.hold_until, card.copier

    @contextmanager
    def launching(self) -> Iterator[Launch]:
        with self._card.launching() as launch:

            def watched(kernel: Kernel, blocks: int, job: Struct) -> None:
                if blocks:
                    self._watch(kernel)
                    launch(kernel, blocks, job)

            yield watched

    def prepare(self, commands: Sequence[Command]) -> Replay:
        for command in commands:
            if command.kernel:
                self._watch(command.kernel)
        return self._card.prepare(commands)


class CheckedCard(_WatchedCard):
    """A launch raises SelfCheckError if the check fails, or did not run that very kernel."""

    def __init__(self, card: Device) -> None:
        super().__init__(card, self._admit)
        self._checks: dict[str, Check] = {}
        self._lock = threading.Lock()
        self._failures: dict[Family, str | None] = {}  # of the families that have been checked
        self._compared: set[tuple[Family, Source, str]] = set()
        self._admitted: set[Kernel] = set()

    def add_checks(self, checks: Mapping[str, Check]) -> None:
        """Registers self-checks by the names of their families."""
        self._checks.update(checks)

    def require(self, family: Family) -> None:
        """Runs the family's check now, rather than at its first launch."""
        if family.name not in self._checks:
            raise SelfCheckError("cuda", f"it has no self-check of {family.name}", _REPORT)
        if failure := self.failure_of(family):
            reason = f"its self-check of {family.name} against the CPU failed on {self.name}"
            raise SelfCheckError("cuda", f"{reason}: {failure}", _REPORT)

    def failure_of(self, family: Family) -> str | None:
        with self._lock:
            if family not in self._failures:
                self._failures[family] = self._run_check(family)
            return self._failures[family]

    def _admit(self, kernel: Kernel) -> None:
        if kernel in self._admitted:
            return
        self.require(kernel.family)
        if (kernel.family, kernel.source, kernel.name) not in self._compared:
            reason = f"its self-check of {kernel.family.name} leaves out the kernel {kernel.name}"
            raise SelfCheckError("cuda", reason, _REPORT)
        self._admitted.add(kernel)

    def _run_check(self, family: Family) -> str | None:
        """The caller may be anywhere, even in a backward pass, so no check uses autograd."""
        launched: set[Kernel] = set()
        try:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                torch.device("cpu"),
            ):
                self._checks[family.name](_WatchedCard(self._card, launched.add), *family.build)
        except (MemoryError, torch.OutOfMemoryError):  # no verdict on the kernels
            raise
        except Exception as error:  # a wrong kernel can upset NVRTC, the driver or any later code
            return str(error).strip() or repr(error)
        self._compared.update((family, kernel.source, kernel.name) for kernel in launched)
        return None
