"""`scipy.special`."""

from jitgrad.capture.scipy.special import exponentials, functions, polynomials

__all__ = ["exponentials", "functions", "polynomials"]
