"""What the solver's process is told, and what it answers. Both travel as JSON."""

from enum import StrEnum

from msgspec import Struct

JOB_FILE, OUTCOME_FILE = "job.json", "outcome.json"
COPIES = "copies"  # the folder of working copies
MODEL = "model"  # the folder that the solver writes


class Optics(Struct, frozen=True):
    """Shots with equal optics share one camera."""

    width: int  # of the upright photo
    height: int
    focal: float | None = None  # in its pixels, if the photo says
    maker: str = ""  # whatever else tells cameras apart


class Shot(Struct, frozen=True):
    name: str  # in the capture's images/
    optics: Optics
    copy: str  # the working copy's name
    scale: float  # of the working copy; exact, since it leaves out any last part of a pixel


class Job(Struct, frozen=True):
    shots: list[Shot]  # in the order that they were probably taken
    threads: int


class Failure(StrEnum):
    """Why a shot has no pose."""

    featureless = "featureless"
    unmatched = "unmatched"
    apart = "apart"
    unplaced = "unplaced"


class Outcome(Struct, frozen=True):
    failures: dict[str, Failure]  # by the shot's name; with no model, of every shot
    points: int = 0
    error: float = 0.0  # the mean reprojection error, in the photos' pixels
    mapper: str = ""
    contradicted: list[str] = []  # the shots whose poses do not fit their matches


def copy_size(optics: Optics, scale: float) -> tuple[int, int]:
    return max(int(optics.width * scale), 1), max(int(optics.height * scale), 1)
