"""Densification: adding and removing Gaussians as a run goes."""
