"""Keeping the user's folders out of a report, which gets shared."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ...splat import Capture

Redact = Callable[[str], str]

_START = r"(?<![^\s\"'(\[=,])"  # of a path in a sentence
_PART = r"(?!\s)[^/\\,:;()]*[^\s/\\,:;()][/\\]+"  # a folder, which may have spaces in it
# The folders of an absolute path of any system, and of a photo's name that was made from one.
_FOLDERS = re.compile(
    rf"{_START}(?:(?:[A-Za-z]:|~)?[/\\]+(?=\S)(?:{_PART})*|[^\s/\\,:;()]+/(?:{_PART})+(?=\w))"
)


def redactor(capture: Capture, given: Iterable[str | Path | None]) -> Redact:
    """Cuts the absolute paths in a text down to their last part. `given` are the run's own."""
    known = [Path(path) for path in given if path] + [*{v.path.parent for v in capture.views}]
    spellings = {spell(path) for path in known for spell in (os.path.abspath, os.path.realpath)}
    folders = {f"{up}{os.sep}" for path in spellings for up in Path(path).parents[:-1]}
    # Photos that are listed by absolute paths have those in their names, less the first slash.
    shared = posixpath.commonpath([posixpath.dirname(view.name) for view in capture.views])
    folders |= {f"{shared}/"} if shared else set()
    longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(f"{_START}(?:{longest_first})")
    return lambda text: _FOLDERS.sub("", pattern.sub("", text))
