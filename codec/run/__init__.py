"""The folder of a training run: checkpoints, resuming, scores, the verdict and the report."""
