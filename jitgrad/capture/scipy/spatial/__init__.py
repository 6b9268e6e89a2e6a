"""`scipy.spatial`."""

from jitgrad.capture.scipy.spatial import distances, hulls, neighbours, rotations

__all__ = ["distances", "hulls", "neighbours", "rotations"]
