"""`scipy.stats`."""

from jitgrad.capture.scipy.stats import continuous, discrete, frozen, moments, multivariate, summaries

__all__ = ["continuous", "discrete", "frozen", "moments", "multivariate", "summaries"]
