"""Times the CPU kernels stage by stage, in steps whose rates are zero, and in `rasterization`."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from ...raster import rasterization
from ...raster.cpu.machine import default_machine, instruction_sets, make_machine
from ...raster.records import Options
from ...splat import Camera, Capture, Gaussians, Picture, View
from ...splat.backends.cpu.backend import CpuBackend
from ...splat.backends.parameters import Parameters
from ...splat.backends.step import LearningRates, Step
from ...splat.backends.targets import target_of
from ..console.tables import Row

VIEWS = 8
ROUNDS = 7  # variants take turns, and each stage's fastest time on each view counts
DRAWING_CAMERAS = 6
DRAWING_ROUNDS = 3  # the fastest counts: noise only ever adds time
FULL_HD = 1920, 1080
STILL = LearningRates(0, 0, 0, 0, 0, 0, beta1=0.9, beta2=0.99)
RASTER_STAGES = "bin", "sort", "blend", "blend backward"
TECHNIQUES: dict[str, dict[str, int]] = {
    "everything on": {},
    "no hierarchy: 16x16 tiles, no masks": {"macro_size": 16, "cull": False},
    "no hierarchy: 8x8 tiles, no masks": {"macro_size": 8, "cull": False},
    "no hierarchy: 4x4 tiles, no masks": {"macro_size": 4, "cull": False},
    "no culling": {"cull": False},
}


@dataclass
class Profile:
    """One way of running the step, and its means over the views."""

    backend: CpuBackend
    milliseconds: dict[str, float] = field(default_factory=dict)
    entries: int = 0
    pairs: int = 0

    def total(self, stages: tuple[str, ...] | None = None) -> float:
        return sum(self.milliseconds[stage] for stage in stages or self.milliseconds)

    def nanoseconds_a_pair(self, stage: str) -> float:
        return self.milliseconds[stage] * 1e6 * self.backend.machine.threads / max(self.pairs, 1)


def kernel_tables(scene: Gaussians, capture: Capture) -> Iterator[tuple[str, list[Row]]]:
    params = Parameters.of(scene, scene.sh_degree)
    views = capture.training_views
    steps = [
        Step(target_of(view), scene.background, Options(), scene.sh_degree, 0.2, STILL, False)
        for view in views[:: math.ceil(len(views) / VIEWS)]
    ]
    most = default_machine().threads
    counts = sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
    threads = _measure({str(n): _backend(threads=n) for n in counts}, params, steps)
    yield "A training step, by stage (ms)", _stage_rows(threads)
    yield "A training step with custom losses", custom_loss_rows(params, steps)
    isas = _measure({name: _backend(name) for name in instruction_sets()}, params, steps)
    yield (
        "Instruction sets, on one thread",
        [_isa_row(n, p, isas["plain"]) for n, p in isas.items()],
    )
    variants = _measure(
        {name: _backend(None, 1, **t) for name, t in TECHNIQUES.items()}, params, steps
    )
    base = variants["everything on"]
    yield "Techniques, on one thread", [_technique_row(n, p, base) for n, p in variants.items()]
    yield (
        "The blend and its inner loop alone (ns a pair)",
        _floor_rows(base, variants["no culling"]),
    )


def _backend(simd: str | None = None, threads: int = 1, **techniques: int) -> CpuBackend:
    backend = CpuBackend(make_machine(simd, threads))
    for name, value in techniques.items():
        setattr(backend.compositor.frame.techniques, name, value)
    return backend


def _measure(
    backends: dict[str, CpuBackend], params: Parameters, steps: list[Step]
) -> dict[str, Profile]:
    profiles = {name: Profile(backend) for name, backend in backends.items()}
    fastest: dict[tuple[str, int, str], float] = {}
    for round_number in range(ROUNDS):
        for name, profile in profiles.items():
            for view, step in enumerate(steps):
                profile.backend.start(params, step)
                for stage, seconds in profile.backend.stage_seconds.items():
                    key = name, view, stage
                    fastest[key] = min(seconds, fastest.get(key, math.inf))
                if round_number == 0:
                    counts = profile.backend.compositor.frame.counts()
                    profile.entries += counts.entries // len(steps)
                    profile.pairs += counts.pairs // len(steps)
    for (name, _, stage), seconds in fastest.items():
        times = profiles[name].milliseconds
        times[stage] = times.get(stage, 0) + seconds * 1e3 / len(steps)
    return profiles


def custom_loss_rows(params: Parameters, steps: list[Step]) -> list[Row]:
    """Times whole steps on all threads, since torch's share is in no stage."""
    variants = {"none": [], "of the colour": [color_loss], "of the depth": [depth_loss]}
    backends = {name: CpuBackend() for name in variants}
    fastest = {name: [math.inf] * len(steps) for name in variants}
    for _ in range(ROUNDS):
        for name, losses in variants.items():
            for view, step in enumerate(steps):
                start = time.perf_counter()
                backends[name].start(params, step, losses)
                fastest[name][view] = min(fastest[name][view], time.perf_counter() - start)
    times = {name: fmean(seconds) * 1e3 for name, seconds in fastest.items()}
    return [
        {"custom loss": name, "step (ms)": ms, "relative time": ms / times["none"]}
        for name, ms in times.items()
    ]


def color_loss(picture: Picture, view: View) -> Tensor:
    return 0.1 * picture.color[..., 1].mean()


def depth_loss(picture: Picture, view: View) -> Tensor:
    return 0.1 * (picture.depth - 1).abs().mean()


def _stage_rows(by_threads: dict[str, Profile]) -> list[Row]:
    alone = by_threads["1"].total()
    return [
        {"threads": int(name), **p.milliseconds, "step": p.total(), "speed-up": alone / p.total()}
        for name, p in by_threads.items()
    ]


def _isa_row(name: str, profile: Profile, plain: Profile) -> Row:
    return {
        "instruction set": name,
        "step (ms)": profile.total(),
        "speed-up": plain.total() / profile.total(),
        "blend (ns a pair)": profile.nanoseconds_a_pair("blend"),
        "backward (ns a pair)": profile.nanoseconds_a_pair("blend backward"),
    }


def _floor_rows(real: Profile, bare: Profile) -> list[Row]:
    """With no culling, each Gaussian runs the inner loop 64 times, and all else vanishes."""
    rows: list[Row] = []
    for stage in "blend", "blend backward":
        whole, floor = real.nanoseconds_a_pair(stage), bare.nanoseconds_a_pair(stage)
        rows.append({"stage": stage, "whole": whole, "inner loop": floor, "ratio": whole / floor})
    return rows


def _technique_row(name: str, profile: Profile, base: Profile) -> Row:
    return {
        "variant": name,
        "keys sorted": profile.entries,
        "pairs": profile.pairs,
        "bin and sort (ms)": profile.total(("bin", "sort")),
        "blend (ms)": profile.total(("blend",)),
        "backward (ms)": profile.total(("blend backward",)),
        "relative time": profile.total(RASTER_STAGES) / base.total(RASTER_STAGES),
    }


def drawing_rows(scene: Gaussians, capture: Capture) -> list[Row]:
    own = [view.camera for view in capture.held_out_views[:DRAWING_CAMERAS]]
    rows = []
    for cameras in (own, [camera.resized(*FULL_HD) for camera in own]):
        forward, both = (fmean(_time(scene, c, back) for c in cameras) for back in (False, True))
        rows.append(
            {
                "size": f"{cameras[0].width}x{cameras[0].height}",
                "Gaussians": len(scene),
                "forward (ms)": forward * 1e3,
                "frames a second": 1 / forward,
                "with backward (ms)": both * 1e3,
            }
        )
    return rows


def _time(scene: Gaussians, camera: Camera, backward: bool) -> float:
    tensors = scene.means, scene.quats, scene.scales, scene.opacities, scene.sh
    means, quats, scales, opacities, sh = inputs = [
        t.detach().requires_grad_(backward) for t in tensors
    ]
    views = camera.views()
    lens = views.viewmats, views.intrinsics, views.width, views.height
    times = []
    for _ in range(DRAWING_ROUNDS):
        start = time.perf_counter()
        image = rasterization(
            means, quats, scales, opacities, sh, *lens, sh_degree=scene.sh_degree
        )[0]
        if backward:
            torch.autograd.grad(image, inputs, torch.ones_like(image))
        times.append(time.perf_counter() - start)
    return min(times)
