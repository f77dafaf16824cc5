"""Reading captures.

`layout` finds the poses, `colmap` or `transforms` reads them into a `Reconstruction`, `views`
turns each photo into a pinhole `View`, and `load` puts the steps together.
"""
