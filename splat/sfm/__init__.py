"""Solving poses for photos or a video that come without any.

`unposed` finds the input, `selection` picks frames, `shots` prepares them, `process` runs `solver`
on them in a process of its own, `judgement` weighs the model, and `solve` puts the steps together
and keeps the result.
"""
