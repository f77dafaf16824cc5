"""Viewing, publishing and filming scenes and splat videos."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .film import render_scene
    from .player.publishing import publish
    from .serving import Viewer, view, watch

__all__ = ["Viewer", "publish", "render_scene", "view", "watch"]

# Imported on first use, so that a command's --help does not wait for torch, nor a film for viser.
_MODULES = {"render_scene": ".film", "publish": ".player.publishing"}
_MODULES |= dict.fromkeys(["Viewer", "view", "watch"], ".serving")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
