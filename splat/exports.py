"""Importing a package's public names on first use, so that `--help` does not wait for torch, nor
reading a file for the trainers."""

import ast
import inspect
import sys
from importlib import import_module
from typing import Any


def export_lazily(package: str) -> None:
    """Gives the package the names that its `__init__.py` imports as `X as X` for type checkers.

    Reading that list, as Scientific Python's SPEC 1 reads a stub, keeps each name in one place.
    """
    module = sys.modules[package]
    homes = {
        alias.asname: f".{node.module}"
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], package), name)

    names = sorted(homes)
    vars(module).update(__all__=names, __getattr__=find, __dir__=lambda: [*vars(module), *names])
