"""`scipy.optimize`'s root finders, and its minimiser of one variable."""

from scipy import optimize

from jitgrad.capture.solvers import optimize_scalars, optimize_systems
from jitgrad.capture.solvers.outcomes import register

register(optimize, optimize_scalars, "brentq", "bisect", "newton", "root_scalar", "minimize_scalar")
register(optimize, optimize_systems, "fsolve", "root", "fixed_point")
