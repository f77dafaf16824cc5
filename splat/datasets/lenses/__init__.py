"""Camera models, their distortion, and the pinhole cameras that replace them in training."""
