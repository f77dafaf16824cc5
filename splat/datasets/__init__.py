"""Reading captures.

`layout` finds the poses, `colmap` or `transforms` reads them into a `Reconstruction`, `plan`
fits each photo to its camera, `photos` decodes it to sRGB, `views` turns it into a pinhole `View`,
and `load` puts the steps together.
"""
