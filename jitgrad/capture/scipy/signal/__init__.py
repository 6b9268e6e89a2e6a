"""`scipy.signal`."""

from jitgrad.capture.scipy.signal import design, filters, peaks, responses, spectra, systems

__all__ = ["design", "filters", "peaks", "responses", "spectra", "systems"]
