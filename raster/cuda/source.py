"""A kernel file and its compile-time choices, as one self-contained text."""

import re
from pathlib import Path
from typing import NamedTuple

_INCLUDE = re.compile(r'#include "(.+)"')


class Source(NamedTuple):
    path: Path
    defines: tuple[tuple[str, int], ...] = ()

    def text(self) -> str:
        """Returns the source with the project's headers pasted in, so that the text alone
        identifies a build."""
        lines = [f"#define {name} {value}" for name, value in self.defines]
        _paste(self.path, lines, set())
        return "\n".join(lines) + "\n"


def source(path: Path, **defines: int) -> Source:
    return Source(
        path, tuple((f"TS_{name.upper()}", int(value)) for name, value in defines.items())
    )


def _paste(path: Path, lines: list[str], pasted: set[Path]) -> None:
    path = path.resolve()
    if path in pasted:
        return
    pasted.add(path)
    lines.append(f'#line 1 "{path.name}"')
    for number, line in enumerate(path.read_text("utf-8").splitlines(), start=1):
        if included := _INCLUDE.match(line):
            _paste(path.parent / included[1], lines, pasted)
            lines.append(f'#line {number + 1} "{path.name}"')
        else:
            lines.append("" if line == "#pragma once" else line)
