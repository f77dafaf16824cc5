"""From one frame's scene to the next one's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...raster.cpu.machine import default_machine
from ..backends.parameters import COLOR, GEOMETRY, LOG_SCALE, LOGIT, MEAN, QUAT, Parameters
from ..datasets.capture import View
from ..gaussians import Gaussians
from ..rendering.renderer import Easel, Renderer
from . import hyperparameters, relocate
from .change_detection import contained, moved, with_neighbours
from .field import Field
from .grid import Grid
from .refining import refine
from .sighting import Sighting
from .tracking import track, turn
from .windows import Shot, make_shot
from .workshop import Workshop


@dataclass(frozen=True)
class Memory:
    """All that a frame leaves to the next. The lists are by training camera, and a follower
    leaves the tensors on its device."""

    frame: int
    values: Tensor  # [N, fields], as a table's
    velocities: Tensor  # [N, 3], a frame
    wakeful: Tensor  # [N] uint8: for how many more frames each is awake
    colors: list[np.ndarray]  # [h, w, 3] uint8: each cell when it last changed
    depths: list[np.ndarray]  # [h, w] float32: a few frames old

    def to(self, device: torch.device) -> "Memory":
        tensors = {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors)


@dataclass(frozen=True)
class Report:
    moved: int = 0  # Gaussians that were awake; the rest are as they were, to the bit
    recycled: int = 0
    unplaced: int = 0  # newcomers for which no spare was left
    steps: int = 0
    loss: float = 0.0  # over the windows


class VideoTrainer:
    """A frame depends on nothing but the memory, its views, and these arguments."""

    def __init__(self, workshop: Workshop, details: dict[str, Any], steps: int, seed: int) -> None:
        """`details` are the scenes' other fields, and `steps` are for each frame."""
        self._workshop, self._details, self._steps, self._seed = workshop, details, steps, seed
        self._easel = Easel.of(workshop.stages.name, workshop.stages.kernels)

    def begin(self, scene: Gaussians, spares: int, views: Sequence[View]) -> Memory:
        """From the first frame's scene and training views."""
        values = relocate.with_spares(Parameters.of(scene, scene.sh_degree).values[:], spares)
        still = torch.zeros(len(values), 3, dtype=torch.float32, device=values.device)
        asleep = torch.zeros(len(values), dtype=torch.uint8, device=values.device)
        return self.seen_through(Memory(0, values, still, asleep, [], []), views)

    def seen_through(self, memory: Memory, views: Sequence[View]) -> Memory:
        """With what it holds for each camera taken anew, from the training views of its frame."""
        grids, renderer = [Grid.of(view.camera) for view in views], self.renderer(memory.values)
        background = self._workshop.background
        colors = [grid.colors(view, background) for grid, view in zip(grids, views, strict=True)]
        return replace(memory, colors=colors, depths=[_depths(renderer, grid) for grid in grids])

    def scene(self, values: Tensor) -> Gaussians:
        return Gaussians(
            means=values[:, MEAN],
            quats=values[:, QUAT],
            log_scales=values[:, LOG_SCALE],
            logit_opacities=values[:, LOGIT.start],
            sh=values[:, COLOR.start :].unflatten(1, (-1, 3)),
            background=self._workshop.background,
            **self._details,
        )

    def renderer(self, values: Tensor) -> Renderer:
        return Renderer(self.scene(values), self._easel, self._workshop.near_plane)

    def advance(self, memory: Memory, views: Sequence[View | None]) -> tuple[Memory, Report]:
        """`views` are the training cameras' of the next frame, with None for any that is lost."""
        sightings = self._sightings(memory, views)
        memory = replace(memory.to(self._workshop.device), frame=memory.frame + 1)
        if not sightings:
            return memory, Report()
        memory, report = self._follow(self._woken(memory, sightings), list(sightings.values()))
        colors, depths = list(memory.colors), list(memory.depths)
        renderer = self.renderer(memory.values)
        for camera, sighting in sightings.items():
            if not report.unplaced:  # or else the change still counts in the next frame
                colors[camera] = sighting.remembered(colors[camera])
            if (camera + memory.frame * hyperparameters.DEPTHS_A_FRAME) % len(
                views
            ) < hyperparameters.DEPTHS_A_FRAME:
                depths[camera] = _depths(renderer, sighting.grid)
        return replace(memory, colors=colors, depths=depths), report

    def _sightings(self, memory: Memory, views: Sequence[View | None]) -> dict[int, Sighting]:
        """By camera. Most of the time goes on shrinking the photos, which frees the interpreter."""
        background = self._workshop.background
        with ThreadPoolExecutor(default_machine().threads) as pool:
            jobs = {
                camera: pool.submit(Sighting.of, view, memory.colors[camera], background)
                for camera, view in enumerate(views)
                if view is not None
            }
        return {camera: job.result() for camera, job in jobs.items()}

    def _woken(self, memory: Memory, sightings: dict[int, Sighting]) -> Memory:
        used = ~relocate.is_spare(memory.values)
        values = memory.values[:, GEOMETRY][used]
        means, solid = values[:, MEAN], values[:, LOGIT.start] > hyperparameters.SOLID_LOGIT
        seen = list(sightings.values())
        found = moved(means, solid, seen, [memory.depths[c] for c in sightings])
        if found.any():
            distance = hyperparameters.NEIGHBOURHOOD * _cell_size(means[found], seen)
            found = with_neighbours(means, found, distance)
            found[found.clone()] = contained(values[found], distance)
        wakeful = memory.wakeful.clamp_min(1) - 1
        wakeful[used.nonzero()[found, 0]] = hyperparameters.WAKEFUL_FRAMES
        wakeful *= used
        return replace(
            memory, wakeful=wakeful, velocities=memory.velocities * (wakeful > 0)[:, None]
        )

    def _follow(self, memory: Memory, sightings: Sequence[Sighting]) -> tuple[Memory, Report]:
        workshop, random = self._workshop, np.random.default_rng([self._seed, memory.frame])
        spare, is_awake = relocate.is_spare(memory.values), memory.wakeful > 0
        places, spares = is_awake.nonzero()[:, 0], spare.nonzero()[:, 0]
        values = memory.values[places]
        before = values[:, MEAN].clone()
        values[:, MEAN] += hyperparameters.KEPT_SPEED * memory.velocities[places]
        asleep = workshop.table(memory.values[~(is_awake | spare)])
        expected = values[:, MEAN].T.contiguous()
        shots = [make_shot(workshop, sighting, asleep, expected) for sighting in sightings]
        if not (shots := [shot for shot in shots if shot.windows]):
            return memory, Report()
        order = _shuffled(shots, random)

        awake, cell_size = workshop.table(values), 0.0
        if len(places):
            cell_size = _cell_size(before, sightings)
            track(workshop, awake, order, cell_size)
            turn(awake, before, cell_size)
            self._hold_back(awake)
        wrong = relocate.wrong_cells(workshop, shots, awake)
        relocate.remove_ghosts(shots, wrong, awake)
        new = relocate.newcomers(shots, wrong, values.shape[1], _distance(memory), random)
        new, unplaced = new[: len(spares)], len(new[len(spares) :])
        if not len(awake := Parameters.joined([awake, workshop.table(new)])):
            return memory, Report(unplaced=unplaced)
        splits = relocate.split_count(len(awake), len(spares) - len(new), len(spare))
        awake, loss = refine(workshop, awake, order, self._steps, splits)
        self._hold_back(awake)

        values = relocate.settled(awake)
        added = spares[: len(values) - len(places)]
        everyone, velocities = torch.cat([places, added]), _velocities(before, values, cell_size)
        memory = replace(
            memory,
            values=memory.values.index_copy(0, everyone, values),
            velocities=memory.velocities.index_copy(0, everyone, velocities),
            wakeful=memory.wakeful.index_fill(0, added, hyperparameters.WAKEFUL_FRAMES),
        )
        return memory, Report(len(everyone), len(added), unplaced, self._steps, loss)

    def _hold_back(self, awake: Parameters) -> None:
        if self._workshop.dome:
            self._workshop.dome.hold_back(awake)


def _shuffled(shots: Sequence[Shot], random: np.random.Generator) -> Iterator[Shot]:
    while True:
        yield from (shots[index] for index in random.permutation(len(shots)))


def _distance(memory: Memory) -> float:
    """How far the cameras are from what they see."""
    depths = np.concatenate([depths[::4, ::4].ravel() for depths in memory.depths])
    return float(np.median(drawn)) if len(drawn := depths[np.isfinite(depths)]) else 1.0


def _cell_size(means: Tensor, sightings: Sequence[Sighting]) -> float:
    """What a cell spans at these Gaussians, for a typical camera."""
    sample = means[:: len(means) // 200 + 1].cpu().numpy()
    cameras = [sighting.grid.camera for sighting in sightings]
    return float(np.median([np.linalg.norm(sample - c.position, axis=1) / c.fx for c in cameras]))


def _velocities(before: Tensor, values: Tensor, cell_size: float) -> Tensor:
    """Smoothed. Those that `values` has beyond `before` take their neighbours'."""
    shifts, trust = (values.new_zeros(len(values), width) for width in (3, 1))
    if not len(before):
        return shifts
    shifts[: len(before)] = values[: len(before), MEAN] - before
    trust[: len(before)] = values[: len(before), LOGIT].sigmoid()
    field = Field(values[:, MEAN], hyperparameters.LEVELS[-1].spacing * cell_size)
    return field.smoothed(shifts, trust)


def _depths(renderer: Renderer, grid: Grid) -> np.ndarray:
    """Infinite where little is drawn."""
    layers = renderer.draw(grid.camera, sh_degree=0, depth=True)
    return layers.depth.masked_fill(layers.alpha < 0.5, torch.inf).cpu().numpy()
