"""The rows of the table: each job, at a usual size and with ten times one of its dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ....codec.formats import FORMATS
from ....splat.errors import InputError
from ....splat.io.atomic import scratch_folder
from ....splat.mesh.open3d_loader import load_open3d
from ...console.progress import say
from ..results import Row, Tables
from . import jobs
from .inputs import Inputs, Size
from .jobs import Cost, measure

GROWTH = 10
GAUSSIANS, PIXELS, PHOTOS, FRAMES = 100_000, 800_000, 100, 30
_UNITS = {"gaussians": "Gaussians", "grid": "MB of grid"}


@dataclass(frozen=True)
class Case:
    name: str
    job: Callable[[Inputs, Size], jobs.Job]
    usual: Size
    dimension: str  # the field of `usual` that grows

    @property
    def large(self) -> Size:
        return replace(self.usual, **{self.dimension: GROWTH * vars(self.usual)[self.dimension]})

    def matches(self, words: str) -> bool:
        return {*words.lower().split()} <= {*self.name.lower().split(), self.dimension}


def all_cases() -> list[Case]:
    """Where photos or frames grow, the rest is often small, so that the bookkeeping shows."""
    scene, video = Size(GAUSSIANS), Size(GAUSSIANS, frames=FRAMES)
    film = Size(10_000, 80_000, frames=FRAMES)
    clip, mesh = Size(GAUSSIANS, PIXELS, frames=3), Size(GAUSSIANS, PIXELS, 30, grid=20)
    listed = [
        ("train-scene", jobs.training, Size(GAUSSIANS, PIXELS, 4), "gaussians pixels"),
        ("train-scene from seeds", jobs.growing, Size(GAUSSIANS, 5000, 10), "gaussians"),
        ("train-scene one pass", jobs.training_pass, Size(2000, 5000, PHOTOS), "photos"),
        ("train-video", jobs.video_training, Size(20_000, 50_000, 6, 2), "gaussians pixels"),
        ("train-video", jobs.video_training, Size(2000, 5000, 6, FRAMES), "frames"),
        ("draw", jobs.drawing, clip, "gaussians pixels"),
        ("render-scene .png", partial(jobs.rendering, ""), clip, "pixels"),
        ("render-scene .mp4", partial(jobs.rendering, ".mp4"), film, "frames"),
        ("load", jobs.loading, Size(pixels=PIXELS, photos=PHOTOS), "pixels photos"),
        ("mesh-scene", jobs.meshing, mesh, "gaussians pixels grid"),
        ("mesh-scene", jobs.meshing, replace(mesh, gaussians=10_000, photos=PHOTOS), "photos"),
    ]
    for suffix, writes in sorted((one.suffix, bool(one.write)) for one in FORMATS):
        listed += [(f"write {suffix}", partial(jobs.writing, suffix), scene, "gaussians")] * writes
        listed += [(f"read {suffix}", partial(jobs.reading, suffix), scene, "gaussians")]
    listed += [
        ("encode-video", jobs.encoding, video, "gaussians frames"),
        ("decode-video", jobs.decoding, video, "gaussians frames"),
    ]
    return [
        Case(name, job, size, one) for name, job, size, grown in listed for one in grown.split()
    ]


def scaling_tables(only: Sequence[str]) -> Tables:
    cases = _chosen(all_cases(), only)
    with scratch_folder() as folder:
        inputs = Inputs(folder)
        cost = cache(lambda job, size: measure(job(inputs, size)))
        rows = []
        for number, case in enumerate(cases, 1):
            usual, large = cost(case.job, case.usual), cost(case.job, case.large)
            rows.append(_row(case, usual, large))
            say(f"{number} of {len(cases)}, {case.name}, {case.dimension}: {usual}, then {large}")
    yield "Scaling: CPU seconds on one thread, and the memory that each job adds", rows


def _chosen(cases: list[Case], only: Sequence[str]) -> list[Case]:
    for words in only:
        if not any(case.matches(words) for case in cases):
            known = (word for case in cases for word in (*case.name.split(), case.dimension))
            remedy = f"Choose from: {' '.join(dict.fromkeys(known))}"
            raise InputError("--only", f"no row has all of {words!r}.", remedy)
    cases = [case for case in cases if any(map(case.matches, only or [""]))]
    if meshes := [case for case in cases if case.job is jobs.meshing]:
        try:
            load_open3d()
        except InputError as error:
            if meshes == cases:
                raise
            say(f"note: Meshing is left out. {error}")
            return [case for case in cases if case not in meshes]
    return cases


def _row(case: Case, usual: Cost, large: Cost) -> Row:
    sizes = {n: f"{v:,} {_UNITS.get(n, n)}" for n, v in vars(case.usual).items() if v}
    return {
        "job": case.name,
        "what grows": sizes.pop(case.dimension),
        "at": ", ".join(sizes.values()),
        "s": usual.seconds,
        f"s at {GROWTH}x": large.seconds,
        "time ratio": _ratio(large.seconds, usual.seconds),
        "MB": usual.megabytes,
        f"MB at {GROWTH}x": large.megabytes,
        "memory ratio": _ratio(large.megabytes, usual.megabytes),
    }


def _ratio(large: float, usual: float) -> float | None:
    return large / usual if usual else None
