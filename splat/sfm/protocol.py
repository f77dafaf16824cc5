"""The job that the solver's process is given, and its outcome. Both are stored as JSON."""

from enum import StrEnum

from msgspec import Struct

JOB_FILE, OUTCOME_FILE = "job.json", "outcome.json"
COPIES = "copies"  # the folder of working copies
MODEL = "model"  # the folder that the solver writes


class CameraPrior(Struct, frozen=True):
    """What is known of a camera before solving. Images with equal priors share one camera."""

    width: int  # of the upright photo
    height: int
    focal: float | None = None  # in its pixels, if the photo says
    maker: str = ""  # whatever else tells cameras apart


class InputImage(Struct, frozen=True):
    name: str  # in the capture's images/
    prior: CameraPrior
    copy: str  # the working copy's name
    scale: float  # of the working copy; exact, since it leaves out any last part of a pixel


class Job(Struct, frozen=True):
    images: list[InputImage]  # in the order that they were probably taken
    threads: int


class Failure(StrEnum):
    """Why an image has no pose."""

    featureless = "featureless"
    unmatched = "unmatched"
    apart = "apart"
    unplaced = "unplaced"


class Outcome(Struct, frozen=True):
    failures: dict[str, Failure]  # by the image's name; with no model, of every image
    points: int = 0
    error: float = 0.0  # the mean reprojection error, in the photos' pixels
    mapper: str = ""
    contradicted: list[str] = []  # the images whose poses do not fit their matches


def copy_size(prior: CameraPrior, scale: float) -> tuple[int, int]:
    return max(int(prior.width * scale), 1), max(int(prior.height * scale), 1)
