"""`scipy.ndimage`, on images of real floats."""

from jitgrad.capture.scipy.ndimage import filters, fourier, ranks, regions, resampling

__all__ = ["filters", "fourier", "ranks", "regions", "resampling"]
