"""`scipy.stats`."""

from jitgrad.capture.scipy.stats import continuous, discrete, frozen, multivariate, summaries

__all__ = ["continuous", "discrete", "frozen", "multivariate", "summaries"]
