"""`tilesplat bench`: every published figure."""
