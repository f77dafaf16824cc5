"""How a command ends when it cannot finish: one message, an exit code, and no traceback."""

import errno
import functools
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

from typer import Exit

from ...splat.errors import InputError, WorkerError, arguments_spelled
from ...splat.io.memory import as_memory_error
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
# The library's arguments whose flags have other names.
_FLAGS = {"seconds": "time", "hold_out": "eval", "start": "init"}


def failing_plainly(command: Callable[..., None], memory_remedy: str | None) -> Callable[..., None]:
    """Wraps a command so that it fails with one message. Notes that were added to the exception
    follow its remedy."""

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        try:
            with prompt_interruption(), arguments_spelled(_as_flag):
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
                _leave(f"error: {cause}.\n{memory_remedy or _FREE_MEMORY}", error, 1)
            if isinstance(error, OSError):
                _leave(f"error: {cause_of(error)}\n{_remedy_for(error)}", error, 1)
            from ...raster.records import BackendUnavailableError  # with torch, so not for --help

            if isinstance(error, BackendUnavailableError):
                _leave(f"error: {error}.", error, 2)
            raise
        except KeyboardInterrupt as error:
            _leave(str(error) or "Stopped.", error, 1)

    return run


def _as_flag(name: str, value: object) -> str:
    if (name, value) == ("output", None):
        return "-o"
    flag = _FLAGS.get(name, name).replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    text = ",".join(f"{x:g}" for x in value) if isinstance(value, tuple) else value
    return f"--{flag} {text}"


def cause_of(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}."


def _remedy_for(error: OSError) -> str:
    if error.filename and error.filename == tempfile.tempdir:
        return "Make room in this temporary folder, or set TMPDIR to another."
    return _REMEDIES.get(error.errno or 0, "Check the free space and the permissions there.")


def _leave(message: str, error: BaseException, code: int) -> NoReturn:
    say("\n".join([message, *getattr(error, "__notes__", ())]))
    raise Exit(code)
