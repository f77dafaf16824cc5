"""Triangle meshes of scenes: making them, drawing them, and judging them."""
