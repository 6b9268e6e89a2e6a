"""`scipy.sparse`."""

from jitgrad.libraries.scipy.sparse import construction, functions, iterative, solvers, spectra

__all__ = ["construction", "functions", "iterative", "solvers", "spectra"]
