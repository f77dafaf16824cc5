"""Training a still scene. trainer.py has the loop, and docs/training.md describes the method."""
