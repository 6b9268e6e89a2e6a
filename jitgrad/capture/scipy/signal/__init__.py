"""`scipy.signal`."""

from jitgrad.capture.scipy.signal import filters, responses, systems

__all__ = ["filters", "responses", "systems"]
