"""`scipy.interpolate`: linear and cubic interpolants, differentiable in knots, values and query points."""

from jitgrad.capture.scipy.interpolate import grids, splines, tables

__all__ = ["grids", "splines", "tables"]
