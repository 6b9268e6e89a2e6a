"""`scipy.spatial`."""

from jitgrad.libraries.scipy.spatial import distances, hulls, neighbours, rotations

__all__ = ["distances", "hulls", "neighbours", "rotations"]
