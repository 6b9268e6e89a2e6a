"""`scipy.signal`."""

from scipy import signal

from jitgrad.libraries.scipy.signal import conversions, design, feedback, filters, peaks
from jitgrad.tracer import from_source

__all__ = ["conversions", "design", "feedback", "filters", "peaks"]

from_source(signal, "correlate filtfilt sosfiltfilt hilbert welch periodogram")
from_source(signal, "butter bessel cheby1 cheby2 ellip iirnotch iirpeak firwin get_window")
from_source(signal, "freqz sosfreqz freqz_sos freqz_zpk freqs freqs_zpk zpk2tf zpk2ss ss2zpk cont2discrete")
from_source(signal, "lti dlti TransferFunction ZerosPolesGain StateSpace")
from_source(signal, "lsim step impulse freqresp bode dlsim dstep dimpulse dfreqresp dbode")
from_source(signal.lti, "output step impulse freqresp bode")
from_source(signal.dlti, "output step impulse freqresp bode")
from_source(
    signal.windows, "gaussian general_gaussian exponential kaiser tukey general_cosine general_hamming taylor"
)
