"""`scipy.stats`."""

from jitgrad.libraries.scipy.stats import (
    association,
    frozen,
    kernels,
    moments,
    multivariate,
    significance,
    summaries,
)

__all__ = ["association", "frozen", "kernels", "moments", "multivariate", "significance", "summaries"]
