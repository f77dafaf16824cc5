"""The cameras that a command uses with a scene: those that it is given, or the scene's own."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path

import numpy as np

from ...codec.cameras_json import NamedCamera, cameras_beside, given_cameras, read_cameras
from ...codec.formats import read_in_pieces
from ...splat.backends.registry import get_backend
from ...splat.datasets.images.decode import UnreadableImageError
from ...splat.datasets.images.resize import resize_area
from ...splat.datasets.images.views import view_pixels
from ...splat.errors import InputError
from ...splat.rendering.belonging import (
    SEEN_SHARE,
    Sighting,
    lies_on,
    looks_like_photos,
)
from ...splat.rendering.evaluation import shows_anything
from ...splat.rendering.framing import is_generated, near_plane_at
from ...splat.rendering.renderer import Renderer
from ...splat.rendering.subject import sample_of
from ...splat.scene import Scene
from ..console.progress import amount, say
from .run_scenes import scene_of_run

COMPARED_PHOTOS = 6
PHOTO_PIXELS = 1024 * 1024  # enough to find a small crop in


class _ForeignError(InputError):
    """The cameras are whole, and another scene's."""


@dataclass(frozen=True)
class SceneCameras:
    named: list[NamedCamera]
    source: Path | None  # None if there are no cameras

    def announce(self) -> None:
        if self.source:
            say(f"Using {amount(len(self.named), 'camera')} from {self.source}")


def cameras_for(
    scene: Scene,
    file: Path,
    given: Path | None,
    *,
    quiet: bool = False,
    moving: bool = False,
    renderer_of: Callable[[float], Renderer] | None = None,
) -> SceneCameras:
    """Those `given`, or else those beside `file` if they belong to the scene. Says why not,
    unless `quiet`. The caller names the source, once the rest of its input has passed.

    `moving` is for a video's first frame. `renderer_of` takes a near plane, and is for a scene
    that this process does not hold.
    """
    tell = (lambda _: None) if quiet else say
    renderer_of = renderer_of or partial(Renderer, scene, get_backend("cpu"))
    if given is not None:
        source, named = given_cameras(given.expanduser(), scene.origin)
        if len(scene) and (doubt := _Pairing(scene, named, renderer_of).judge_given(file, source)):
            tell(f"warning: {source} may not belong to {file.name}: {doubt}.")
    elif (source := cameras_beside(file)) is None:
        return SceneCameras([], None)
    else:
        try:
            named = _own_cameras(scene, file, source, renderer_of, moving, tell)
        except InputError as error:  # nobody asked for it, so it must not stand in the way
            remedy = f" {error.remedy}" if isinstance(error, _ForeignError) else ""
            tell(f"note: {error.source}: {error.cause} Going on without it.{remedy}")
            return SceneCameras([], None)
    return SceneCameras(named, source)


def _own_cameras(
    scene: Scene,
    file: Path,
    source: Path,
    renderer_of: Callable[[float], Renderer],
    moving: bool,
    tell: Callable[[str], None],
) -> list[NamedCamera]:
    pairing = _Pairing(scene, named := read_cameras(source), renderer_of)
    if objection := pairing.judge_found(file, source):
        cause = f"it does not seem to belong to {file.name}: {objection}."
        raise _ForeignError(source, cause, "To use it all the same, name it with --cameras.")
    seeing = named if moving else list(compress(named, pairing.seeing))
    if blind := len(named) - len(seeing):
        tell(f"note: {source}: left out {amount(blind, 'camera')} with none of the scene in view.")
    return seeing


class _Pairing:
    """A scene and some cameras. Each test is made only if the cheaper ones cannot tell."""

    def __init__(
        self, scene: Scene, named: list[NamedCamera], renderer_of: Callable[[float], Renderer]
    ) -> None:
        self._scene, self._named, self._renderer_of = scene, named, renderer_of
        cameras = [one.camera.within(PHOTO_PIXELS) for one in named]
        self._sighting = Sighting(sample_of(scene).points, cameras)

    @cached_property
    def seeing(self) -> list[bool]:
        """Of each camera. One may see only large Gaussians whose centres are out of its view."""
        pairs = zip(self._sighting.counts, self._sighting.cameras, strict=True)
        return [bool(count) or shows_anything(self._renderer, camera) for count, camera in pairs]

    def judge_given(self, file: Path, source: Path) -> str | None:
        """Refuses cameras that see nothing. Returns a doubt about any others."""
        if not self._sighting.counts.any() and not any(self.seeing):
            cause = f"none of its cameras sees anything of {file}."
            remedy = "Give the cameras that the scene was trained from, or leave --cameras out."
            raise InputError(source, cause, remedy)
        if not self._has_first_view() and self._looks_like_photos() is False:
            return "the scene does not look like its photos"
        return None

    def judge_found(self, file: Path, source: Path) -> str | None:
        """Returns why they are not the scene's, if they are not."""
        sighting, home = self._sighting, self._scene.home
        if not sighting.counts.any():
            return "its cameras do not look at the scene"
        if self._has_first_view() or (alike := self._looks_like_photos()):
            return None
        original = scene_of_run(source.parent, file)
        copied = self._is_copy_of(original) if original else None
        if copied:
            return None
        if alike is False:
            return "the scene does not look like its photos"
        if original and copied is False:
            return f"it goes with {original.name}, which is another scene"
        if home and not is_generated(home):
            return "the scene's first view is none of its cameras"
        if sighting.seen_share < SEEN_SHARE:
            return f"{1 - sighting.seen_share:.0%} of the Gaussians are outside all its views"
        return "the scene fills little of its views" if sighting.is_small else None

    @cached_property
    def _renderer(self) -> Renderer:
        return self._renderer_of(near_plane_at(self._sighting.distance))

    def _has_first_view(self) -> bool:
        """Training records one of its cameras in the scene, and most formats keep it."""
        return self._scene.home is not None and self._sighting.includes(self._scene.home)

    def _looks_like_photos(self) -> bool | None:
        photos = islice(self._photos(), COMPARED_PHOTOS)
        return looks_like_photos(self._renderer, self._sighting, photos)

    def _photos(self) -> Iterator[tuple[int, np.ndarray]]:
        """From all round, among those that see the most."""
        counts = self._sighting.counts
        best = np.flatnonzero((counts > 0) & (counts >= np.median(counts)))
        for index in np.random.default_rng(0).permutation(best)[: 4 * COMPARED_PHOTOS].tolist():
            named, shrunk = self._named[index], self._sighting.cameras[index]
            if named.photo and named.photo.is_file():
                size = named.camera.width, named.camera.height
                with suppress(UnreadableImageError, InputError, OSError):
                    pixels = view_pixels(named.photo, size, named.virtual_camera, max(size))
                    yield index, resize_area(pixels, shrunk.width, shrunk.height)

    def _is_copy_of(self, original: Path) -> bool | None:
        """None also if the cameras are not the original's either."""
        means, home = [], None
        try:
            for piece in read_in_pieces(original).pieces():
                means.append(piece.means.numpy().copy())
                home = piece.home
        except (InputError, OSError):
            return None
        if not means:
            return None
        points = np.concatenate(means)
        theirs = Sighting(points, self._sighting.cameras)
        owns = theirs.includes(home) if home else theirs.seen_share >= SEEN_SHARE
        return lies_on(self._sighting.points, points) if owns and not theirs.is_small else None
