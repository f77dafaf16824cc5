"""Files and memory: atomic writes, memory limits, and PLY tables."""
