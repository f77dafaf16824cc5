"""Writing H.264 in an MP4 that browsers, phones and editors play."""

import errno
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import cast

import imageio_ffmpeg
import numpy as np

from ..splat.errors import InputError, argument
from ..splat.io.atomic.writing import NO_ROOM
from ..splat.io.shell import deaf_to_ctrl_c

# Untagged video is shown with shifted colours. The index goes first, so that it streams.
_SETTINGS = (
    "-c:v libx264 -pix_fmt yuv420p -crf 17 -preset fast -movflags +faststart"
    " -vf scale=out_color_matrix=bt709:flags=accurate_rnd"
    ",setparams=colorspace=bt709:color_primaries=bt709:color_trc=iec61966-2-1"
)


@contextmanager
def mp4_writer(
    path: Path, fps: float, width: int, height: int
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends a frame, whose sides must be even. ffmpeg ignores Ctrl-C, and
    ends when the block does."""
    try:
        program = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        remedy = f"Install ffmpeg, or give {argument('output')} a folder for PNGs."
        raise InputError(path.name, "no ffmpeg was found to write it.", remedy) from error
    command = [program, "-y", "-xerror", "-loglevel", "error"]
    command += ["-f", "rawvideo", "-pix_fmt", "rgb24"]
    command += ["-s", f"{width}x{height}", "-r", str(Fraction(fps).limit_denominator())]
    command += ["-i", "-", *_SETTINGS.split(), "-f", "mp4", f"file:{path}"]
    pipe = subprocess.PIPE
    started = subprocess.Popen(command, stdin=pipe, stderr=pipe, **deaf_to_ctrl_c())
    process = cast("subprocess.Popen[bytes]", started)

    def append(pixels: np.ndarray) -> None:
        assert process.stdin and pixels.shape == (height, width, 3)
        try:
            process.stdin.write(pixels.tobytes())
        except OSError:  # it has ended, and says why
            _finish(process, path)
            raise

    try:
        yield append
        _finish(process, path)
    finally:
        process.kill()
        with suppress(OSError), process:  # closes its pipes
            pass


def _finish(process: "subprocess.Popen[bytes]", path: Path) -> None:
    said = process.communicate()[1].decode(errors="replace").strip()
    for code in NO_ROOM:  # some versions say this and still exit with 0
        if os.strerror(code) in said:
            raise OSError(code, os.strerror(code), str(path))
    if process.returncode:
        cause = said.partition("\n")[0].rstrip(".") or f"exit code {process.returncode}"
        raise OSError(errno.EIO, f"ffmpeg could not write it: {cause}", str(path))
