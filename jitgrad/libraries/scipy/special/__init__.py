"""`scipy.special`."""

from jitgrad.libraries.scipy.special import exponentials, functions, polynomials, waves

__all__ = ["exponentials", "functions", "polynomials", "waves"]
