"""What is lost on the way from splats to a file. Each tier is a renderer that can be scored."""

from typing import Any

import numpy as np
import torch

from ..camera import Camera
from ..picture import Picture
from ..rendering.renderer import Renderer
from .coloring import Shader
from .drawing import MeshRenderer


class MeshInPlace(Renderer):
    """Draws a mesh in place of a scene, over that scene's background."""

    def __init__(self, splats: Renderer, mesh: MeshRenderer, shader: Shader | None = None) -> None:
        self.scene, self.backend = splats.scene, splats.backend
        self._mesh, self._shader = mesh, shader

    def draw(self, camera: Camera, **_: Any) -> Picture:
        fragments = self._mesh.fragments(camera)
        colors, clear = self._mesh.colors(fragments), fragments.faces < 0
        if self._shader:
            colors += self._shader.added(fragments, camera)
        colors[clear] = self.scene.background
        return Picture(torch.from_numpy(colors), torch.from_numpy(clear.astype(np.float32)), None)
