"""`scipy.ndimage`, on images of real floats."""

from jitgrad.capture.scipy.ndimage import filters, ranks, resampling

__all__ = ["filters", "ranks", "resampling"]
