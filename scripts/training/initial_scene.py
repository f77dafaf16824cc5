"""`--init`: the scene that a run starts from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...codec.formats import read_in_pieces, read_scene
from ...splat import Gaussians, InputError
from ...splat.datasets.consistency.initial_scene import INITIAL_SCENE
from ...splat.scene import InPieces


def read_initial_scene(path: Path, whole: bool) -> InPieces[Gaussians]:
    """Unless it is read `whole`, a PLY is gone through once more, to count it first."""
    scene = read_scene(path) if whole else read_in_pieces(path)
    if not len(scene):
        raise InputError(path, "it holds no Gaussians.", "Choose another scene, or drop --init.")
    return scene


@contextmanager
def naming_initial_scene(path: str | None) -> Iterator[None]:
    """The library refuses a first scene without knowing its file."""
    try:
        yield
    except InputError as error:
        if path and error.source == INITIAL_SCENE:
            raise InputError(path, error.cause, error.remedy) from error
        raise
