"""Two cases for each of 20 more packages. Most go through a whole model, and not one formula."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
SITES = RNG.uniform(0, 1, (12, 2))
PICTURE = RNG.uniform(0.2, 0.8, (15, 15))


def lmoments3_ratios():
    from lmoments3 import lmom_ratios

    return lambda p: lmom_ratios(np.exp(p[0] * NOISE) + p[1] * NOISE**3, nmom=4)[2], [0.5, 0.2]


def lmoments3_flood():
    from lmoments3 import distr

    def f(p):
        return distr.gev.ppf(0.99, **distr.gev.lmom_fit(p[0] * np.exp(p[1] * NOISE)))

    return f, [100, 0.4]


def pykrige_prediction():
    from pykrige import OrdinaryKriging

    def f(p):
        model = OrdinaryKriging(*SITES.T, NOISE[:12], "spherical", variogram_parameters=list(p))
        mean, variance = model.execute("points", LINE, LINE[::-1])
        return np.sum(mean**2 + variance)

    return f, [1.2, 0.6, 0.1]


def pykrige_sphere():
    from pykrige.core import great_circle_distance

    return lambda p: np.sum(great_circle_distance(p[0], p[1], *(60 * SITES.T))), [11, 48]


def quantecon_regulator():
    from quantecon import LQ

    def f(p):
        problem = LQ(p[0], np.eye(2), [[1.0, 0.1], [0.0, p[1]]], [[0.0], [0.1]], beta=0.95)
        return np.trace(problem.stationary_values()[0])

    return f, [0.5, 0.9]


def quantecon_spectrum():
    from quantecon import ARMA

    return lambda p: np.sum(ARMA(p[:2], p[2], 1.0).spectral_density(res=32)[1].real), [0.5, -0.2, 0.4]


def lenstronomy_deflection():
    from lenstronomy.LensModel.lens_model import LensModel

    model = LensModel(["SIE", "SHEAR"])

    def f(p):
        lenses = [{"theta_E": p[0], "e1": p[1], "e2": p[2]}, {"gamma1": p[3], "gamma2": 0.01}]
        x, y = model.ray_shooting(*SITES.T, lenses)
        return np.var(x) + np.var(y)

    return f, [1.1, 0.1, -0.05, 0.03]


def lenstronomy_light():
    from lenstronomy.LightModel.light_model import LightModel

    model = LightModel(["SERSIC_ELLIPSE"])

    def f(p):
        galaxy = {"amp": 1.0, "R_sersic": p[0], "n_sersic": p[1], "e1": p[2], "e2": 0.1}
        return np.sum(model.surface_brightness(*SITES.T, [galaxy]))

    return f, [0.6, 2.5, 0.15]


def spectres_line():
    from spectres import spectres

    fine, coarse = np.linspace(4000, 5000, 60), np.linspace(4200, 4800, 12)
    return lambda p: LINE @ spectres(coarse, fine, np.exp(-(((fine - p[0]) / p[1]) ** 2))), [4500, 120]


def spectres_redshift():
    from spectres import spectres

    fine, coarse = np.linspace(4000, 5000, 60), np.linspace(4400, 4800, 12)
    return lambda p: LINE @ spectres(coarse, fine * (1 + p[0]), p[1] + NOISE) ** 2, [0.03, 2]


def fatpack_damage():
    import fatpack

    def f(p):
        curve = fatpack.TriLinearEnduranceCurve(p[0])
        return 1e6 * curve.find_miner_sum(p[1] * (1 + abs(NOISE)))

    return f, [90, 45]


def fatpack_mean_stress():
    from fatpack import find_goodman_equivalent_stress

    return lambda p: np.sum(find_goodman_equivalent_stress(p[0] * LINE, 40 * NOISE[:12], p[1])), [150, 400]


def pythermalcomfort_vote():
    from pythermalcomfort.models import pmv_ppd_iso

    def f(p):
        room = {"vr": 0.15, "rh": 50, "met": 1.2, "clo": 0.6}
        return pmv_ppd_iso(tdb=p[0], tr=p[1], **room, round_output=False).ppd

    return f, [27, 26]


def pythermalcomfort_adaptive():
    from pythermalcomfort.utilities import operative_tmp, running_mean_outdoor_temperature

    def f(p):
        return operative_tmp(p[0], p[1], p[2]) - 0.31 * running_mean_outdoor_temperature(list(20 * LINE))

    return f, [24, 29, 0.4]


def pmutt_vibrations():
    from pmutt.statmech import StatMech, presets

    def f(p):
        adsorbate = StatMech(potentialenergy=-14.2, vib_wavenumbers=p[:3], spin=0, **presets["harmonic"])
        return adsorbate.get_GoRT(T=p[3])

    return f, [3800, 1600, 250, 500]


def pmutt_real_gas():
    from pmutt.eos import vanDerWaalsEOS

    return lambda p: 1e3 * vanDerWaalsEOS(a=p[0], b=1e-5 * p[1]).get_V(T=500.0, P=p[2]), [0.547, 3.05, 10]


def nmrglue_phase():
    from nmrglue.process import proc_base as steps

    time = np.arange(32)
    signal = np.exp((0.9j - 0.1) * time)

    def f(p):
        spectrum = steps.fft(steps.zf_size(steps.em(signal, lb=p[0]), 64))
        return np.sum(steps.di(steps.ps(spectrum, p0=p[1], p1=p[2])) ** 3)

    return f, [0.02, 20, 10]


def nmrglue_line_shape():
    from nmrglue.analysis.lineshapes1d import sim_voigt_fwhm

    return lambda p: LINE @ sim_voigt_fwhm(np.arange(12.0), *p), [5.3, 2.0, 1.5]


def simple_pid_tuning():
    from simple_pid import PID

    def f(p):
        controller, level, cost = PID(*p, setpoint=1.0, sample_time=None), 0.0, 0.0
        for _ in range(40):
            level += 0.1 * (controller(level, dt=0.1) - level)
            cost += (level - 1) ** 2
        return cost

    return f, [2, 1, 0.1]


def simple_pid_saturation():
    from simple_pid import PID

    def f(p):
        controller, level = PID(*p, setpoint=1.0, sample_time=None, output_limits=(0, 1.5)), 0.0
        for _ in range(20):
            level += 0.1 * (controller(level, dt=0.1) - level)
        return level

    return f, [3, 1, 0.1]


def pydmd_eigenvalues():
    from pydmd import DMD

    def f(p):
        snapshots = np.exp(-p[0] * LINE) * np.cos(p[1] * LINE + 3 * LINE[:8, None]) + 0.01 * PICTURE[:8, :12]
        return np.sum(abs(DMD(svd_rank=2).fit(snapshots).eigs))

    return f, [0.8, 6]


def pydmd_hankel():
    from pydmd.utils import compute_svd, pseudo_hankel_matrix

    def f(p):
        record = np.exp(-p[0] * LINE) * np.cos(p[1] * LINE) + 0.01 * NOISE[:12]
        return np.sum(compute_svd(pseudo_hankel_matrix(record[None], 4), svd_rank=2)[1])

    return f, [0.8, 6]


def hcipy_focus():
    import hcipy

    pupil = hcipy.make_pupil_grid(16)
    aperture, modes = hcipy.make_circular_aperture(1)(pupil), hcipy.make_zernike_basis(3, 1, pupil, 4)
    lens = hcipy.FraunhoferPropagator(pupil, hcipy.make_focal_grid(2, 4))

    def f(p):
        image = lens(hcipy.Wavefront(aperture * np.exp(1j * modes.linear_combination(p)))).intensity
        return float(np.sum(image**2))

    return f, [0.3, -0.2, 0.1]


def hcipy_seeing():
    import hcipy

    def f(p):
        return hcipy.seeing_to_fried_parameter(p[0], 1e-6 * p[1]) + hcipy.fried_parameter_from_Cn_squared(
            1e-13 * p[0], 1e-6 * p[1]
        )

    return f, [0.8, 1.6]


def pyelli_film():
    import elli

    silicon = elli.ConstantRefractiveIndex(3.9 + 0.02j).get_mat()

    def f(p):
        film = elli.Layer(elli.Cauchy(p[0], p[1]).get_mat(), p[2])
        return np.sum(elli.Structure(elli.AIR, [film], silicon).evaluate(400 + 400 * LINE, 70).psi)

    return f, [1.45, 36, 110]


def pyelli_oscillator():
    import elli

    def f(p):
        oscillator = elli.LorentzEnergy().add(A=p[0], E=p[1], gamma=p[2])
        return np.sum(oscillator.get_dielectric(400 + 400 * LINE).imag)

    return f, [4, 2.2, 0.3]


def anaflow_theis():
    from anaflow import theis

    return lambda p: np.sum(theis(600 * LINE, [2.0, 9.0], 1e-4 * p[0], 1e-3 * p[1], rate=-1e-3)), [2, 1.5]


def anaflow_heterogeneous():
    from anaflow import ext_thiem_2d

    return lambda p: np.sum(ext_thiem_2d(20 * LINE, 30.0, 1e-3 * p[0], p[1], p[2], -1e-3)), [1.2, 0.8, 10]


def magpylib_magnet():
    import magpylib

    def f(p):
        magnet = magpylib.magnet.Cuboid(polarization=(0, 0, 1), dimension=p)
        return magnet.getB((0.3, 0.2, 1.4))[2]

    return f, [1, 0.8, 0.5]


def magpylib_coil():
    import magpylib

    def f(p):
        coil = magpylib.current.Circle(current=100.0, diameter=p[0], position=(0, 0, p[1]))
        return 1e4 * np.sum(coil.getB(np.column_stack([0.3 * SITES, LINE]))[:, 2])

    return f, [1.2, -0.3]


def eqsig_response():
    from eqsig import sdof

    def f(p):
        return np.sum(sdof.pseudo_response_spectra(NOISE, 0.02, p[0] * LINE[3:7], p[1])[0])

    return f, [1.1, 0.05]


def eqsig_intensity():
    import eqsig

    def f(p):
        record = eqsig.AccSignal(p[0] * NOISE * np.exp(-p[1] * np.arange(60)), 0.02)
        return eqsig.im.calc_arias_intensity(record)[-1] + eqsig.im.calc_cav(record)[-1]

    return f, [2, 0.04]


def pyabel_inverse():
    from abel.hansenlaw import hansenlaw_transform

    def f(p):
        projection = np.exp(-(((LINE - p[0]) / p[1]) ** 2)) * LINE[:3, None]
        return np.sum(hansenlaw_transform(projection, direction="inverse") ** 2)

    return f, [0.5, 0.2]


def pyabel_onion():
    from abel.dasch import onion_peeling_transform

    def f(p):
        projection = np.exp(-(((LINE - p[0]) / p[1]) ** 2)) * LINE[:3, None]
        return np.sum(onion_peeling_transform(projection, basis_dir=None) ** 2)

    return f, [0.5, 0.2]


def pylops_blur():
    from pylops.signalprocessing import Convolve1D

    return lambda p: np.sum((Convolve1D(60, h=p, offset=1) @ NOISE - np.roll(NOISE, 1)) ** 2), [0.3, 0.5, 0.2]


def pylops_roughness():
    import pylops

    penalty = pylops.Laplacian((15, 15)) @ pylops.Diagonal(PICTURE.ravel())
    return lambda p: np.sum((penalty @ np.tanh(p[0] * PICTURE + p[1]).ravel()) ** 2), [1.5, -0.4]


def _returns():
    import pandas as pd

    return pd.DataFrame(0.02 * NOISE.reshape(20, 3) + 0.003, index=pd.date_range("2020-01-01", periods=20))


def quantstats_sortino():
    from quantstats import stats

    returns = _returns()
    return lambda p: stats.sortino(returns @ p), [0.5, 0.3, 0.2]


def quantstats_drawdown():
    from quantstats import stats

    returns = _returns()
    return lambda p: stats.max_drawdown(returns @ p), [0.5, 0.3, 0.2]


def ffn_calmar():
    import ffn

    returns = _returns()
    return lambda p: ffn.calc_calmar_ratio(100 * (1 + returns @ p).cumprod()), [0.5, 0.3, 0.2]


def ffn_weights():
    import ffn

    returns = _returns()
    return lambda p: ffn.calc_inv_vol_weights(returns * p).iloc[0], [0.5, 0.3, 0.2]
