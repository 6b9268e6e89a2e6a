"""`scipy.stats`."""

from jitgrad.capture.scipy.stats import frozen, moments, multivariate, summaries

__all__ = ["frozen", "moments", "multivariate", "summaries"]
