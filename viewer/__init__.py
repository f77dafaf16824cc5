"""Viewing, publishing and filming scenes and splat videos."""

from typing import TYPE_CHECKING

from ..splat.exports import export_lazily

if TYPE_CHECKING:
    from .film import render_scene as render_scene
    from .player.publishing import publish as publish
    from .serving import Viewer as Viewer
    from .serving import view as view
    from .serving import watch as watch

export_lazily(__name__)
