"""Two cases for each of 20 more packages."""

import datetime

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def spglm_deviance():
    from spglm.family import Poisson

    family, counts = Poisson(), np.arange(12) % 5 + 1.0
    return lambda p: family.deviance(counts, family.fitted(p[0] + p[1] * LINE)), [0.4, 0.9]


def spglm_fit():
    from spglm.family import Poisson
    from spglm.glm import GLM

    counts = np.arange(16)[:, None] % 5 + 1.0
    return lambda p: GLM(counts, PICTURE[:, :2] ** p, family=Poisson()).fit().params[1], [1.2, 0.7]


def choix_pairs():
    import choix

    games = [(0, 1), (1, 2), (2, 0), (0, 2), (3, 1), (0, 3)]
    return lambda p: choix.log_likelihood_pairwise(games, p), [0.5, -0.2, 0.3, 0.1]


def choix_rankings():
    import choix

    races = [(0, 1, 2), (1, 3, 2, 0), (2, 0)]
    return lambda p: choix.log_likelihood_rankings(races, p), [0.5, -0.2, 0.3, 0.1]


def tweedie_density():
    from tweedie import tweedie

    return lambda p: np.sum(tweedie(mu=p[0], p=1.5, phi=p[1]).logpdf(4 * LINE)), [2, 1.3]


def tweedie_power():
    from tweedie import tweedie

    claims = np.maximum(NOISE[:12], 0)
    return lambda p: np.sum(tweedie.logpdf(claims, p=p[0], mu=np.exp(p[1] * LINE), phi=1.0)), [1.4, 0.3]


def pot_sinkhorn():
    import ot

    def f(p):
        costs = ot.dist(PICTURE[:6, :2], p[0] * PICTURE[6:12, :2] + p[1])
        return ot.sinkhorn2(ot.unif(6), ot.unif(6), costs, 0.1)

    return f, [1.2, 0.1]


def pot_line():
    import ot

    return lambda p: ot.wasserstein_1d(p[0] * NOISE[:12] + p[1], NOISE[12:30], p=2), [1.2, 0.4]


def _supernova():
    import sncosmo

    days, wavelengths = np.linspace(-10, 40, 12), np.linspace(3000, 9000, 16)
    flux = np.exp(-((days[:, None] / 15) ** 2)) * 1e-8 * (1 + PICTURE[0])
    return sncosmo.Model(sncosmo.TimeSeriesSource(days, wavelengths, flux))


def sncosmo_spectrum():
    model = _supernova()

    def f(p):
        model.set(z=p[0], t0=p[1], amplitude=p[2])
        return 1e8 * np.sum(model.flux(5.0, 4000 + 3000 * LINE))

    return f, [0.1, 2, 1.5]


def sncosmo_light_curve():
    import sncosmo

    model, band = _supernova(), sncosmo.Bandpass([5000.0, 5200, 5600, 5800], [0.1, 1, 1, 0.1])

    def f(p):
        model.set(t0=p[0], amplitude=p[1])
        return np.sum(np.log(model.bandflux(band, 20 * LINE)))

    return f, [2, 1.5]


def _transfer(solver):
    start = np.array([5000.0, 10000, 2100])
    return lambda p: np.linalg.norm(solver(398600.0, start, np.array([p[0], 2500, 7000]), p[1])[0])


def lamberthub_izzo():
    from lamberthub import izzo2015

    return _transfer(izzo2015), [-14600, 3600]


def lamberthub_gooding():
    from lamberthub import gooding1990

    return _transfer(gooding1990), [-14600, 3600]


def astral_elevation():
    from astral import Observer, sun

    morning = datetime.datetime(2021, 6, 1, 9, tzinfo=datetime.UTC)
    return lambda p: sun.elevation(Observer(p[0], p[1]), morning), [51.5, 4.3]


def astral_moon():
    from astral import Observer, moon

    night = datetime.datetime(2021, 6, 24, 23, tzinfo=datetime.UTC)
    return lambda p: moon.elevation(Observer(p[0], p[1]), night), [51.5, 4.3]


def pvmismatch_cell():
    from pvmismatch import PVcell

    return lambda p: PVcell(Rs=p[0], Tcell=p[1], Ee=p[2]).Pcell.max(), [0.004, 310, 0.8]


def pvmismatch_current():
    from pvmismatch import PVcell

    return lambda p: PVcell(Rs=p[0], Rsh=p[1]).calcIcell(0.55), [0.004, 10]


def pyfao56_day():
    from pyfao56 import refet

    return lambda p: refet.ascedaily("S", 361, 33, 180, *p[:3], tdew=p[3], wndsp=p[4]), [28, 41, 24, 8, 2.2]


def pyfao56_hours():
    from pyfao56 import refet

    def f(p):
        site = "S", 361, 33, 112, 105, 180
        return sum(
            refet.ascehourly(*site, hour, *p[:2], rhum=p[2], wndsp=2.0)[0] for hour in (9.5, 12.5, 15.5)
        )

    return f, [2.8, 36, 20]


def waveresponse_spectrum():
    import waveresponse as wr

    sea = wr.JONSWAP(2 * LINE)
    return lambda p: np.sum(sea(*p)[1] ** 2), [3.5, 9, 2.5]


def waveresponse_period():
    import waveresponse as wr

    def f(p):
        frequencies, density = wr.JONSWAP(2 * LINE)(p[0], p[1])
        spreading, headings = wr.CosineFullSpreading(s=2, degrees=True), np.arange(0.0, 360, 60)
        sea = wr.WaveSpectrum.from_spectrum1d(frequencies, headings, density, spreading, 45.0, degrees=True)
        return sea.hs * sea.tz

    return f, [3.5, 9]


def pyrestoolbox_gas():
    from pyrestoolbox import gas

    return lambda p: gas.gas_z(p=p[0], sg=p[1], degf=p[2]), [2350, 0.68, 180]


def pyrestoolbox_oil():
    from pyrestoolbox import oil

    return lambda p: oil.oil_pbub(api=p[0], degf=p[1], rsb=p[2], sg_g=0.72), [43, 185, 2350]


def xraydb_absorption():
    import xraydb

    return lambda p: np.sum(xraydb.material_mu("SiO2", p[0] + 3000 * LINE, density=p[1])), [8000, 2.2]


def xraydb_mirror():
    import xraydb

    def f(p):
        return np.sum(xraydb.mirror_reflectivity("Si", p[0] * LINE, 1e4, density=2.33, roughness=p[1]))

    return f, [0.005, 5]


def nvector_distance():
    import nvector as nv

    earth = nv.FrameE(name="WGS84")
    oslo = earth.GeoPoint(59.9, 10.7, degrees=True)
    return lambda p: oslo.distance_and_azimuth(earth.GeoPoint(*p, degrees=True))[0], [48.8, 2.3]


def nvector_offset():
    import nvector as nv

    earth = nv.FrameE(name="WGS84")
    ship = earth.GeoPoint(1, 2, z=3, degrees=True)
    return lambda p: ship.delta_to(earth.GeoPoint(*p, degrees=True)).azimuth_deg, [4, 5, 6]


def sdeint_euler():
    import sdeint

    kicks, times = 0.1 * NOISE[:, None], np.linspace(0, 0.6, 61)

    def f(p):
        return sdeint.itoEuler(lambda x, t: -p[0] * x, lambda x, t: p[1] * x, 1.0, times, dW=kicks)[-1, 0]

    return f, [0.8, 0.4]


def sdeint_heun():
    import sdeint

    kicks, times = 0.1 * NOISE.reshape(30, 2), np.linspace(0, 0.3, 31)

    def f(p):
        drift = np.array([[-p[0], -2], [2, -1]])
        path = sdeint.stratHeun(lambda x, t: drift @ x, lambda x, t: np.diag(p), np.ones(2), times, dW=kicks)
        return np.sum(path**2)

    return f, [0.8, 0.4]


def _pupil():
    from zernike import RZern

    modes = RZern(2)
    modes.make_cart_grid(*np.meshgrid(*2 * [np.linspace(-1, 1, 16)]))
    return modes


def zernike_strehl():
    modes = _pupil()
    return lambda p: abs(np.nanmean(np.exp(1j * modes.eval_grid(p, matrix=True)))), LINE[:6]


def zernike_fit():
    modes = _pupil()
    return lambda p: np.sum(modes.fit_cart_grid(np.sin(p[0] * PICTURE + p[1]))[0] ** 2), [2, 0.4]


def itur_gases():
    from itur.models import itu676

    return lambda p: itu676.gamma_exact(p[0], p[1], p[2], p[3]).value, [28, 1013, 7.5, 288]


def itur_rain():
    from itur.models import itu838

    return lambda p: itu838.rain_specific_attenuation(p[0], p[1], p[2], 45).value, [30, 20, 35]


def wellpathpy_depth():
    from wellpathpy import deviation

    return lambda p: deviation(2000 * LINE, p[0] * LINE, p[1] * LINE).minimum_curvature().depth[-1], [60, 120]


def wellpathpy_resampled():
    from wellpathpy import deviation

    def f(p):
        well = deviation(2000 * LINE, p[0] * LINE, p[1] * LINE).minimum_curvature()
        return np.sum(well.resample([450.0, 900, 1500]).northing)

    return f, [60, 120]


def _electrons(p):
    from astropy import units as u
    from naima.models import ExponentialCutoffPowerLaw

    return ExponentialCutoffPowerLaw(1e36 / u.eV, 1 * u.TeV, p[0], p[1] * u.TeV)


def naima_particles():
    from astropy import units as u

    return lambda p: np.sum(np.log(_electrons(p)(20 * LINE * u.TeV).value)), [2.1, 13]


def naima_synchrotron():
    from astropy import units as u
    from naima.models import Synchrotron

    def f(p):
        source = Synchrotron(_electrons(p), B=p[2] * u.uG, nEed=5)
        return np.sum(np.log(source.flux(1000 * LINE * u.eV).value))

    return f, [2.1, 13, 100]


def skfolio_tail():
    from skfolio import measures

    return lambda p: measures.cvar(0.02 * NOISE.reshape(20, 3) @ p, beta=0.8), [0.5, 0.3, 0.2]


def skfolio_sharpe():
    from skfolio import Portfolio

    returns = 0.002 + 0.02 * NOISE.reshape(20, 3)
    return lambda p: Portfolio(returns, weights=p).sharpe_ratio, [0.5, 0.3, 0.2]


def pyproximal_shrinkage():
    import pyproximal

    return lambda p: np.sum(pyproximal.L21(ndim=2, sigma=p[0]).prox(p[1] * NOISE, 0.5) ** 2), [1.2, 0.9]


def pyproximal_lasso():
    import pylops
    import pyproximal
    from pyproximal.optimization.primal import ProximalGradient

    misfit = pyproximal.L2(Op=pylops.MatrixMult(PICTURE[:, :4]), b=NOISE[:16] + 1)

    def f(p):
        return np.sum(ProximalGradient(misfit, pyproximal.L1(p[0]), np.zeros(4), tau=p[1], niter=12) ** 2)

    return f, [0.3, 0.04]
