"""What a visitor is told of a scene besides its Gaussians: how to show it, and nothing more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ...codec.tsplat.metadata import encode_metadata, stored_framing
from ...splat.camera import Camera
from ...splat.gaussians import DETAILS, Gaussians, Vector
from ...splat.rendering.framing import Framing, frame_scene, shows_scene
from ...splat.scene import Scene
from ..console.progress import say
from .location import Location


@dataclass(frozen=True)
class Presentation:
    """Named after the flags."""

    up: Vector | None
    keep_coordinates: bool

    def framing(self, scene: Scene, cameras: Sequence[Camera], notes: bytes | None) -> Framing:
        """`notes` are those of a file that is coded already, if they are to count."""
        stored = stored_framing(notes) if notes and self.up is None else None
        if stored and shows_scene(stored.home, scene):
            return stored
        return frame_scene(scene, cameras, self.up)

    def location(self, scene: Scene, framing: Framing) -> Location | None:
        """What is to be left out, if anything."""
        if self.keep_coordinates or not (location := Location.of(scene, framing)).is_known:
            return None
        say("note: the survey's coordinates are left out. --keep-coordinates shares them.")
        return location

    def notes(self, scene: Scene, framing: Framing, location: Location | None) -> bytes:
        """Always written anew, so that nothing else that a file's notes hold is passed on."""
        bare = _empty_like(scene)
        if self.up is not None:
            bare = replace(bare, up=self.up, home=framing.home)
        if location:
            bare, framing = location.removed_from(bare), location.framing(framing)
        return encode_metadata(bare, framing)


def _empty_like(scene: Scene) -> Gaussians:
    shapes = (0, 3), (0, 4), (0, 3), (0,), (0, 1, 3)
    tensors = (torch.zeros(shape, dtype=torch.float32, device="cpu") for shape in shapes)
    return Gaussians(*tensors, **{name: getattr(scene, name) for name in DETAILS})
