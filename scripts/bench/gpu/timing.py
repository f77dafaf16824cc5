"""Time and memory on a card."""

import gc
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

from ....raster.cuda.device import Device

# Goes once over a subject's cameras. What it holds on the card was put there when it was made.
Pass = Callable[[], object]

WARM_UP_PASSES = 2  # kernels are compiled and checked in the first, and buffers find their size


@dataclass(frozen=True)
class Cost:
    """The time and memory of one camera's work. Both are None if the card has too little memory."""

    milliseconds: float | None
    megabytes: int | None

    def time(self, who: str) -> dict[str, object]:
        return {f"{who} (ms)": self.milliseconds or "out of memory"}

    def columns(self, who: str) -> dict[str, object]:
        return {**self.time(who), f"{who} (MB)": self.megabytes}

    def over(self, other: "Cost") -> float | None:
        return self.milliseconds and other.milliseconds and self.milliseconds / other.milliseconds


@dataclass(frozen=True)
class Timer:
    card: Device
    cameras: int
    rounds: int

    def cost(self, prepare: Callable[..., Pass], *arguments: object) -> Cost:
        """The time includes the host's work, and the memory all that `prepare` puts on the card."""
        device, laps = self.card.torch_device, []
        on_card = device.type == "cuda"  # an emulator is not
        gc.collect(1)
        before = torch.cuda.memory_allocated(device) if on_card else 0
        if on_card:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        try:
            once = prepare(*arguments)
            for _ in range(WARM_UP_PASSES + self.rounds):
                stop = self.card.stopwatch()
                once()
                laps.append(stop()())
        except (MemoryError, torch.OutOfMemoryError):
            return Cost(None, None)
        peak = round((torch.cuda.max_memory_allocated(device) - before) / 1e6) if on_card else None
        return Cost(median(laps[WARM_UP_PASSES:]) * 1e3 / self.cameras, peak)

    def by_kernel(self, once: Pass) -> dict[str, float]:
        """Returns each kernel's milliseconds on the card. The profiler slows every later launch of
        this process a little, so this comes after all other timing."""
        for _ in range(WARM_UP_PASSES):
            once()
        if self.card.torch_device.type != "cuda":
            return {}
        torch.cuda.synchronize()
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
            for _ in range(self.rounds):
                once()
            torch.cuda.synchronize()
        microseconds: Counter[str] = Counter()
        for event in profiler.events() or ():
            if event.device_type.name == "CUDA":
                name = event.name if event.name.isidentifier() else "copies and fills"
                microseconds[name] += event.device_time
        return {name: us / 1e3 / self.rounds / self.cameras for name, us in microseconds.items()}
