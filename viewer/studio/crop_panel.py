"""A box that hides the rest of the scene, and saves what is left."""

import weakref
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import torch
from torch import Tensor

from ...codec.formats import write_scene
from ...splat.rendering.framing import home_of_crop
from ...splat.rendering.renderer import Renderer
from .page import Page
from .saving import save
from .source import Source

BOX_COLOR = 255, 220, 80
HANDLE_PIXELS = 90
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([pair for pair in combinations(_CORNERS, 2) if (pair[0] != pair[1]).sum() == 1])


class CropPanel:
    """A Gaussian belongs to the box if its centre does."""

    def __init__(self, page: Page, source: Source) -> None:
        self._page, self._source = page, source
        self._kept: tuple[weakref.ref[Renderer], Tensor, int] | None = None
        gui, radius = page.gui, source.framing.radius
        step = 10.0 ** (np.floor(np.log10(radius)) - 2)
        with gui.add_folder("Crop", expand_by_default=False, visible=source.renderer.local):
            self._on = gui.add_checkbox("Crop box", False)
            self._centre = gui.add_vector3("Centre", source.framing.centre, step=step)
            self._size = gui.add_vector3("Size", np.full(3, radius), min=(0, 0, 0), step=step)
            self._outside = gui.add_checkbox("Keep outside", False)
            self._save_button = gui.add_button("Save as a new file", disabled=True)
        self._handle = page.scene.add_transform_controls(
            "/crop", HANDLE_PIXELS, fixed=True, depth_test=False, visible=False
        )
        self._box = page.scene.add_line_segments(
            "/crop/box", self._edges(), BOX_COLOR, thickness=1.5, thickness_units="screen"
        )
        for control in self._on, self._size, self._outside:
            page.on_change(control, self._reshape)
        page.on_change(self._centre, self._move_handle)
        page.on_change(self._handle, self._follow_handle)
        page.on_press(self._save_button, self._save)

    def describe_count(self) -> str:
        total = f"{len(self._source.renderer.scene):,}"
        return f"{self._selection()[1]:,} of {total}" if self._on.value else total

    def kept(self) -> Tensor | None:
        """Returns a mask [N] of the Gaussians to draw, or None for all."""
        return self._selection()[0] if self._on.value and self._source.renderer.local else None

    def _selection(self) -> tuple[Tensor, int]:
        """Returns whether each Gaussian is kept, and how many are."""
        renderer = self._source.renderer
        if self._kept is None or self._kept[0]() is not renderer:
            means = renderer.scene.means
            to_box = self._page.world.scene_pose(self._handle.wxyz, self._handle.position)
            rotation, shift = means.new_tensor(to_box[:3, :3]), means.new_tensor(to_box[:3, 3])
            reach = torch.addmm(shift, means, rotation.T).abs_()
            inside = (reach <= means.new_tensor(self._size.value) / 2).all(1)
            kept = ~inside if self._outside.value else inside
            self._kept = weakref.ref(renderer), kept, int(kept.sum())
        return self._kept[1:]

    def _edges(self) -> np.ndarray:
        return (_EDGES * self._size.value * self._page.world.scale).astype(np.float32)

    def _reshape(self) -> None:
        self._kept = None
        self._handle.visible = self._on.value
        self._save_button.disabled = not self._on.value
        self._box.points = self._edges()

    def _move_handle(self) -> None:
        self._kept = None
        self._handle.position = self._page.world.points(self._centre.value)

    def _follow_handle(self) -> None:
        self._kept = None
        self._centre.value = self._page.world.scene_point(self._handle.position)

    def _save(self) -> None:
        kept, count = self._selection()
        if not count:
            self._page.notify("Nothing to save", "The box keeps no Gaussians.", failure=True)
            return
        whole, framing = self._source.renderer.scene, self._page.framing
        cropped, (x, y, z) = whole.unpacked().select(kept), framing.up.tolist()
        cropped = replace(cropped, up=(x, y, z), home=home_of_crop(cropped, whole, framing))
        save(self._page, self._source.file, "crop.ply", lambda path: write_scene(path, cropped))
