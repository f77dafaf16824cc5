"""What the files that runs are resumed from share: safetensors, with JSON in the metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from safetensors import SafetensorError

from ..errors import InputError
from .tensor_file import open_tensors

Run = TypeVar("Run")
Measure = Annotated[float, msgspec.Meta(ge=0, le=1e12)]  # a time, a length or a loss; never NaN


class RunFormat(NamedTuple):
    name: str
    version: int
    described: str  # completes "it is not ..."
    remedy: str  # for damage

    def metadata(self, run: dict[str, Any]) -> dict[str, str]:
        return {"format": self.name, "version": str(self.version), "run": json.dumps(run)}

    @contextmanager
    def reading(self, path: Path, framework: str, shape: type[Run]) -> Iterator[tuple[Any, Run]]:
        """The open file, and its checked JSON. A ValueError in the block refuses the file."""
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
                # Python's own parser takes the NaN and the odd file names that its writer gives.
                yield file, msgspec.convert(json.loads(metadata["run"]), shape)
        except (OSError, SafetensorError, ValueError, KeyError, RecursionError) as error:
            raise self.refusal(path, error, remedy) from error

    def refusal(self, path: Path, error: Exception, remedy: str = "") -> InputError:
        cause = str(error).partition("\n")[0].rstrip(".")
        return InputError(path, f"cannot be resumed: {cause}.", remedy or self.remedy)
