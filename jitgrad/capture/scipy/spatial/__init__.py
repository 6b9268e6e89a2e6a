"""`scipy.spatial`."""

from jitgrad.capture.scipy.spatial import distances, neighbours, rotations

__all__ = ["distances", "neighbours", "rotations"]
