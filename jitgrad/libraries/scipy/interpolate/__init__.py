"""`scipy.interpolate`: linear and cubic interpolants, differentiable in knots, values and query points."""

from jitgrad.libraries.scipy.interpolate import fitpack, grids, scattered, splines, surfaces, tables

__all__ = ["fitpack", "grids", "scattered", "splines", "surfaces", "tables"]
