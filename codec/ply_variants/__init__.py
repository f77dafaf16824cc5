"""The ways in which other tools' splat PLY files differ from the original layout."""
