"""Times the CPU kernels stage by stage, in steps whose rates are zero, and in `rasterization`."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...raster import rasterization
from ...raster.cpu.machine import default_machine, instruction_sets, make_machine
from ...raster.records import Views
from ...splat import Capture, Gaussians, Picture, View
from ...splat.backends.cpu.backend import CpuBackend
from ...splat.backends.parameters import Parameters
from ...splat.backends.step import Step
from .generated_scene import still_step
from .measuring import fastest, timed
from .results import Row, Tables

VIEWS = 8
ROUNDS = 7
DRAWING_CAMERAS = 6
DRAWING_ROUNDS = 3
FULL_HD = 1920, 1080
TECHNIQUES: dict[str, dict[str, Any]] = {
    "everything on": {},
    "no hierarchy: 16x16 tiles, no masks": {"macro_size": 16, "cull": False},
    "no hierarchy: 8x8 tiles, no masks": {"macro_size": 8, "cull": False},
    "no hierarchy: 4x4 tiles, no masks": {"macro_size": 4, "cull": False},
    "no culling": {"cull": False},
}


def color_loss(picture: Picture, view: View) -> Tensor:
    return 0.1 * picture.color[..., 1].mean()


def depth_loss(picture: Picture, view: View) -> Tensor:
    return 0.1 * (picture.depth - 1).abs().mean()


@dataclass(frozen=True)
class Profile:
    """The means over the views, for one way of running the step."""

    entries: float
    pairs: float
    milliseconds: dict[str, float]  # by stage

    def total(self, *stages: str) -> float:
        return sum(self.milliseconds[stage] for stage in stages or self.milliseconds)

    def nanoseconds_a_pair(self, stage: str) -> float:
        return self.milliseconds[stage] * 1e6 / max(self.pairs, 1)


def kernel_tables(scene: Gaussians, capture: Capture) -> Tables:
    params, views = Parameters.of(scene, scene.sh_degree), capture.training_views
    steps = [still_step(scene, view) for view in views[:: math.ceil(len(views) / VIEWS)]]
    yield "A training step, by stage (ms)", _stage_rows(params, steps)
    yield "A training step with custom losses", _custom_loss_rows(params, steps)
    isas = _profiles({name: _backend(name) for name in instruction_sets()}, params, steps)
    yield "Instruction sets, on one thread", [_isa_row(name, isas) for name in isas]
    variants = _profiles({name: _backend(**t) for name, t in TECHNIQUES.items()}, params, steps)
    yield "Techniques, on one thread", [_technique_row(name, variants) for name in variants]
    floors = [_floor_row(stage, variants) for stage in ("blend", "blend backward")]
    yield "The blend and its inner loop alone (ns a pair)", floors


def _backend(simd: str | None = None, threads: int = 1, **techniques: int) -> CpuBackend:
    backend = CpuBackend(make_machine(simd, threads))
    for name, value in techniques.items():
        setattr(backend.compositor.frame.techniques, name, value)
    return backend


def _profiles(
    backends: dict[str, CpuBackend], params: Parameters, steps: list[Step]
) -> dict[str, Profile]:
    def once(backend: CpuBackend, step: Step) -> list[float]:
        backend.start(params, step)
        counts = backend.compositor.frame.counts()
        return [counts.entries, counts.pairs, *(1e3 * s for s in backend.stage_seconds.values())]

    found = zip(backends, fastest(once, backends.values(), steps, ROUNDS), strict=True)
    return {
        name: Profile(entries, pairs, dict(zip(backends[name].stage_seconds, times, strict=True)))
        for name, (entries, pairs, *times) in found
    }


def _stage_rows(params: Parameters, steps: list[Step]) -> list[Row]:
    most = default_machine().threads
    counts = sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
    profiles = _profiles({str(n): _backend(threads=n) for n in counts}, params, steps)
    alone = profiles["1"].total()
    return [
        {"threads": int(name), **p.milliseconds, "step": p.total(), "speed-up": alone / p.total()}
        for name, p in profiles.items()
    ]


def _custom_loss_rows(params: Parameters, steps: list[Step]) -> list[Row]:
    """Times whole steps on all threads, since torch's share is in no stage."""
    losses = {"none": [], "of the colour": [color_loss], "of the depth": [depth_loss]}
    backends = {name: CpuBackend() for name in losses}
    once = timed(lambda name, step: backends[name].start(params, step, losses[name]))
    times = fastest(once, losses, steps, ROUNDS)
    return [
        {"custom loss": name, "step (ms)": 1e3 * seconds, "relative time": seconds / times[0]}
        for name, seconds in zip(losses, times, strict=True)
    ]


def _isa_row(name: str, isas: dict[str, Profile]) -> Row:
    return {
        "instruction set": name,
        "step (ms)": isas[name].total(),
        "speed-up": isas["plain"].total() / isas[name].total(),
        "blend (ns a pair)": isas[name].nanoseconds_a_pair("blend"),
        "backward (ns a pair)": isas[name].nanoseconds_a_pair("blend backward"),
    }


def _technique_row(name: str, variants: dict[str, Profile]) -> Row:
    profile, stages = variants[name], ("bin", "sort", "blend", "blend backward")
    return {
        "variant": name,
        "keys sorted": round(profile.entries),
        "pairs": round(profile.pairs),
        "bin and sort (ms)": profile.total("bin", "sort"),
        "blend (ms)": profile.total("blend"),
        "backward (ms)": profile.total("blend backward"),
        "relative time": profile.total(*stages) / variants["everything on"].total(*stages),
    }


def _floor_row(stage: str, variants: dict[str, Profile]) -> Row:
    """With no culling, each Gaussian runs the inner loop 64 times, and all else vanishes."""
    whole, floor = (variants[n].nanoseconds_a_pair(stage) for n in ("everything on", "no culling"))
    return {"stage": stage, "whole": whole, "inner loop": floor, "ratio": whole / floor}


def drawing_rows(scene: Gaussians, capture: Capture) -> list[Row]:
    tensors = scene.means, scene.quats, scene.scales, scene.opacities, scene.sh
    degree = scene.sh_degree

    def draw(backward: bool, view: Views) -> None:
        inputs = [tensor.detach().requires_grad_(backward) for tensor in tensors]
        means, quats, scales, opacities, sh = inputs
        lens = view.viewmats, view.intrinsics, view.width, view.height
        image = rasterization(means, quats, scales, opacities, sh, *lens, sh_degree=degree)[0]
        if backward:
            torch.autograd.grad(image, inputs, torch.ones_like(image))

    own, rows = [view.camera for view in capture.held_out_views[:DRAWING_CAMERAS]], []
    for cameras in (own, [camera.resized(*FULL_HD) for camera in own]):
        views = [camera.views() for camera in cameras]
        forward, both = fastest(timed(draw), (False, True), views, DRAWING_ROUNDS)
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
