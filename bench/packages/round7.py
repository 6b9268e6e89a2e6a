"""Two cases for each of 20 more packages. Most go through a whole model, and not one formula."""

import datetime

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
SITES = RNG.uniform(0, 1, (12, 2))


def dcor_correlation():
    import dcor

    return lambda p: dcor.distance_correlation(SITES * p, np.sin(3 * SITES) + LINE[:, None]), [1, 2]


def dcor_energy():
    import dcor

    return lambda p: dcor.energy_distance(p[0] * SITES + p[1], NOISE.reshape(30, 2)), [1.5, -0.3]


def copulas_frank():
    from copulas.bivariate import Frank

    def f(p):
        copula = Frank()
        copula.theta, copula.tau = p[0], 0.3
        return np.sum(copula.log_probability_density(SITES ** p[1]))

    return f, [3, 1.2]


def copulas_margin():
    from copulas.univariate import GaussianUnivariate

    def f(p):
        margin = GaussianUnivariate()
        margin.fit(p[0] * np.exp(p[1] * NOISE))
        return np.sum(margin.cumulative_distribution(3 * LINE))

    return f, [1.2, 0.4]


def skgstat_matern():
    from skgstat import models

    return lambda p: np.sum(models.matern(LINE, *p)), [0.6, 1.3, 1.7]


def skgstat_cressie():
    from skgstat import estimators

    return lambda p: estimators.cressie(abs(np.diff(np.tanh(p[0] * NOISE + p[1])))), [0.8, 0.2]


def speclite_magnitude():
    from speclite import filters

    band, wavelengths = filters.load_filter("sdss2010-r"), np.linspace(5000, 7500, 60)
    return lambda p: band.get_ab_magnitude(1e-17 * p[0] * (wavelengths / 6000) ** p[1], wavelengths), [
        2,
        -1.5,
    ]


def speclite_redshift():
    from speclite.redshift import redshift

    def f(p):
        rules = [
            {"name": "wavelength", "exponent": 1, "array_in": 4000 + 1000 * LINE},
            {"name": "flux", "exponent": -1, "array_in": p[1] + LINE},
        ]
        shifted = redshift(z_in=0, z_out=p[0], rules=rules)
        return np.sum(shifted["flux"] * np.log(shifted["wavelength"]))

    return f, [0.4, 2]


def pywake_farm():
    from py_wake import NOJ
    from py_wake.examples.data.hornsrev1 import V80, Hornsrev1Site

    model = NOJ(Hornsrev1Site(), V80())
    return lambda p: model.aep([0, p[0], 900], [0, p[1], 30], wd=[265, 270, 275], ws=[8.3, 9.6]), [420, 55]


def pywake_power():
    from py_wake.examples.data.hornsrev1 import V80

    turbine = V80()
    return lambda p: 1e-6 * np.sum(turbine.power(p[0] * np.exp(p[1] * NOISE))), [8, 0.3]


def oemof_heat_pump():
    from oemof.thermal.compression_heatpumps_and_chillers import calc_cops

    return lambda p: sum(calc_cops("heat_pump", [p[0]], list(12 * LINE), p[1], factor_icing=0.8)), [45, 0.4]


def oemof_storage():
    from oemof.thermal import stratified_thermal_storage as storage

    def f(p):
        transmittance = storage.calculate_storage_u_value(p[0], 0.04, 7.0, 4.0)
        return sum(storage.calculate_losses(transmittance, p[1], 95, 60, 10))

    return f, [100, 3]


def _heat_pump():
    from hplib import hplib

    return hplib.HeatPump(hplib.get_parameters("Generic", group_id=1, t_in=-7, t_out=52, p_th=10000))


def hplib_efficiency():
    pump = _heat_pump()
    return lambda p: pump.simulate(p[0], p[1], p[0])["COP"], [4, 35]


def hplib_season():
    pump = _heat_pump()

    def f(p):
        outside = p[0] + 5 * NOISE
        return np.sum(pump.simulate(outside, p[1] - 0.6 * outside, outside)["P_el"])

    return f, [4, 38]


def pyco2sys_acidity():
    import PyCO2SYS

    def f(p):
        return PyCO2SYS.sys(par1=p[0], par2=p[1], par1_type=1, par2_type=2, temperature=p[2])["pH"]

    return f, [2300, 2050, 15]


def pyco2sys_constants():
    import PyCO2SYS

    return lambda p: -np.log10(PyCO2SYS.sys(temperature=p[0], salinity=p[1])["k_carbonic_2"]), [15, 34]


def _adsorption(name, names, values):
    from pygaps.modelling import get_isotherm_model

    return get_isotherm_model(name, parameters=dict(zip(names, values, strict=True)))


def pygaps_loading():
    return lambda p: np.sum(_adsorption("Toth", ["n_m", "K", "t"], p).loading(LINE)), [5, 3, 0.7]


def pygaps_area():
    from pygaps.characterisation.area_bet import area_BET_raw

    pressure = 0.3 * LINE

    def f(p):
        loading = 1e-3 * p[0] * p[1] * pressure / (1 - pressure) / (1 + (p[1] - 1) * pressure)
        return area_BET_raw(pressure, loading * (1 + 0.01 * NOISE[:12]), 0.162, (0.04, 0.29))[0]

    return f, [2, 80]


def pyesg_rates():
    import pyesg

    def f(p):
        paths = pyesg.OrnsteinUhlenbeckProcess(*p).scenarios(0.03, 0.25, 8, 12, random_state=1)
        return np.mean(np.exp(-0.25 * paths.sum(1)))

    return f, [0.05, 0.015, 0.15]


def pyesg_moments():
    import pyesg

    def f(p):
        rates, process = 0.04 + 0.005 * NOISE, pyesg.CoxIngersollRossProcess(*p)
        errors = (rates[1:] - process.expectation(rates[:-1], 0.25)) / process.standard_deviation(
            rates[:-1], 0.25
        )
        return errors @ errors

    return f, [0.05, 0.06, 0.8]


def _arm(lengths):
    from ikpy.chain import Chain
    from ikpy.link import OriginLink, URDFLink

    links = [
        URDFLink(f"link {k}", [length, 0, 0.1], [0, 0.2, 0], [0, 0, 1], use_symbolic_matrix=k % 2 == 0)
        for k, length in enumerate(lengths)
    ]
    return Chain([OriginLink(), *links], [False, *[True] * len(links)])


def ikpy_reach():
    arm = _arm([0.5, 0.4, 0.3])
    return lambda p: np.linalg.norm(arm.forward_kinematics([0, *p])[:3, 3]), [0.3, -0.8, 0.5]


def ikpy_frames():
    from ikpy.utils import geometry

    def f(p):
        turn = geometry.cartesian_to_homogeneous(geometry.rpy_matrix(*p))
        return np.sum(turn @ geometry.homogeneous_translation_matrix(*p))

    return f, [0.3, -0.8, 0.5]


def raytracing_relay():
    from raytracing import ImagingPath, Lens, Ray, Space

    def f(p):
        path = ImagingPath([Space(p[0]), Lens(p[1]), Space(120), Lens(p[2]), Space(60)])
        return path.traceThrough(Ray(y=1, theta=0.02)).y + path.effectiveFocalLengths()[0]

    return f, [45, 50, 80]


def raytracing_cavity():
    from raytracing import CurvedMirror, LaserCavity, Space

    def f(p):
        cavity = LaserCavity([Space(p[0]), CurvedMirror(R=-p[1]), Space(p[0])])
        return cavity.laserModes()[0].w

    return f, [100, 300]


def pymoosh_mirror():
    import PyMoosh

    def f(p):
        stack = PyMoosh.Structure([1.0, 2.25, 4.0], [0, 1, 2, 1, 0], [0, *p, 0], verbose=False)
        return PyMoosh.coefficient(stack, 600.0, 0.3, 1)[2]

    return f, [100, 70, 120]


def pymoosh_absorption():
    import PyMoosh

    stack = PyMoosh.Structure([1.0, 2.25, -8 + 1.2j], [1, 2, 0], [0, 45, 0], verbose=False)
    return lambda p: np.sum(PyMoosh.absorption(stack, p[0], p[1], 1)[0]).real, [630, 0.7]


def choclo_prism():
    from choclo.prism import gravity_u

    return lambda p: 1e5 * gravity_u(3.0, 4.0, 10.0, -50.0, p[0], -40.0, 40.0, -p[1], -10.0, 2670.0), [60, 90]


def choclo_dipole():
    from choclo.dipole import magnetic_field

    def f(p):
        return 1e9 * sum(magnetic_field(x, y, 1.0, p[0], p[1], -2.0, 1.0, p[2], -3.0)[2] for x, y in SITES)

    return f, [0.3, 0.5, 2]


def ppigrf_field():
    import ppigrf

    return lambda p: np.sum(ppigrf.igrf(*p, datetime.datetime(2021, 3, 28))[2]), [5.3, 60.4, 100]


def ppigrf_legendre():
    from ppigrf.ppigrf import geod2geoc

    return lambda p: np.sum(geod2geoc(p[0] * LINE, p[1], 1.0, 2.0)), [70, 400]


def verde_spline():
    import verde

    def f(p):
        spline = verde.Spline(damping=p[0]).fit(tuple(SITES.T), np.sin(p[1] * NOISE[:12]))
        return np.sum(spline.predict((LINE, LINE[::-1])))

    return f, [0.01, 0.7]


def verde_trend():
    import verde

    def f(p):
        trend = verde.Trend(2).fit(tuple(SITES.T), np.exp(SITES @ p))
        return np.sum(trend.predict((LINE, LINE[::-1])))

    return f, [0.5, -0.7]


def coloraide_difference():
    from coloraide import Color

    return lambda p: Color("srgb", p).delta_e("teal", method="2000"), [0.7, 0.3, 0.2]


def coloraide_mixture():
    from coloraide import Color

    def f(p):
        return Color("oklch", p[:3]).mix("gold", p[3], space="oklab").contrast("white")

    return f, [0.5, 0.1, 250, 0.3]


def _prices(p):
    import pandas as pd

    return pd.Series(100 * np.exp(np.cumsum(p[0] * NOISE + p[1])))


def ta_strength():
    from ta.momentum import RSIIndicator

    return lambda p: RSIIndicator(_prices(p), 14).rsi().iloc[-1], [0.02, 0.003]


def ta_range():
    from ta.volatility import AverageTrueRange

    def f(p):
        close = _prices(p)
        return AverageTrueRange(1.01 * close, 0.985 * close, close, 14).average_true_range().iloc[-1]

    return f, [0.02, 0.003]


def financepy_option():
    from financepy.market.curves.discount_curve_flat import DiscountCurveFlat
    from financepy.models.black_scholes import BlackScholes
    from financepy.products.equity.equity_vanilla_option import EquityVanillaOption
    from financepy.utils import Date, OptionTypes

    today = Date(1, 1, 2020)
    option = EquityVanillaOption(Date(1, 7, 2020), 100.0, OptionTypes.EUROPEAN_CALL)

    def f(p):
        curves = DiscountCurveFlat(today, p[1]), DiscountCurveFlat(today, 0.01)
        return option.value(today, p[0], *curves, BlackScholes(p[2]))

    return f, [104, 0.03, 0.25]


def financepy_bond():
    from financepy.products.bonds.bond import Bond
    from financepy.utils import Date, DayCountTypes, FrequencyTypes

    def f(p):
        terms = FrequencyTypes.SEMI_ANNUAL, DayCountTypes.ACT_ACT_ICMA
        bond = Bond(Date(15, 5, 2018), Date(15, 5, 2027), p[0], *terms)
        return bond.clean_price_from_ytm(Date(21, 7, 2020), p[1])

    return f, [0.04, 0.025]


def _record(p):
    import pandas as pd

    return pd.Series(p[0] * np.exp(p[1] * NOISE), pd.date_range("2000-01-01", periods=60, freq="60D"))


def pyextremes_peaks():
    from pyextremes import get_extremes

    return lambda p: get_extremes(_record(p), "POT", threshold=3.0, r="24h").mean(), [2, 0.5]


def pyextremes_blocks():
    from pyextremes import get_extremes

    return lambda p: get_extremes(_record(p), "BM", block_size="365.2425D").std(), [2, 0.5]
