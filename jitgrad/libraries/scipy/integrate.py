"""`scipy.integrate`'s rules for sampled functions, and its solvers."""

from __future__ import annotations

from scipy import integrate

from jitgrad.libraries.scipy.solvers.ode import solve_ivp
from jitgrad.libraries.scipy.solvers.quadrature import quad
from jitgrad.libraries.scipy.solvers.status import register
from jitgrad.tracer import from_source

register(integrate, quad, "quad", "quad_vec", "dblquad", "fixed_quad")
register(integrate, solve_ivp, "solve_ivp", "odeint")


from_source(integrate, "trapezoid cumulative_trapezoid simpson")
