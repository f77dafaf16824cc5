"""`mesh-scene`: its flags."""


def mesh_scene() -> None:
    """Make a triangle mesh of a scene."""
    raise NotImplementedError
