"""`scipy.special`."""

from jitgrad.capture.scipy.special import exponentials, functions, polynomials, waves

__all__ = ["exponentials", "functions", "polynomials", "waves"]
