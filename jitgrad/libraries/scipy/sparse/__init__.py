"""`scipy.sparse`."""

from jitgrad.libraries.scipy.sparse import construction, direct, eigenvalues, functions, iterative

__all__ = ["construction", "direct", "eigenvalues", "functions", "iterative"]
