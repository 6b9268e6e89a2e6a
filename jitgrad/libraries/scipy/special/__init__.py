"""`scipy.special`."""

from jitgrad.libraries.scipy.special import exponentials, functions, hypergeometric, polynomials, waves

__all__ = ["exponentials", "functions", "hypergeometric", "polynomials", "waves"]
