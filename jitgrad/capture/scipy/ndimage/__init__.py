"""`scipy.ndimage`, on images of real floats."""

from jitgrad.capture.scipy.ndimage import filters, resampling

__all__ = ["filters", "resampling"]
