"""`scipy.interpolate`: linear and cubic interpolants, differentiable in knots, values and query points."""

from jitgrad.libraries.scipy.interpolate import fitpack, grids, interp1d, scattered, splines, surfaces

__all__ = ["fitpack", "grids", "interp1d", "scattered", "splines", "surfaces"]
