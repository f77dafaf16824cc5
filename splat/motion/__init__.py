"""Training a scene for each frame of footage. docs/video-training.md describes the method."""
