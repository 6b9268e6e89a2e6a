"""Two cases for each of 20 more packages."""

import datetime

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def powerlaw_likelihood():
    from powerlaw import Power_Law

    sizes = 1 / LINE
    return lambda p: np.sum(Power_Law(xmin=1, parameters=[p[0]]).loglikelihoods(sizes)), [2.3]


def powerlaw_lognormal():
    from powerlaw import Lognormal

    sizes = 1 / LINE
    return lambda p: np.sum(Lognormal(xmin=1, parameters=list(p)).ccdf(sizes)), [0.5, 1.2]


def inequality_gini():
    from inequality.gini import Gini

    return lambda p: Gini(np.exp(p[0] * NOISE) + p[1]).g, [0.8, 0.3]


def inequality_theil():
    from inequality.theil import TheilD

    regions = np.arange(60) % 3
    return lambda p: np.sum(TheilD(np.exp(p[0] * NOISE) + p[1], regions).bg), [0.8, 0.3]


def salib_indices():
    from SALib.analyze import fast
    from SALib.sample import fast_sampler

    problem = {"num_vars": 2, "names": ["a", "b"], "bounds": [[0, 1], [0, 1]]}
    a, b = fast_sampler.sample(problem, 70, seed=1).T

    def f(p):
        return fast.analyze(problem, np.exp(p[0] * a) + p[1] * a * b, num_resamples=2, seed=1)["S1"][0]

    return f, [0.8, 2]


def salib_function():
    from SALib.test_functions import Ishigami

    return lambda p: np.var(Ishigami.evaluate(NOISE.reshape(20, 3), *p)), [7, 0.1]


def pyorbital_zenith():
    from pyorbital import astronomy

    return lambda p: astronomy.sun_zenith_angle(datetime.datetime(2021, 6, 1, 9), p[0], p[1]), [4.3, 51.5]


def pyorbital_look():
    from pyorbital.orbital import get_observer_look

    def f(p):
        satellite = p[0] + LINE, p[1] + LINE, 800 + 0 * LINE
        return np.sum(get_observer_look(*satellite, datetime.datetime(2021, 6, 1), 4.3, 51.5, 0.1)[1])

    return f, [8, 47]


def ladybug_index():
    from ladybug_comfort.utci import universal_thermal_climate_index

    return lambda p: universal_thermal_climate_index(*p), [27, 35, 2, 55]


def ladybug_vote():
    from ladybug_comfort.pmv import fanger_pmv

    return lambda p: fanger_pmv(p[0], p[1], 0.15, 50, 1.2, p[2])[1], [27, 26, 0.6]


def pypower_admittance():
    from pypower.api import case9, ext2int, makeYbus

    case = ext2int(case9())

    def f(p):
        branches = case["branch"].copy()
        branches[:, 2:4] *= p
        return np.sum(abs(makeYbus(case["baseMVA"], case["bus"], branches)[0].toarray()))

    return f, [1.1, 0.9]


def pypower_flow():
    from pypower.api import case9, ppoption, runpf

    def f(p):
        case = case9()
        case["bus"] = case["bus"].astype(float)
        case["bus"][:, 2:4] *= p
        return np.sum(runpf(case, ppoption(VERBOSE=0, OUT_ALL=0))[0]["bus"][:, 7])

    return f, [1.1, 0.9]


def chemotools_scatter():
    from chemotools.scatter import StandardNormalVariate

    return lambda p: np.sum(StandardNormalVariate().fit_transform(np.sin(p[0] * PICTURE[:3]))[:, 0]), [2]


def chemotools_derivative():
    from chemotools.derivative import SavitzkyGolay

    return lambda p: np.sum(SavitzkyGolay(5, 2).fit_transform(np.sin(p[0] * PICTURE[:3] + p[1])) ** 2), [2, 1]


def _crystal(p, pattern):
    import grcwa

    slab = grcwa.obj(9, [1.0, 0], [0, 1.0], 0.8, p[0], 0.0, verbose=0)
    slab.Add_LayerUniform(1.0, 1.0)
    slab.Add_LayerUniform(p[1], p[2]) if pattern is None else slab.Add_LayerGrid(p[1], *pattern.shape)
    slab.Add_LayerUniform(1.0, 1.0)
    slab.Init_Setup()
    slab.MakeExcitationPlanewave(1, 0, 0, 0)
    if pattern is not None:
        slab.GridLayer_geteps(1 + p[2] * pattern.ravel())
    return slab.RT_Solve(normalize=1)[0]


def grcwa_film():
    return lambda p: _crystal(p, None), [0.2, 0.3, 4]


def grcwa_grating():
    return lambda p: _crystal(p, PICTURE), [0.2, 0.3, 4]


def apsg_angle():
    from apsg import fol, lin

    return lambda p: fol(p[0], p[1]).angle(lin(20, 40)), [120, 30]


def apsg_stress():
    from apsg import fol, stress

    return lambda p: abs(stress.from_comp(xx=p[0], yy=p[1], zz=1.0, xy=p[2]).shear_stress(fol(150, 60))), [
        8,
        5,
        2,
    ]


def _frame(p):
    from anastruct import SystemElements

    frame = SystemElements(EI=p[0], mesh=5)
    frame.add_element([[0, 0], [0, 4]])
    frame.add_element([[0, 4], [3, 4]])
    frame.add_support_fixed(1)
    frame.point_load(3, Fy=p[1])
    frame.solve()
    return frame


def anastruct_deflection():
    return lambda p: _frame(p).get_node_displacements(3)["uy"], [5000, -10]


def anastruct_moment():
    return lambda p: _frame(p).get_element_results(2)["wmax"] + _frame(p).get_node_results_system(1)["Tz"], [
        5000,
        -10,
    ]


def _prices(p):
    import pandas as pd

    close = 100 + np.cumsum(p[0] * NOISE + p[1])
    return pd.DataFrame({"open": close - 0.2, "high": close + 1, "low": close - 1, "close": close})


def finta_strength():
    from finta import TA

    return lambda p: TA.RSI(_prices(p), 5).mean(), [1.3, 0.2]


def finta_bands():
    from finta import TA

    return lambda p: TA.BBANDS(_prices(p), 10)["BB_UPPER"].iloc[-1], [1.3, 0.2]


def stonesoup_prediction():
    from stonesoup.models.transition.linear import ConstantVelocity
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.types.state import GaussianState

    start = datetime.datetime(2021, 1, 1)
    prior, later = GaussianState([0.0, 1], np.eye(2), start), start + datetime.timedelta(seconds=2)
    return lambda p: np.trace(KalmanPredictor(ConstantVelocity(p[0])).predict(prior, later).covar), [0.3]


def stonesoup_bearing():
    from stonesoup.models.measurement.nonlinear import CartesianToBearingRange
    from stonesoup.types.state import State

    radar = CartesianToBearingRange(ndim_state=2, mapping=(0, 1), noise_covar=np.eye(2))
    return lambda p: float(radar.function(State(p))[1, 0]), [3, 4]


def mcfit_correlation():
    from mcfit import P2xi

    k = np.geomspace(1e-3, 10, 64)
    transform = P2xi(k, lowring=True)
    return lambda p: np.sum(transform(p[0] * k / (1 + (k / p[1]) ** 3))[1][20:40]), [2e6, 0.02]


def mcfit_variance():
    from mcfit import TophatVar

    k = np.geomspace(1e-3, 10, 64)
    return lambda p: TophatVar(k, lowring=True)(p[0] * k / (1 + (k / p[1]) ** 3), extrap=True)[1][30], [
        2e6,
        0.02,
    ]


def radiobeam_temperature():
    from astropy import units as u
    from radio_beam import Beam

    return lambda p: Beam(p[0] * u.arcsec, p[1] * u.arcsec, 30 * u.deg).jtok(1.4 * u.GHz).value, [8, 5]


def radiobeam_convolution():
    from astropy import units as u
    from radio_beam import Beam

    other = Beam(4 * u.arcsec, 3 * u.arcsec, 80 * u.deg)
    return lambda p: Beam(p[0] * u.arcsec, p[1] * u.arcsec, 30 * u.deg).convolve(other).major.value, [8, 5]


def rampy_correction():
    import rampy

    return lambda p: np.sum(rampy.tlcorrection(200 + 900 * LINE, 1 + LINE ** p[0], p[1], 532.0)[1] ** 2), [
        2,
        23,
    ]


def rampy_baseline():
    import rampy

    x, bands = np.linspace(0, 100, 60), np.array([[0, 20], [80, 100]])

    def f(p):
        signal = rampy.pseudovoigt(x, p[0], 50, p[1], 0.3) + 0.02 * x
        return np.sum(rampy.baseline(x, signal, roi=bands, method="poly", polynomial_order=1)[0] ** 2)

    return f, [3, 8]


def iadpython_slab():
    import iadpython

    return lambda p: iadpython.Sample(a=p[0], b=p[1], g=0.0, n=1.4).rt()[0], [0.9, 1.5]


def iadpython_fresnel():
    import iadpython

    return lambda p: np.sum(iadpython.fresnel_reflection(1.0, LINE * p[0], p[1])), [0.9, 1.4]


def harmonica_plate():
    import harmonica

    return lambda p: np.sum(harmonica.bouguer_correction(p[0] * NOISE, density_crust=p[1])), [500, 2670]


def harmonica_masses():
    import harmonica

    stations = 1000 * LINE, 500 * LINE**2, 0 * LINE

    def f(p):
        return np.sum(
            harmonica.point_gravity(stations, ([p[0]], [200.0], [p[1]]), [1e11], "g_z", parallel=False)
        )

    return f, [400, -300]


def pyliferisk_annuity():
    import pyliferisk
    from pyliferisk.mortalitytables import GKM95

    return lambda p: pyliferisk.axn(pyliferisk.Actuarial(nt=GKM95, i=p[0]), 50, 15), [0.03]


def pyliferisk_loading():
    import pyliferisk
    from pyliferisk.mortalitytables import GKM95

    return lambda p: pyliferisk.Axn(pyliferisk.Actuarial(nt=GKM95, i=0.03, perc=p[0]), 50, 15), [85]


def pycircstat2_spread():
    from pycircstat2.descriptive import circ_mean, circ_std

    return lambda p: circ_mean(p[0] + p[1] * NOISE) + circ_std(p[0] + p[1] * NOISE), [2, 0.5]


def pycircstat2_density():
    from pycircstat2.distributions import wrapcauchy

    return lambda p: np.sum(wrapcauchy.logpdf(6 * LINE, p[0], p[1])), [2, 0.5]


def pystrata_soil():
    import pystrata

    return lambda p: np.sum(pystrata.site.DarendeliSoilType(18.0, p[0], 1, p[1]).damping.values), [15, 200]


def pystrata_site():
    from pystrata import motion, propagation, site

    shaking = motion.Motion(10 * LINE)

    def f(p):
        soil, rock = site.SoilType("soil", 18.0, None, p[0]), site.SoilType("rock", 22.0, None, 0.01)
        profile = site.Profile([site.Layer(soil, 30, p[1]), site.Layer(rock, 0, 1200)])
        calculator, base = propagation.LinearElasticCalculator(), profile.location("outcrop", index=-1)
        calculator(shaking, profile, base)
        return np.sum(abs(calculator.calc_accel_tf(base, profile.location("outcrop", index=0))))

    return f, [0.05, 400]
