"""`train-scene --check`: what a run would find, skip and need. It writes nothing."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...codec.run.folder import RunFolder
from ...distributed.plan import check_room
from ...splat.backends.steppers import make_stepper
from ...splat.camera import downscaled_size
from ...splat.datasets.consistency.initial_scene import align_scene
from ...splat.datasets.coordinates import choose_origin
from ...splat.datasets.files import name_list
from ...splat.datasets.images.decode import UnreadableImageError
from ...splat.datasets.load import posed_photos
from ...splat.datasets.manifest import HOLD_OUT_EVERY, Manifest
from ...splat.datasets.memory import loading_bytes
from ...splat.datasets.reconstruction import NoPosesError
from ...splat.datasets.summary import Size, summarize_capture
from ...splat.errors import InputError
from ...splat.io.memory import total_memory
from ...splat.io.video_file import open_video
from ...splat.notes import Note
from ...splat.sfm.job import Optics
from ...splat.sfm.optics import read_optics
from ...splat.sfm.process import require_solver
from ...splat.sfm.shots import most_frames
from ...splat.sfm.solve import earlier_solve
from ...splat.sfm.unposed import MIN_PHOTOS, Unposed, find_unposed, is_video
from ...splat.sfm.verdict import too_few
from ..console.tables import print_facts
from ..flags.spread import Spread
from ..report.advice import on_photo_count, with_remedies
from ..system import check_environment
from .capture import describe_solve, given_solve
from .initial_scene import naming_initial_scene, read_initial_scene
from .memory_estimate import (
    MemoryEstimate,
    Photos,
    estimate_memory,
    refuse_initial_scene,
    refuse_size,
    refuse_too_many,
)
from .options import RunOptions
from .settings import settings_of


@dataclass(frozen=True)
class _Findings:
    facts: dict[str, str]
    notes: list[Note]
    photos: Photos
    unsolved: Unposed | None = None
    plan: Manifest | None = None  # if it has poses


def check_capture(options: RunOptions, output: Path | None, spread: Spread) -> None:
    check_environment()
    backend, path = options.backend or "auto", Path(options.capture or "")
    settings, stepper = settings_of(options), make_stepper(backend)
    plan = spread.plan(backend, output or Path(), trains=True)
    if plan and settings.surface:
        cause = "it needs the whole scene on one device."
        raise InputError("--surface", cause, "Leave out --workers and --max-resident.")
    if output:
        RunFolder(output).refuse_input(path)
    found, initial = _examine(path, options, output), 0
    if options.init:
        initial = _check_initial_scene(options.init, found)
        found.facts["first scene"] = f"{initial:,} Gaussians, in {options.init}"
    if plan:
        check_room(settings.max_gaussians or initial, plan.workers, plan.max_resident)
    estimate = estimate_memory(found.photos, settings, stepper, plan, initial)
    on_host = stepper.device.type == "cpu"
    print_facts(
        found.facts
        | {"training size": _counted(found.photos.sizes, "views"), "back end": stepper.name}
        | _memory_facts(estimate, on_host)
    )
    for note in [*found.notes, *_memory_notes(estimate)]:
        print(f"{'warning' if note.remedy else 'note'}: {note.with_remedy()}")
    if on_host:
        refuse_size(path, *max(found.photos.sizes, key=math.prod))
        if spread.fills_this_machine():
            refuse_too_many(settings, workers=spread.workers or 1)
    if options.init and spread.fills_this_machine():
        refuse_initial_scene(options.init, initial, settings)
    if found.unsolved:
        require_solver(found.unsolved.path)


def _check_initial_scene(path: str, found: _Findings) -> int:
    """Returns its count."""
    scene, notes = read_initial_scene(Path(path), whole=False), []
    if plan := found.plan:
        photos = posed_photos(plan)
        x, y, z = choose_origin(photos.cameras(), plan.points.positions).tolist()
        with naming_initial_scene(path):
            align_scene(scene, photos, plan.points, (x, y, z), notes)
    found.notes.extend(with_remedies(notes))
    return len(scene)


def _examine(path: Path, options: RunOptions, output: Path | None) -> _Findings:
    try:
        if not is_video(path):
            found, record = _of_capture(path, options), given_solve(options)
            found.notes.extend(record.notes if record else ())
            return found
        unposed = find_unposed(path)
    except NoPosesError:
        if not (unposed := find_unposed(path, output)):
            raise
    assert unposed is not None
    kept = output and RunFolder(output).solved_capture
    if kept and (record := earlier_solve(unposed, kept)):
        found = _of_capture(kept, options)
        found.facts["poses"] = f"solved earlier: {describe_solve(record)}"
        found.notes.extend(record.notes)
        return found
    return _of_unposed(unposed, options)


def _of_capture(path: Path, options: RunOptions) -> _Findings:
    survey = summarize_capture(path, **options.loading())
    lenses = ", ".join(f"{model} for {count} photos" for model, count in survey.lenses.items())
    facts = {
        "poses": f"{survey.layout}, in {survey.model}",
        "photos": f"{survey.photos} usable of {survey.listed}",
        "skipped": name_list(survey.skipped, 20) or "none",
        "sizes": _counted(survey.photo_sizes, "photos"),
        "cameras": f"{survey.cameras}: {lenses}",
        "masks": str(survey.masks or "none"),
        "seed points": f"{survey.seed_points:,}",
        "held out": str(survey.held_out or "none"),
    }
    notes = with_remedies(survey.notes) + on_photo_count(survey.photos)
    share = survey.held_out / survey.photos
    loading = loading_bytes(survey.manifest)
    masked = bool(survey.masks) or any(item.lens.distortion for item in survey.manifest.photos)
    sizes, pixel_bytes = survey.training_sizes, survey.pixel_bytes_in_memory
    photos = Photos(sizes, pixel_bytes, loading, share, masked=masked)
    return _Findings(facts, notes, photos, plan=survey.manifest)


def _of_unposed(unposed: Unposed, options: RunOptions) -> _Findings:
    facts, notes = {"poses": "none yet: they will be solved"}, list(unposed.notes)
    optics = _read_videos(unposed, facts) if unposed.is_video else _read_photos(unposed, facts)
    if optics.total() < MIN_PHOTOS:
        raise too_few(unposed, optics.total(), notes)
    loading = options.loading()
    if not loading["downscale"] >= 1:
        raise InputError("--downscale", "it is not a factor of 1 or more.", "Try 1 or 2.")
    longest = max(max(camera.width, camera.height) for camera in optics)
    factor = max(loading["downscale"], longest / (loading["max_side"] or longest))
    sizes: Counter[Size] = Counter()
    for camera, count in optics.items():
        sizes[downscaled_size(camera.width, camera.height, factor)] += count
    if not min(map(min, sizes)):
        raise InputError("--downscale", "it leaves no pixel.", "Use a smaller factor.")
    notes += on_photo_count(optics.total())
    notes.append(
        Note("Blur, damage past a header, and lack of overlap or depth show only when solving.")
    )
    share = bool(options.eval) / HOLD_OUT_EVERY
    largest = max(camera.width * camera.height for camera in optics)
    return _Findings(facts, notes, Photos.unposed(sizes, largest, share), unposed)


def _read_photos(unposed: Unposed, facts: dict[str, str]) -> Counter[Optics]:
    optics: Counter[Optics] = Counter()
    sizes: Counter[Size] = Counter()
    skipped = []
    for name, path in unposed.files.items():
        try:
            camera, _ = read_optics(path)
            optics[camera] += 1
            sizes[camera.width, camera.height] += 1
        except UnreadableImageError as error:
            skipped.append(f"{name} ({error})")
    known = sum(camera.focal is not None for camera in optics)
    facts["photos"] = f"{optics.total()} usable of {len(unposed.files)}"
    facts["skipped"] = name_list(skipped, 20) or "none"
    facts["sizes"] = _counted(sizes, "photos")
    facts["cameras"] = f"{len(optics)}, {known} with a focal length in EXIF"
    facts["masks"] = str(len(unposed.masks) or "none")
    return optics


def _read_videos(unposed: Unposed, facts: dict[str, str]) -> Counter[Optics]:
    optics: Counter[Optics] = Counter()
    for name, path in unposed.files.items():
        video = open_video(path)
        count = min(most_frames(video.seconds), video.frame_count or most_frames(0))
        optics[Optics(video.width, video.height, maker=name)] = count
        facts[f"video {len(optics)}" if len(unposed.files) > 1 else "video"] = (
            f"{name}: {video.describe()}"
        )
    facts["frames"] = f"at most {optics.total()} will be picked, and the memory is for that many"
    return optics


def _memory_facts(estimate: MemoryEstimate, on_host: bool) -> dict[str, str]:
    photos = f"{_bytes(estimate.photo_bytes)} for the photos"
    facts = {"Gaussians": f"about {round(estimate.gaussians, -2) or estimate.gaussians:,}"}
    facts["memory"] = f"about {_bytes(estimate.host_bytes)}, with {photos}"
    if not on_host:
        facts["GPU memory"] = f"roughly {_bytes(estimate.device_bytes)}, and the photos that fit"
    if estimate.page_bytes:
        facts["pages on disk"] = f"about {_bytes(estimate.page_bytes)}"
    return facts


def _memory_notes(estimate: MemoryEstimate) -> list[Note]:
    if estimate.host_bytes < (free := min(psutil.virtual_memory().available, total_memory())):
        return []
    remedy = "Use a larger --downscale or a smaller --max-gaussians, or page with --max-resident."
    return [Note(f"Only {_bytes(free)} of memory is free.", remedy)]


def _counted(sizes: Mapping[Size, int], noun: str) -> str:
    ranked = sorted(sizes.items(), key=lambda item: -item[1])
    return name_list([f"{width}x{height} ({count} {noun})" for (width, height), count in ranked], 4)


def _bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 995e6 else f"{max(count / 1e6, 1):.0f} MB"
