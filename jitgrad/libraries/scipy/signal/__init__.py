"""`scipy.signal`."""

from jitgrad.libraries.scipy.signal import (
    design,
    filters,
    frequency_response,
    peaks,
    simulation,
    spectra,
    windows,
)

__all__ = ["design", "filters", "frequency_response", "peaks", "simulation", "spectra", "windows"]
