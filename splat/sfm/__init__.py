"""Structure from motion: solving camera poses for photos or a video that come without any.

`solve` runs the steps and stores the result. `inputs` finds the files, `keyframes` picks among
them, `images` makes working copies, `process` runs `solver` on those in a process of its own, and
`diagnostics` checks the model by its `parallax` and `uncertainty`.
"""
