"""How a command ends when it cannot finish: one message, an exit code, and no traceback."""

import errno
import functools
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

from typer import Exit

from ...splat.errors import InputError, WorkerError, arguments_spelled
from ...splat.io.memory import as_memory_error
from ...splat.io.shell import flag_words
from .interruption import prompt_interruption
from .progress import say

_FREE_MEMORY = "Close other programs, or use a machine with more memory."
_FREE_SPACE = "Free some space on that disk, or write to another."
_GET_ACCESS = "Check the permissions there, or write somewhere else."
_REMEDIES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EFBIG: "Write to a disk that takes larger files.",
    errno.EACCES: _GET_ACCESS,
    errno.EPERM: _GET_ACCESS,
    errno.EROFS: "Write somewhere else.",
}
# Of the commands whose own flags can save memory.
_MEMORY_REMEDIES = {
    "train-scene": "Use a larger --downscale, or a smaller --max-gaussians.",
    "train-video": "Use a larger --downscale, or a smaller --max-gaussians.",
    "render-scene": "Use a smaller --size, or page a still scene with --max-resident.",
}
_OUTPUTS = {"convert-scene": "OUT", "view-scene": "--publish DIR"}  # the others take -o


def failing_plainly(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command so that it fails with one message. Notes that were added to the exception
    follow its remedy."""
    special = {"output": _OUTPUTS.get(name, "-o"), "capture": "CAPTURE", "footage": "CAPTURE"}

    def as_flag(argument: str, value: object) -> str:
        return special.get(argument) or " ".join(flag_words(argument, value))

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        try:
            with prompt_interruption(), arguments_spelled(as_flag):
                command(**flags)
        except InputError as error:
            _leave(f"error: {error}", error, 2)
        except WorkerError as error:
            _leave(f"error: {error}", error, 1)
        except BrokenPipeError:  # whoever read the output has left, and typer ends quietly
            raise
        except (MemoryError, OSError, RuntimeError, ImportError) as error:
            if (shortage := as_memory_error(error)) is not None:
                cause = f"out of memory ({str(shortage) or 'an allocation failed'})"
                _leave(f"error: {cause}.\n{_MEMORY_REMEDIES.get(name, _FREE_MEMORY)}", error, 1)
            if isinstance(error, OSError):
                where = f"{error.filename}: " if error.filename else ""
                _leave(f"error: {where}{error.strerror or error}.\n{_remedy_for(error)}", error, 1)
            from ...raster.records import BackendUnavailableError  # with torch, so not for --help

            if isinstance(error, BackendUnavailableError):
                _leave(f"error: {error}.", error, 2)
            raise
        except KeyboardInterrupt as error:
            _leave(str(error) or "Stopped.", error, 1)

    return run


def _remedy_for(error: OSError) -> str:
    if error.filename and error.filename == tempfile.tempdir:
        return "Make room in this temporary folder, or set TMPDIR to another."
    return _REMEDIES.get(error.errno or 0, "Check the free space and the permissions there.")


def _leave(message: str, error: BaseException, code: int) -> NoReturn:
    say("\n".join([message, *getattr(error, "__notes__", ())]))
    raise Exit(code)
