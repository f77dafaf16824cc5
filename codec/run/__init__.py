"""A training run in a folder of its own, as `train-scene` and `train-video` make it.

`scene_run` and `video_run` drive a trainer by the `options`, with `saving` of checkpoints into the
`folder`. At the end, `results` scores the scene, and writes its `verdict` and its `report`. `check`
predicts a run without starting it.
"""
