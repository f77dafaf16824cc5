"""The benchmark's tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import torch.distributed as dist
from torch import Tensor
from typer import Exit

from ....codec import write_scene
from ....codec.formats import open_scene
from ....distributed import plan as ranks
from ....distributed.process_group import start_group
from ....raster import rasterization
from ....raster.backends import NativeRasterizer
from ....raster.cuda.device import Device
from ....raster.cuda.kernel_table import Techniques
from ....raster.cuda.kernels import CudaKernels
from ....raster.selfcheck import self_check
from ....splat.backends.step import SurfaceWeights
from ....splat.errors import InputError
from ....splat.io.atomic import scratch_folder
from ..counted_work import counted_work
from ..cpu_kernels import color_loss, depth_loss
from ..results import Row, Tables
from ..video_speed import speed_rows
from . import passes
from .higs import Higs
from .subjects import Plan, Subject
from .timing import Timer

IN_ORDER = Techniques(head_budget=2**31 - 1)  # no batch is independent
TECHNIQUES = {
    "everything on": Techniques(),
    "no hierarchy: 16x16 macro-tiles": Techniques(macro_size=(16, 16)),
    "no culling": Techniques(cull=False),
}
DISTANCES = 1, 8, 32  # from afar, a scene's Gaussians crowd into a few tiles
# What each option changes in a step. The time does not depend on the weights' values.
STEP_OPTIONS: dict[str, dict[str, Any]] = {
    "plain": {},
    "densifying": {"statistics": True},
    "corrections": {"gain": (1.1, 1.0, 0.9), "measure": True},
    "--surface": {"surface": SurfaceWeights(0.1, 0.05, 0.15, 0.5, 0.3, 0.3, 0.4, 2.0, 0.2)},
}
# Those that a plain `tilesplat bench` ends with.
USUAL = "drawing", "step", "techniques", "batches", "work", "kernels"


class GpuBench:
    def __init__(
        self,
        card: Device,
        plan: Plan,
        trained: Subject | None,
        gsplat: Any,
        higs: Higs | None = None,
    ) -> None:
        self._card, self._plan, self._gsplat, self._higs = card, plan, gsplat, higs
        self._trained = [trained] if trained else []
        self._timer = Timer(card, plan.cameras, plan.rounds)
        self._generated = cache(partial(Subject.generated, plan=plan))

    def tables(self, only: Sequence[str] = ()) -> Tables:
        """Yields all tables, or those that `only` names. Nothing is timed on a card that draws
        wrongly."""
        sections: dict[str, tuple[str, Callable[[], Iterator[Row]]]] = {
            "drawing": ("GPU drawing", self._drawing),
            "higs": ("GPU drawing, beside HiGS", self._beside_higs),
            "step": ("GPU training step", self._step),
            "blocks": ("GPU drawing from blocks", self._blocks),
            "options": ("GPU training step, with each option", self._options),
            "median": ("GPU median depth", self._median_depth),
            "techniques": ("GPU techniques", self._techniques),
            "batches": ("GPU independent batches", self._independent_batches),
            "work": ("Counted work", self._counted_work),
            "video": ("GPU video coding", self._video),
            "ranks": ("GPU training step, in shards", self._ranks),
            "kernels": ("GPU time by kernel (ms)", self._kernels),  # last: see `by_kernel`
        }
        if unknown := set(only) - set(sections):
            remedy = f"Choose from: {' '.join(sections)}"
            raise InputError("--only", f"there is no table {min(unknown)!r}.", remedy)
        check = self_check(NativeRasterizer(CudaKernels(self._card)))
        parity = {"picture (dB)": check.psnr, "gradient error": f"{check.worst_gradient_error:.1e}"}
        yield "GPU parity with the reference", [{**parity, "passed": str(check.passed)}]
        if not check.passed:
            raise Exit(1)
        for name, (title, section) in sections.items():
            if name in (only or sections) and (rows := list(section())):
                yield title, rows

    def _subjects(self, counts: Sequence[int]) -> list[Subject]:
        return [*map(self._generated, counts), *self._trained]

    @cached_property
    def _detailed(self) -> list[Subject]:
        """Returns the subjects that the detailed tables cover."""
        return self._subjects([self._plan.counts[len(self._plan.counts) // 2]])

    @cached_property
    def _at_every_size(self) -> list[Subject]:
        return [
            subject.resized(size)
            for subject in self._subjects(self._plan.counts)
            for size in dict.fromkeys([subject.size, *self._plan.sizes])
        ]

    def _drawing(self) -> Iterator[Row]:
        for subject in self._at_every_size:
            ours = partial(passes.calling, rasterization, self._card, subject)
            row = subject.label | (cost := self._timer.cost(ours)).columns("ours")
            if gsplat := self._gsplat:
                theirs = partial(passes.calling, gsplat.rasterization, self._card, subject)
                row |= (their_cost := self._timer.cost(theirs)).columns("gsplat")
                if speed_up := their_cost.over(cost):
                    agreement = passes.agreement(ours()(), theirs()())
                    row |= {"speed-up": speed_up, "agreement (dB)": agreement}
            yield row

    def _beside_higs(self) -> Iterator[Row]:
        if not (higs := self._higs):
            return

        def picture_of(subject: Subject) -> Tensor:
            return passes.drawing(self._card, subject.scene, subject.cameras[-1:])()

        columns = higs.columns(self._at_every_size, picture_of, self._plan.rounds)
        for subject, theirs in zip(self._at_every_size, columns, strict=True):
            call = self._timer.cost(passes.calling, rasterization, self._card, subject)
            prepared = partial(passes.drawing, self._card, subject.scene, subject.cameras)
            ours = call.time("rasterization") | self._timer.cost(prepared).columns("prepared")
            yield subject.label | ours | theirs

    def _step(self) -> Iterator[Row]:
        for subject in self._subjects(self._plan.counts):
            work = self._card, subject.scene, passes.steps_of(self._card, subject)
            cost = self._timer.cost(passes.stepping, *work)
            row = subject.label | cost.columns("ours")
            if gsplat := self._gsplat:
                theirs = self._timer.cost(passes.stepping_in_gsplat, gsplat, *work)
                row |= theirs.columns("gsplat") | {"speed-up": theirs.over(cost)}
            yield row

    def _blocks(self) -> Iterator[Row]:
        """Times a .tsplat as it is stored, beside the same values unpacked."""
        for subject in self._detailed:
            with scratch_folder() as folder:
                write_scene(path := folder / "scene.tsplat", subject.scene)
                packed = open_scene(path)
            blocks, floats = (
                partial(passes.drawing, self._card, scene, subject.cameras)
                for scene in (packed, packed.unpacked())
            )
            costs = self._timer.cost(blocks), self._timer.cost(floats)
            row = subject.label | costs[0].columns("blocks") | costs[1].columns("floats")
            yield row | {"agreement (dB)": passes.agreement(blocks()(), floats()())}

    def _options(self) -> Iterator[Row]:
        for subject in self._detailed:
            row, steps = subject.label, passes.steps_of(self._card, subject)
            for name, changes in STEP_OPTIONS.items():
                work = self._card, subject.scene, [replace(step, **changes) for step in steps]
                row |= self._timer.cost(passes.stepping, *work).time(name)
            for name, loss in ("colour loss", color_loss), ("depth loss", depth_loss):
                work = self._card, subject.scene, steps, None, [loss]
                row |= self._timer.cost(passes.stepping, *work).time(name)
            yield row

    def _median_depth(self) -> Iterator[Row]:
        for subject in self._detailed:
            depth = self._timer.cost(passes.finding_medians, self._card, subject)
            colour = partial(passes.drawing, self._card, subject.scene, subject.cameras)
            yield subject.label | depth.time("depth") | self._timer.cost(colour).time("colour")

    def _variants(self, subject: Subject, variants: dict[str, Techniques]) -> Iterator[Row]:
        card, scene, steps = self._card, subject.scene, passes.steps_of(self._card, subject)
        for name, techniques in variants.items():
            frame = self._timer.cost(passes.drawing, card, scene, subject.cameras, techniques)
            step = self._timer.cost(passes.stepping, card, scene, steps, techniques)
            yield {"variant": name} | frame.time("drawing") | step.time("step")

    def _techniques(self) -> Iterator[Row]:
        for subject in self._detailed:
            yield from ({**subject.label, **row} for row in self._variants(subject, TECHNIQUES))

    def _independent_batches(self) -> Iterator[Row]:
        variants = {"independent": Techniques(), "in order": IN_ORDER}
        for subject in self._detailed:
            for times in DISTANCES:
                for row in self._variants(subject.from_afar(times), variants):
                    yield {**subject.label, "distance": f"{times}x", **row}

    def _counted_work(self) -> Iterator[Row]:
        for subject in self._detailed:
            ours, plain = map(vars, counted_work(self._card, subject.scene, subject.cameras[0]))
            shares = {name: ours[name] / max(plain[name], 1) for name in ours}
            for name, work in {"ours": ours, "plain 16x16": plain, "ratio": shares}.items():
                yield {**subject.label, "pipeline": name, **work}

    def _video(self) -> Iterator[Row]:
        count, frames = self._plan.video
        yield from speed_rows(((count, 3),), frames)

    def _ranks(self) -> Iterator[Row]:
        """All ranks share this card, so the table shows what sharding costs, and not what more
        cards gain."""
        subject, backend = self._detailed[-1], self._card.torch_device.type
        work = subject.scene, passes.steps_of(self._card, subject)
        fused = self._timer.cost(passes.stepping, self._card, *work)
        yield subject.label | {"ranks": "none: the fused step"} | fused.time("step")
        for workers, transport in (1, "nccl"), (2, "gloo"):
            if transport == "nccl" and not (backend == "cuda" and dist.is_nccl_available()):
                continue
            with start_group(ranks.Plan(workers, backend, transport=transport)) as group:
                cost = self._timer.cost(passes.stepping_in_shards, group, *work)
            yield subject.label | {"ranks": f"{workers}, over {transport}"} | cost.time("step")

    def _kernels(self) -> Iterator[Row]:
        columns: dict[str, dict[str, float]] = {}
        for subject in self._detailed:
            steps = passes.steps_of(self._card, subject)
            step = passes.stepping(self._card, subject.scene, steps)
            columns[f"step, {subject.name}"] = self._timer.by_kernel(step)
            frame = passes.calling(rasterization, self._card, subject)
            columns[f"drawing, {subject.name}"] = self._timer.by_kernel(frame)
        names = dict.fromkeys(name for times in columns.values() for name in times)
        for name in names:
            yield {"kernel": name, **{title: times.get(name) for title, times in columns.items()}}
        if names:
            yield {"kernel": "all", **{title: sum(t.values()) for title, t in columns.items()}}
