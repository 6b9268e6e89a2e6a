"""`scipy.signal`."""

from jitgrad.libraries.scipy.signal import design, filters, peaks, responses, simulation, spectra, windows

__all__ = ["design", "filters", "peaks", "responses", "simulation", "spectra", "windows"]
