"""`train-video`: its flags."""


def train_video() -> None:
    """Train a scene for each frame of multi-camera footage."""
    raise NotImplementedError
