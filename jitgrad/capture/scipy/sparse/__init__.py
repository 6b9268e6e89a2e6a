"""`scipy.sparse`."""

from jitgrad.capture.scipy.sparse import construction, functions, solvers

__all__ = ["construction", "functions", "solvers"]
