"""`scipy.interpolate`: linear and cubic interpolants, differentiable in knots, values and query points."""

from jitgrad.capture.scipy.interpolate import fitpack, grids, splines, tables

__all__ = ["fitpack", "grids", "splines", "tables"]
