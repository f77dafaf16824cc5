"""Size against quality for each scene format, and drawing from blocks against drawing floats."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

from ...codec import SceneWarning, read_scene, tsplat, write_scene
from ...codec.formats import open_scene
from ...codec.opening import SceneCameras, cameras_for
from ...splat import Capture, Gaussians, InputError
from ...splat.backends.registry import get_backend
from ...splat.io.atomic import scratch_folder
from ...splat.rendering.evaluation import comparison_views, psnr_between, score
from ...splat.rendering.framing import frame_scene
from ...splat.rendering.renderer import Renderer
from ...splat.scene import Scene
from .cpu_kernels import FULL_HD
from .measuring import fastest, timed
from .results import ERROR, Row, Tables, write_plot

SIZES = 10, 12, 14, 17, 24
ROUNDS = 7
SIZE = "bytes a Gaussian"
_RATE_CONTROLLED = "rate-controlled"


def format_tables(scene: Path, capture: Capture | None, plot: Path | None, title: str) -> Tables:
    bench = FormatBench(scene, capture)
    yield "Size against quality", (rows := bench.quality_rows())
    yield "Drawing from blocks", bench.drawing_rows()
    if plot:
        points = []
        for row in rows:
            name = row["file"]
            if name == "default" or name.startswith(_RATE_CONTROLLED):
                name = _RATE_CONTROLLED
            if not name.startswith(("default", "compressed PLY")):
                points.append((name, row[SIZE], row[ERROR]))
        write_plot(plot, title, (SIZE, f"PSNR {ERROR}"), points)


class FormatBench:
    """With a capture, the scene is scored on its held-out photos too."""

    def __init__(self, path: Path, capture: Capture | None) -> None:
        self._scene, self._capture, self._backend = read_scene(path), capture, get_backend()
        if capture:
            self._scene = self._scene.moved_to(capture.origin)
        if not len(self._scene):
            raise InputError(path, "it holds no Gaussians.", "Choose another scene.")
        named = cameras_for(self._scene, path, None).named
        self._cameras = SceneCameras(named).for_fitting
        self._framing = frame_scene(self._scene, [one.camera for one in named])
        held_out = [one.camera for one in named if one.held_out]
        self._views = comparison_views(held_out or self._cameras, self._framing)
        self._source = self._renderer(self._scene)

    def quality_rows(self) -> list[Row]:
        rows: list[Row] = []
        before = self._held_out_psnr(self._source)
        for name, suffix, write in self._writers():
            with scratch_folder() as folder:
                try:
                    with warnings.catch_warnings(action="ignore", category=SceneWarning):
                        seconds = timed(write)(path := folder / f"scene{suffix}", self._scene)
                except InputError:  # a size that this scene cannot meet
                    continue
                size, renderer = path.stat().st_size, self._renderer(open_scene(path))
            row = {"file": name, SIZE: size / len(self._scene)}
            row[ERROR] = psnr_between(self._source, renderer, self._views)
            if self._capture:
                row["held-out loss (dB)"] = before - self._held_out_psnr(renderer)
            row["memory (bytes a Gaussian)"] = self._memory(renderer.scene)
            rows.append(row | {"writing (s a million)": seconds / len(self._scene) * 1e6})
        return rows

    def drawing_rows(self) -> list[Row]:
        with scratch_folder() as folder:
            write_scene(path := folder / "scene.tsplat", self._scene, cameras=self._cameras)
            blocks, floats = self._renderer(open_scene(path)), self._renderer(read_scene(path))
        rows: list[Row] = []
        draw = timed(lambda one, view: one.draw(view).color[0, 0].tolist())  # waits for a GPU
        for views in self._views, [view.resized(*FULL_HD) for view in self._views]:
            packed, plain = fastest(draw, (blocks, floats), views, ROUNDS)
            rows.append(
                {
                    "size": f"{views[0].width}x{views[0].height}",
                    "blocks (ms)": packed * 1e3,
                    "floats (ms)": plain * 1e3,
                    "time ratio": packed / plain,
                    "memory ratio": self._memory(blocks.scene) / self._memory(floats.scene),
                    "agreement (dB)": psnr_between(floats, blocks, views),
                }
            )
        return rows

    def _writers(self) -> Iterator[tuple[str, str, Callable[[Path, Gaussians], None]]]:
        ours = partial(tsplat.write, cameras=self._cameras)
        yield "default", ".tsplat", ours
        if self._cameras:
            yield "default, without cameras", ".tsplat", tsplat.write
        for size in SIZES:
            yield f"{_RATE_CONTROLLED}, {size}", ".tsplat", partial(ours, bytes_per_splat=size)
        for texture in ("bc1", "bc7") if self._scene.sh_degree else ():
            name = texture.upper()
            yield name, ".tsplat", partial(ours, texture=texture)
            yield f"{name}, not reordered", ".tsplat", partial(ours, texture=texture, reorder=False)
        yield "SPZ", ".spz", write_scene
        yield "SOG", ".sog", write_scene
        yield "compressed PLY", ".compressed.ply", write_scene

    def _renderer(self, scene: Scene) -> Renderer:
        return Renderer(scene, self._backend, self._framing.near_plane)

    def _held_out_psnr(self, renderer: Renderer) -> float:
        views = self._capture.held_out_views if self._capture else []
        return fmean([score(renderer, view).psnr for view in views] or [0.0])

    def _memory(self, scene: Scene) -> float:
        fields = vars(scene.splats()).values()
        return sum(getattr(field, "nbytes", 0) for field in fields) / len(scene)
