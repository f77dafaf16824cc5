"""Checks that imports point one way, in Python and in C++. Run by `make lint`."""

import ast
import re
import sys
from pathlib import Path

LAYERS = ["raster", "splat", "codec", "distributed", "viewer", "scripts"]


def python_imports(path, root):
    package = ["tilesplat", *path.parent.relative_to(root).parts]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base += node.module.split(".") if node.module else []
            modules = [[*base, alias.name] for alias in node.names]
        else:
            continue
        yield from (parts[1] for parts in modules if parts[0] == "tilesplat" and len(parts) > 1)


def native_includes(path, root):
    for name in re.findall(r'#include "(.+)"', path.read_text()):
        yield (path.parent / name).resolve().relative_to(root.resolve()).parts[0]


def violations(root):
    readers = dict.fromkeys([".py", ".pyi"], python_imports)
    readers |= dict.fromkeys([".h", ".cpp", ".cu", ".cuh"], native_includes)
    return [
        f"{path.relative_to(root)} imports {used}, which is above {layer}"
        for rank, layer in enumerate(LAYERS)
        for path in sorted((root / layer).rglob("*"))
        if path.suffix in readers
        for used in readers[path.suffix](path, root)
        if used in LAYERS[rank + 1 :]
    ]


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
