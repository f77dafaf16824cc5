"""The commands that the campaign troubles, and their tiny inputs."""

import importlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

from tilesplat.codec import write_scene
from tilesplat.codec.run.saving import Saver
from tilesplat.codec.video import writer
from tilesplat.splat.dynamic import hyperparameters

from support import rig
from support.captures import write_tiny_capture
from support.scene_files import cloud
from support.videos import drifting, write_video

STEPS_BETWEEN_CHECKPOINTS = 55


def _hurry():
    """Checkpoints go by steps and not by the clock, so that a seed gives the same moments."""
    calls = itertools.count(1)
    Saver.is_due = lambda _: next(calls) % STEPS_BETWEEN_CHECKPOINTS == 0
    hyperparameters.UPDATES, hyperparameters.SPAWN_RAYS = 2, 40


def _hurry_the_benchmark():
    from tilesplat.scripts.bench import video_quality

    video_quality.QUALITIES, video_quality.DRACO_HALVINGS = (40.0,), (-2, 2)
    video_quality.comparison_views = lambda _, framing: [framing.home.within(999)]


def _write_in_place():
    writer.atomic_file = partial(Path.open, mode="wb")


@dataclass(frozen=True)
class Scenario:
    """`command` writes under out/. With {0} filled in by `earlier`, it gives another result."""

    name: str
    command: str
    earlier: str
    later: str
    replacing: str | None = "--overwrite"  # None if it never replaces a result
    resuming: str | None = None  # the command that goes on from a checkpoint
    exact: bool = True  # whether the same command gives the same scene
    weight: float = 1  # its share of the trials: less for those that start other programs
    needs: tuple[str, ...] = ()  # modules
    prepare: Callable[[], None] = _hurry

    def arguments(self, variant, replaces=False):
        flags = f" {self.replacing}" if replaces else ""
        return (self.command.format(variant) + flags).split()


_TRAIN = Scenario(
    "train",
    "train-scene ../in/capture -o out/run --eval --sh-degree 1 --max-gaussians 700 {0}",
    "--steps 10 --downscale 3",
    "--steps 150 --downscale 2",  # long enough to grow
    resuming="train-scene -o out/run --resume",
)
_ENCODE = Scenario("encode", "encode-video ../in/frames -o out/v.tsvideo --quality {0}", "20", "80")


def _training(name, flags, weight):
    """Shared or paged runs take their steps in batches, and a checkpoint ends one early."""
    command, resuming = f"{_TRAIN.command} {flags}", f"{_TRAIN.resuming} {flags}"
    changes = {"command": command, "resuming": resuming, "later": "--steps 60", "exact": False}
    return replace(_TRAIN, name=name, weight=weight, **changes)


def _converting(suffix, weight=0.3):
    command = f"convert-scene ../in/{{0}}.ply out/scene.{suffix}"
    return Scenario(f"convert-{suffix}", command, "small", "large", weight=weight)


def _rendering(name, output, weight):
    command = (
        f"render-scene ../in/{{0}}.ply -o out/{output} --orbit --frames 3 --size 48x32 --depth"
    )
    return Scenario(name, command, "small", "large", weight=weight)


SCENARIOS = [
    _TRAIN,
    replace(
        _TRAIN,
        name="resume",
        earlier="--steps 10 --downscale 2",
        replacing="--resume",
        resuming=None,
    ),
    _training("paged", "--max-resident 256", 0.5),
    _training("workers", "--workers 2", 0.2),
    Scenario(
        "solve",
        "train-scene ../in/{0} -o out/run --steps 5 --max-gaussians 300",
        "other-photos",
        "photos",
        resuming="train-scene -o out/run --resume",
        exact=False,
        weight=0.3,
        needs=("pycolmap",),
    ),
    Scenario(
        "train-video",
        "train-video ../in/footage -o out/run --eval --frame-steps 4 --max-gaussians 500 {0}",
        "--steps 5 --downscale 2",
        "--steps 60",
        resuming="train-video -o out/run --resume",
    ),
    *map(_converting, ("ply", "tsplat", "spz", "sog", "glb", "splat", "compressed.ply")),
    _rendering("render-pngs", "pictures", 1),
    _rendering("render-mp4", "film.mp4", 1),
    Scenario(
        "mesh",
        "mesh-scene ../in/run -o out/mesh.glb --memory 0.01 --faces {0}",
        "300 --bounds=-1,-1,-1,1,1,1",
        "600",
        exact=False,
        weight=0.4,
        needs=("open3d",),
    ),
    _ENCODE,
    Scenario("decode", "decode-video ../in/{0}.tsvideo -o out/frames", "small", "large"),
    Scenario("publish", "view-scene ../in/{0}.ply --publish out/site", "small", "large"),
    Scenario("publish-video", "view-scene ../in/frames --publish out/site {0}", "--up z", ""),
    Scenario(
        "bench",
        "bench --video --scene ../in/{0}.ply --plot out/plot.svg --json out/figures.json",
        "small",
        "large",
        replacing=None,
        weight=0.3,
        needs=("DracoPy",),
        prepare=_hurry_the_benchmark,
    ),
]
# A fault that the campaign has to find, or it proves nothing.
PLANTED = replace(_ENCODE, command=f"{_ENCODE.command} --overwrite", prepare=_write_in_place)


def preload(names):
    """Once here, and not in each of the forks."""
    modules = ["tilesplat.codec.run.scene_run", "tilesplat.codec.run.video_run"]
    modules += ["tilesplat.distributed.cluster", "tilesplat.scripts.console.training"]
    modules += ["tilesplat.viewer.film", "tilesplat.viewer.player.publishing"]
    modules += ["tilesplat.codec.convert", "tilesplat.codec.mesh.export"]
    modules += ["open3d"] * ("mesh" in names)
    modules += ["tilesplat.scripts.bench.suite"] * ("bench" in names)
    if find_spec("pydantic"):  # then typer uses it
        modules += ["pydantic.main", "pydantic.type_adapter", "pydantic.types"]
    for module in modules:
        importlib.import_module(module)
    Image.init()


def write_inputs(folder, names):
    """Returns the arguments of the commands that make the rest."""
    write_tiny_capture(folder / "capture")
    (folder / "frames").mkdir()
    for name, count in ("small", 100), ("large", 300):
        write_scene(folder / f"{name}.ply", scene := cloud(count, 1))
        if "decode" in names:
            write_video(folder / f"{name}.tsvideo", (drifting(scene, frame) for frame in range(4)))
    for frame in range(4):
        write_scene(folder / f"frames/f{frame}.ply", drifting(scene, frame))
    if "train-video" in names:
        rig.write_panoptic(folder / "footage", 3)
    if "solve" in names:
        from support.footage import corner_camera, corner_photo

        for index, name in itertools.product(range(4), ("photos", "other-photos")):
            (folder / name).mkdir(exist_ok=True)
            camera = corner_camera((index + (name == "photos")) / 6, 160, 120)
            corner_photo(camera).save(folder / name / f"{index}.jpg", quality=95)
    training = "train-scene ../in/capture -o ../in/run --eval --steps 250"
    return [training.split()] if "mesh" in names else []
