"""Turns one frame's scene into the next one's: detect change, track, relocate, and refine."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...raster.cpu.machine import default_machine
from ..backends.parameters import COLOR, GEOMETRY, LOG_SCALE, LOGIT, MEAN, QUAT, Parameters
from ..backends.step import Step, Target
from ..backends.train_step import train_step
from ..datasets.capture import View
from ..gaussians import Gaussians
from ..rendering.renderer import Renderer
from . import hyperparameters as hp
from . import relocate
from .change_detection import Observation, contained, moved, with_neighbours
from .compositor import BackdropCompositor, FrameContext
from .deformation import DeformationField
from .grid import Grid
from .state import FrameState
from .tracking import rotate, track
from .windows import WindowedView, make_windows


@dataclass(frozen=True)
class FrameReport:
    """A frame's figures. The names are keys of metrics.json."""

    moved: int = 0  # dynamic Gaussians; the others keep every bit
    recycled: int = 0  # spares that were put to use
    unplaced: int = 0  # new Gaussians for which no spare was left
    steps: int = 0
    loss: float = 0.0  # over the windows


class FrameOptimizer:
    """Trains later frames. Each depends only on a state, its views, and these arguments."""

    def __init__(
        self, context: FrameContext, details: dict[str, Any], steps: int, seed: int
    ) -> None:
        """`details` are the scenes' fields that are not tensors, and `steps` are for each frame."""
        self._context, self._details, self._steps, self._seed = context, details, steps, seed

    def begin(self, scene: Gaussians, spares: int, views: Sequence[View]) -> FrameState:
        """Returns the state after the first frame, from its scene and its training views."""
        values = relocate.with_spares(Parameters.of(scene, scene.sh_degree).values[:], spares)
        velocities = torch.zeros(len(values), 3, dtype=torch.float32, device=values.device)
        countdown = torch.zeros(len(values), dtype=torch.uint8, device=values.device)
        return self.with_references(FrameState(0, values, velocities, countdown, [], []), views)

    def with_references(self, state: FrameState, views: Sequence[View]) -> FrameState:
        """Returns the state with each camera's reference colours and depth map measured afresh,
        from the training views of the state's own frame."""
        grids, renderer = [Grid.of(view.camera) for view in views], self.renderer(state.values)
        background = self._context.background
        colors = [grid.colors(view, background) for grid, view in zip(grids, views, strict=True)]
        return replace(state, colors=colors, depths=[_depths(renderer, grid) for grid in grids])

    def scene(self, values: Tensor) -> Gaussians:
        return Gaussians(
            means=values[:, MEAN],
            quats=values[:, QUAT],
            log_scales=values[:, LOG_SCALE],
            logit_opacities=values[:, LOGIT.start],
            sh=values[:, COLOR.start :].unflatten(1, (-1, 3)),
            background=self._context.background,
            antialiased=self._context.options.antialiased,
            **self._details,
        )

    def renderer(self, values: Tensor) -> Renderer:
        context = self._context
        return Renderer(self.scene(values), context.backend, context.options.near_plane)

    def advance(
        self, state: FrameState, views: Sequence[View | None]
    ) -> tuple[FrameState, FrameReport]:
        """Trains the next frame on its training `views`, in which None stands for a missing one."""
        observations = self._observe(state, views)
        state = replace(state.to(self._context.backend.device), frame=state.frame + 1)
        if not observations:
            return state, FrameReport()
        state, report = self._optimize(
            self._detect_changes(state, observations), list(observations.values())
        )
        colors, depths = list(state.colors), list(state.depths)
        renderer = self.renderer(state.values)
        for camera, observation in observations.items():
            if not report.unplaced:  # or else the change still counts in the next frame
                colors[camera] = observation.next_reference(colors[camera])
            turn = (camera + state.frame * hp.DEPTH_MAPS_PER_FRAME) % len(views)
            if turn < hp.DEPTH_MAPS_PER_FRAME:
                depths[camera] = _depths(renderer, observation.grid)
        return replace(state, colors=colors, depths=depths), report

    def _observe(self, state: FrameState, views: Sequence[View | None]) -> dict[int, Observation]:
        """Returns the observations by camera. Threads help, since most of the time goes on
        shrinking the photos, which releases the GIL."""
        background = self._context.background
        with ThreadPoolExecutor(default_machine().threads) as pool:
            jobs = {
                camera: pool.submit(Observation.of, view, state.colors[camera], background)
                for camera, view in enumerate(views)
                if view is not None
            }
        return {camera: job.result() for camera, job in jobs.items()}

    def _detect_changes(
        self, state: FrameState, observations: dict[int, Observation]
    ) -> FrameState:
        """Returns the state with the Gaussians that have moved marked as dynamic."""
        used = ~relocate.is_spare(state.values)
        values = state.values[:, GEOMETRY][used]
        means, solid = values[:, MEAN], values[:, LOGIT.start] > hp.SOLID_LOGIT
        seen = list(observations.values())
        found = moved(means, solid, seen, [state.depths[c] for c in observations])
        if found.any():
            distance = hp.NEIGHBOURHOOD * _cell_size(means[found], seen)
            found = with_neighbours(means, found, distance)
            found[found.clone()] = contained(values[found], distance)
        dynamic_frames = state.dynamic_frames.clamp_min(1) - 1
        dynamic_frames[used.nonzero()[found, 0]] = hp.DYNAMIC_FRAMES
        dynamic_frames *= used
        return replace(
            state,
            dynamic_frames=dynamic_frames,
            velocities=state.velocities * (dynamic_frames > 0)[:, None],
        )

    def _optimize(
        self, state: FrameState, observations: Sequence[Observation]
    ) -> tuple[FrameState, FrameReport]:
        context, random = self._context, np.random.default_rng([self._seed, state.frame])
        spare, is_dynamic = relocate.is_spare(state.values), state.dynamic_frames > 0
        places, spares = is_dynamic.nonzero()[:, 0], spare.nonzero()[:, 0]
        values = state.values[places]
        before = values[:, MEAN].clone()
        values[:, MEAN] += hp.KEPT_SPEED * state.velocities[places]
        static = context.parameters(state.values[~(is_dynamic | spare)])
        expected = values[:, MEAN].T.contiguous()
        views = [make_windows(context, seen, static, expected) for seen in observations]
        if not (views := [view for view in views if view.windows]):
            return state, FrameReport()
        order = _shuffled(views, random)

        dynamic, cell_size = context.parameters(values), 0.0
        if len(places):
            cell_size = _cell_size(before, observations)
            track(context, dynamic, order, cell_size)
            rotate(dynamic, before, cell_size)
            self._apply_dome(dynamic)
        wrong = relocate.wrong_cells(context, views, dynamic)
        relocate.remove_floaters(views, wrong, dynamic)
        new = relocate.spawn(views, wrong, values.shape[1], _distance(state), random)
        new, unplaced = new[: len(spares)], len(new[len(spares) :])
        if not len(dynamic := Parameters.joined([dynamic, context.parameters(new)])):
            return state, FrameReport(unplaced=unplaced)
        splits = relocate.split_count(len(dynamic), len(spares) - len(new), len(spare))
        dynamic, loss = self._refine(dynamic, order, splits)
        self._apply_dome(dynamic)

        values = relocate.finalize(dynamic)
        added = spares[: len(values) - len(places)]
        trained, velocities = torch.cat([places, added]), _velocities(before, values, cell_size)
        state = replace(
            state,
            values=state.values.index_copy(0, trained, values),
            velocities=state.velocities.index_copy(0, trained, velocities),
            dynamic_frames=state.dynamic_frames.index_fill(0, added, hp.DYNAMIC_FRAMES),
        )
        return state, FrameReport(len(trained), len(added), unplaced, self._steps, loss)

    def _refine(
        self, dynamic: Parameters, views: Iterator[WindowedView], splits: int
    ) -> tuple[Parameters, float]:
        """Runs training steps on the windows. Returns the parameters, up to `splits` longer, and
        the loss of the last steps."""
        context, split_at, results = self._context, int(self._steps * hp.SPLIT_AT), []
        for index, view in enumerate(islice(views, self._steps)):
            if splits and index == split_at:
                dynamic = relocate.split(dynamic, splits)
            whole = view.observation.view.camera
            for crop, static_layers in view.windows:
                step = Step(
                    Target(crop, crop.camera),
                    context.background,
                    context.options,
                    dynamic.sh_degree,
                    ssim_weight=context.ssim_weight,
                    rates=hp.RATES.scaled(hp.FINAL_SHARE ** (index / self._steps)),
                    statistics=bool(splits) and index < split_at,
                    surface=context.surface,
                )
                # The loss is a mean, and a pixel should count alike in a window of any size.
                area = crop.camera.width * crop.camera.height / (whole.width * whole.height)
                compositor = BackdropCompositor(context.backend.kernels, static_layers, area)
                pending = train_step(context.backend, dynamic, step, compositor, context.losses)
                results.append((pending, area))
        losses = [(pending().loss, area) for pending, area in results]
        return dynamic, fmean(*zip(*losses[len(losses) * 3 // 4 :], strict=True))

    def _apply_dome(self, dynamic: Parameters) -> None:
        if self._context.dome:
            self._context.dome.apply(dynamic)


def _shuffled(views: Sequence[WindowedView], random: np.random.Generator) -> Iterator[WindowedView]:
    while True:
        yield from (views[index] for index in random.permutation(len(views)))


def _distance(state: FrameState) -> float:
    """Returns the median distance from the cameras to what they see."""
    depths = np.concatenate([depths[::4, ::4].ravel() for depths in state.depths])
    return float(np.median(drawn)) if len(drawn := depths[np.isfinite(depths)]) else 1.0


def _cell_size(means: Tensor, observations: Sequence[Observation]) -> float:
    """Returns the width of a cell at these Gaussians, for a typical camera."""
    sample = means[:: len(means) // 200 + 1].cpu().numpy()
    cameras = [observation.grid.camera for observation in observations]
    return float(np.median([np.linalg.norm(sample - c.position, axis=1) / c.fx for c in cameras]))


def _velocities(before: Tensor, values: Tensor, cell_size: float) -> Tensor:
    """Returns the smoothed shifts since `before`. Gaussians that were added since then take their
    neighbours'."""
    shifts, confidence = (values.new_zeros(len(values), width) for width in (3, 1))
    if not len(before):
        return shifts
    shifts[: len(before)] = values[: len(before), MEAN] - before
    confidence[: len(before)] = values[: len(before), LOGIT].sigmoid()
    field = DeformationField(values[:, MEAN], hp.LEVELS[-1].spacing * cell_size)
    return field.smoothed(shifts, confidence)


def _depths(renderer: Renderer, grid: Grid) -> np.ndarray:
    """Returns a depth map on the grid, which is infinite where little is drawn."""
    picture = renderer.draw(grid.camera, sh_degree=0, depth=True)
    return picture.depth.masked_fill(picture.alpha < 0.5, torch.inf).cpu().numpy()
