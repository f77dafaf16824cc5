"""Training a scene for each frame of footage. docs/video.md describes the method."""
