"""The scene model, cameras, captures and the trainer."""
