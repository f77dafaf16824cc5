"""The CUDA kernels beside gsplat's, in one run, on generated scenes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from typer import Exit

from ...raster import rasterization
from ...raster.cuda.catalogue import Techniques
from ...raster.cuda.device import Device
from ...raster.cuda.kernels import CudaKernels
from ...raster.native import backend_of
from ...raster.records import Options
from ...raster.selfcheck import self_check
from ...splat import Camera, Capture, Gaussians, View
from ...splat.cuda.fused_step import CudaStepper
from ...splat.training.step import Step
from ...splat.training.table import Table
from ...splat.training.targets import target_of
from ..console.tables import Row
from .counted_work import counted_work
from .cpu_kernels import STILL
from .generated_scene import generated_scene, orbit
from .gsplat_step import GsplatStep
from .timed_device import TimedDevice

TECHNIQUES = {
    "everything on": Techniques(),
    "no hierarchy: 16x16 macro-tiles": Techniques(macro_size=(16, 16)),
    "no independent batches": Techniques(head_budget=2**31 - 1),
    "no culling": Techniques(cull=False),
}


@dataclass(frozen=True)
class Plan:
    counts: tuple[int, ...] = (100_000, 1_000_000, 6_000_000)  # the middle one is looked into
    sizes: tuple[tuple[int, int], ...] = ((1920, 1080), (3840, 2160))  # steps use the first
    cameras: int = 8
    rounds: int = 5  # over all the cameras, after one to warm up; the median counts


class GpuBench:
    def __init__(self, card: Device, gsplat: Any | None, plan: Plan) -> None:
        self._card, self._gsplat, self._plan = card, gsplat, plan
        self._device = card.torch_device

    def tables(self) -> Iterator[tuple[str, list[Row]]]:
        check = self_check(backend_of(CudaKernels(self._card)))
        parity = {"picture (dB)": check.psnr, "gradient error": f"{check.worst_gradient_error:.1e}"}
        yield "GPU parity with the reference", [{**parity, "passed": str(check.passed)}]
        if not check.passed:
            raise Exit(1)
        drawing, training, closer = [], [], []
        for count in self._plan.counts:
            scene = generated_scene(count)
            drawing += [
                self._drawing_row(scene, orbit(self._plan.cameras, *size))
                for size in self._plan.sizes
            ]
            steps = self._steps(scene, orbit(self._plan.cameras, *self._plan.sizes[0]))
            training.append(self._training_row(scene, steps))
            if count == median(self._plan.counts):
                closer = list(self._closer_look(scene, steps))
        yield "GPU drawing", drawing
        yield "GPU training step", training
        yield from closer

    def trained_tables(self, scene: Gaussians, capture: Capture) -> Iterator[tuple[str, list[Row]]]:
        """The same on a scene that was really trained, from cameras spread over its capture."""
        count = self._plan.cameras
        views = [capture.views[i * len(capture.views) // count] for i in range(count)]
        by_size = [[view.camera.resized(*size) for view in views] for size in self._plan.sizes]
        yield "GPU drawing, the trained scene", [self._drawing_row(scene, c) for c in by_size]
        yield (
            "GPU training step, the trained scene",
            [self._training_row(scene, self._steps(scene, by_size[0]))],
        )
        yield "Counted work, the trained scene", self._work_rows(scene, by_size[0][0])

    def _measure(self, who: str, prepare: Callable[[], Callable[[], object]]) -> dict[str, Any]:
        """`prepare` gives a function that goes once over the cameras."""
        on_card = self._device.type == "cuda"
        if on_card:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)
        try:
            once, laps = prepare(), []
            for _ in range(1 + self._plan.rounds):
                stop = self._card.stopwatch()
                once()
                laps.append(stop()())
        except (MemoryError, torch.OutOfMemoryError):
            return {f"{who} (ms)": "out of memory"}
        peak = round(torch.cuda.max_memory_allocated(self._device) / 1e6) if on_card else None
        return {f"{who} (ms)": median(laps[1:]) * 1e3 / self._plan.cameras, f"{who} (MB)": peak}

    def _beside(self, ours: Callable[[], Any], theirs: Callable[[], Any]) -> dict[str, Any]:
        row = self._measure("ours", ours)
        if self._gsplat:
            row |= self._measure("gsplat", theirs)
            if all(isinstance(row[f"{who} (ms)"], float) for who in ("ours", "gsplat")):
                row["speed-up"] = row["gsplat (ms)"] / row["ours (ms)"]
        return row

    def _drawer(self, call: Any, scene: Gaussians, cameras: list[Camera]) -> Callable[[], Any]:
        """Both tools through their public call, unpacked, which gsplat documents as faster."""
        s, views = scene.splats(self._device), [camera.views(self._device) for camera in cameras]
        gaussians = s.means, s.quats, s.scales, s.opacities, s.colors[0]

        @torch.no_grad()
        def draw() -> Any:
            image = None
            for v in views:
                lens = v.viewmats, v.intrinsics, v.width, v.height
                image = call(*gaussians, *lens, sh_degree=s.sh_degree, packed=False)[0]
            return image

        return draw

    def _drawing_row(self, scene: Gaussians, cameras: list[Camera]) -> Row:
        size = f"{cameras[0].width}x{cameras[0].height}"
        calls = rasterization, self._gsplat and self._gsplat.rasterization
        ours, theirs = (partial(self._drawer, call, scene, cameras) for call in calls)
        row = {"Gaussians": len(scene), "size": size, **self._beside(ours, theirs)}
        if "speed-up" in row:
            row["agreement (dB)"] = -10 * (ours()() - theirs()()).square().mean().log10().item()
        return row

    def _steps(self, scene: Gaussians, cameras: list[Camera]) -> list[Step]:
        """Towards the scene's own pictures, a little darker, with rates of zero."""
        steps = []
        for camera in cameras:
            image = self._drawer(rasterization, scene, [camera])()[0]
            pixels = (image.clamp(0, 1) * 240).byte().cpu().numpy()
            target = target_of(View("generated", Path(), camera, pixels))
            steps.append(Step(target, scene.background, Options(), 3, 0.2, STILL, statistics=False))
        return steps

    def _stepping(
        self, scene: Gaussians, steps: list[Step], stepper: CudaStepper
    ) -> Callable[[], None]:
        table = Table.of(scene, 3).to(self._device)

        def once() -> None:
            for step in steps:
                stepper.start(table, step)
            stepper.outcomes(wait=True)

        return once

    def _training_row(self, scene: Gaussians, steps: list[Step]) -> Row:
        figures = self._beside(
            lambda: self._stepping(scene, steps, CudaStepper(self._card)),
            lambda: GsplatStep(self._gsplat, self._card, scene, steps).run_all,
        )
        return {"Gaussians": len(scene), **figures}

    def _closer_look(self, scene: Gaussians, steps: list[Step]) -> Iterator[tuple[str, list[Row]]]:
        of = f"{len(scene):,} Gaussians"
        timed = TimedDevice(self._card)
        once = self._stepping(scene, steps, CudaStepper(timed))
        once()
        timed.laps.clear()
        once()
        seconds: dict[str, float] = defaultdict(float)
        for name, lap in timed.laps:
            seconds[name] += lap()
        del once
        yield (
            f"GPU step by kernel, {of}",
            [{"kernel": k, "ms": s * 1e3 / len(steps)} for k, s in seconds.items()],
        )

        rows: list[Row] = []
        for name, techniques in TECHNIQUES.items():
            stepper = partial(CudaStepper, self._card, techniques)
            rows.append(
                {
                    "variant": name,
                    **self._measure("step", lambda s=stepper: self._stepping(scene, steps, s())),
                }
            )
        yield f"GPU techniques, {of}", rows

        yield f"Counted work, {of}", self._work_rows(scene, steps[0].target.camera)

    def _work_rows(self, scene: Gaussians, camera: Camera) -> list[Row]:
        ours, plain = map(vars, counted_work(self._card, scene, camera))
        shares = {name: ours[name] / max(plain[name], 1) for name in ours}
        pipelines = {"ours": ours, "plain 16x16": plain, "ratio": shares}
        return [{"pipeline": name, **work} for name, work in pipelines.items()]
