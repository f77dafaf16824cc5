"""Learning each photo's exposure and pose."""
