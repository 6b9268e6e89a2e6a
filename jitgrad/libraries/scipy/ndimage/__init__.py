"""`scipy.ndimage`, on images of real floats."""

from jitgrad.libraries.scipy.ndimage import filters, fourier, ranks, resampling

__all__ = ["filters", "fourier", "ranks", "resampling"]
