"""`scipy.stats`."""

from jitgrad.libraries.scipy.stats import (
    frozen,
    kernels,
    moments,
    multivariate,
    summaries,
)

__all__ = ["frozen", "kernels", "moments", "multivariate", "summaries"]
