"""`scipy.linalg`.

An `overwrite_*` option only permits SciPy to destroy an operand, and a driver or a workspace size only
chooses how it reaches the same result. So every value of these gives the one traced computation.
"""

from jitgrad.libraries.scipy.linalg import decompositions, fortran, functions, solvers

__all__ = ["decompositions", "fortran", "functions", "solvers"]
