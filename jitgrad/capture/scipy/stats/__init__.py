"""`scipy.stats`."""

from jitgrad.capture.scipy.stats import association, frozen, moments, multivariate, summaries

__all__ = ["association", "frozen", "moments", "multivariate", "summaries"]
