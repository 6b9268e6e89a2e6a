"""`scipy.sparse`."""

from jitgrad.libraries.scipy.sparse import construction, direct, eigenvalues, functions, graphs, iterative

__all__ = ["construction", "direct", "eigenvalues", "functions", "graphs", "iterative"]
