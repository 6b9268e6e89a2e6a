"""`scipy.signal`."""

from jitgrad.capture.scipy.signal import filters, responses, spectra, systems

__all__ = ["filters", "responses", "spectra", "systems"]
