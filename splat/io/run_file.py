"""The container of checkpoints and of video run states: safetensors, with JSON in the metadata."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from safetensors import SafetensorError, safe_open

from ..errors import InputError

Run = TypeVar("Run")
Measure = Annotated[float, msgspec.Meta(ge=0, le=1e12)]  # a time, a length or a loss; never NaN


class RunFormat(NamedTuple):
    """One kind of file that a run resumes from."""

    name: str
    version: int
    described: str  # completes "it is not ..."
    remedy: str  # for a damaged file

    def metadata(self, run: dict[str, Any]) -> dict[str, str]:
        return {"format": self.name, "version": str(self.version), "run": json.dumps(run)}

    @contextmanager
    def reading(self, path: Path, framework: str, shape: type[Run]) -> Iterator[tuple[Any, Run]]:
        """Yields the open file and its validated JSON. A ValueError in the block refuses it."""
        remedy = self.remedy
        try:
            with open_tensors(path, framework) as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != self.name:
                    raise ValueError(f"it is not {self.described}")
                if (version := int(metadata["version"])) > self.version:
                    remedy = "Upgrade tilesplat."
                    raise ValueError(
                        f"its format is version {version}, and {self.version} is the newest known"
                    )
                # Unlike msgspec, json reads back the NaN and the non-Unicode paths that it wrote.
                yield file, msgspec.convert(json.loads(metadata["run"]), shape)
        except (OSError, SafetensorError, ValueError, KeyError, RecursionError) as error:
            raise self.refusal(path, error, remedy) from error

    def refusal(self, path: Path, error: Exception, remedy: str = "") -> InputError:
        cause = str(error).partition("\n")[0].rstrip(".")
        return InputError(path, f"cannot be resumed: {cause}.", remedy or self.remedy)


@contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    """Opens a safetensors file at any path. The library itself takes only UTF-8 names."""
    with ExitStack() as stack:
        if sys.platform == "linux" and not str(path).isprintable():
            path = Path(f"/proc/self/fd/{stack.enter_context(path.open('rb')).fileno()}")
        yield stack.enter_context(safe_open(path, framework))
