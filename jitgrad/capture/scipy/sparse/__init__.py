"""`scipy.sparse`."""

from jitgrad.capture.scipy.sparse import construction, solvers

__all__ = ["construction", "solvers"]
