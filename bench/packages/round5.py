"""Two cases for each of 20 more packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=40)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def scoringrules_lognormal():
    from scoringrules import crps_lognormal

    return lambda p: crps_lognormal(np.exp(NOISE), p[0], p[1], backend="numpy").mean(), [0.2, 1.3]


def scoringrules_interval():
    from scoringrules import interval_score

    return lambda p: interval_score(NOISE, p[0] - p[1], p[0] + p[1], 0.2, backend="numpy").mean(), [0.2, 1.3]


def pwlf_breaks():
    from pwlf import PiecewiseLinFit

    def f(p):
        return PiecewiseLinFit(LINE, np.sin(4 * LINE)).fit_with_breaks([0.1, p[0], p[1], 1.0])

    return f, [0.39, 0.72]


def pwlf_prediction():
    from pwlf import PiecewiseLinFit

    model = PiecewiseLinFit(LINE, np.sin(4 * LINE))
    model.fit_with_breaks([0.1, 0.4, 1.0])
    return lambda p: np.sum(model.predict(p) ** 2), [0.3, 0.7]


def hydroeval_efficiency():
    from hydroeval import evaluator, nse

    return lambda p: evaluator(nse, p[0] * LINE ** p[1], LINE, transform="sqrt")[0], [1.2, 0.8]


def hydroeval_rank():
    from hydroeval import kgenp

    return lambda p: kgenp((p[0] * LINE ** p[1])[:, None], (LINE + 0.03 * NOISE[:12])[:, None])[0, 0], [
        1.2,
        0.8,
    ]


def astroml_density():
    from astroML.density_estimation import GaussianMixture1D

    def f(p):
        return np.sum(np.log(GaussianMixture1D(p[:2], p[2:], [0.4, 0.6]).pdf(NOISE[:, None])))

    return f, [-0.5, 0.7, 0.8, 1.1]


def astroml_spread():
    from astroML.stats import median_sigmaG

    return lambda p: np.prod(median_sigmaG(p[0] + np.exp(p[1] * NOISE))), [0.3, 0.6]


def pysolar_refraction():
    from pysolar.solar import get_refraction_correction

    return lambda p: get_refraction_correction(1e3 * p[0], p[1], p[2]), [101, 288, 20]


def pysolar_altitude():
    import datetime

    from pysolar.solar import get_altitude

    noon = datetime.datetime(2020, 6, 1, 12, tzinfo=datetime.UTC)
    return lambda p: get_altitude(p[0], p[1], noon), [48, 11]


def petbox_decline():
    from petbox import dca

    return lambda p: np.sum(dca.MH(qi=p[0], Di=p[1], bi=p[2], Dterm=0.08).cum(3000 * LINE)), [1000, 0.7, 1.3]


def petbox_stretched():
    from petbox import dca

    return lambda p: np.sum(dca.SE(qi=p[0], tau=p[1], n=p[2]).rate(3000 * LINE)), [1000, 200, 0.5]


def refet_daily():
    from refet import Daily

    def f(p):
        day = Daily(tmin=p[0], tmax=p[1], ea=1.2, rs=28.0, uz=p[2], zw=3, elev=1200, lat=39.5, doy=182)
        return day.eto().sum()

    return f, [19, 38, 2]


def refet_hourly():
    from refet import Hourly

    def f(p):
        site = {"zw": 3, "elev": 1200, "lat": 39.5, "lon": -118.8, "doy": 182, "time": 18}
        return Hourly(tmean=p[0] + LINE, ea=1.2, rs=p[1], uz=1.5, **site).etr().sum()

    return f, [33, 2.5]


def nmrsim_exchange():
    from nmrsim.dnmr import dnmr_two_singlets

    return lambda p: np.sum(dnmr_two_singlets(165.0, 135.0, *p, 0.5, points=40)[1] ** 2), [65, 0.5, 0.6]


def nmrsim_quartet():
    from nmrsim.discrete import AB

    return lambda p: sum(place**2 * height for place, height in AB(*p)), [12, 15, 150]


def polykin_viscosity():
    from polykin.kinetics import Arrhenius

    return lambda p: np.sum(Arrhenius(p[0], p[1], T0=330.0)(320 + 30 * LINE, "K")), [300, 3500]


def polykin_chains():
    from polykin.distributions import SchulzZimm

    return lambda p: np.sum(SchulzZimm(p[0], p[1]).pdf(300 * LINE)), [100, 1.8]


def pyquaternion_rotation():
    from pyquaternion import Quaternion

    return lambda p: Quaternion(axis=p[:3], angle=p[3]).rotate(LINE[:3]) @ NOISE[:3], [1, 2, 0.5, 0.7]


def pyquaternion_distance():
    from pyquaternion import Quaternion

    return lambda p: Quaternion.distance(Quaternion(p).unit, Quaternion(1, 0, 0, 0)), [0.9, 0.1, 0.2, 0.3]


def simdkalman_likelihood():
    from simdkalman import KalmanFilter

    def f(p):
        model = KalmanFilter([[1, 1], [0, 1]], np.diag(p[:2]), np.array([[1, 0]]), p[2])
        return model.compute(NOISE[:12], 0, log_likelihood=True).log_likelihood.sum()

    return f, [0.1, 0.01, 0.8]


def simdkalman_update():
    from simdkalman import primitives

    def f(p):
        mean, spread = primitives.predict(p[:2, None], np.eye(2), np.array([[1, p[2]], [0, 1]]), np.eye(2))
        return primitives.update(mean, spread, np.array([[1.0, 0]]), np.eye(1), np.array([[0.3]]))[0].sum()

    return f, [0.5, 0.2, 0.9]


def padasip_step_size():
    from padasip.filters import FilterNLMS

    def f(p):
        return np.sum(FilterNLMS(n=3, mu=p[0], w="zeros").run(NOISE[:16], PICTURE[:, :3])[1] ** 2)

    return f, [0.5]


def padasip_forgetting():
    from padasip.filters import FilterRLS

    def f(p):
        return np.sum(FilterRLS(n=3, mu=p[0], eps=p[1], w="zeros").run(NOISE[:16], PICTURE[:, :3])[1] ** 2)

    return f, [0.9, 0.1]


def lightpipes_lens():
    import LightPipes as lp

    def f(p):
        beam = lp.GaussAperture(lp.Begin(0.01, 1e-6, 16), 1e-3 * p[0])
        return np.sum(PICTURE * lp.Intensity(lp.Forvard(lp.Lens(beam, p[1]), 1.0)))

    return f, [2.5, 8]


def lightpipes_interference():
    import LightPipes as lp

    def f(p):
        beam = lp.CircAperture(lp.Begin(0.01, 1e-6, 16), 0.004)
        return np.sum(PICTURE * lp.Intensity(lp.BeamMix(beam, lp.Tilt(beam, 1e-4 * p[0], 1e-4 * p[1]))))

    return f, [2, 1]


def ofiber_mode():
    import ofiber

    return lambda p: ofiber.LP_mode_value(ofiber.V_parameter(1e-6 * p[0], p[1], 1.55e-6), 0, 1), [4.1, 0.13]


def ofiber_dispersion():
    import ofiber

    silica = ofiber.glass(0)
    return lambda p: 1e6 * np.sum(ofiber.Material_Dispersion(silica, 1e-6 * (p[0] + p[1] * LINE))), [1.3, 0.3]


def utm_forward():
    import utm

    return lambda p: np.sum(utm.from_latlon(p[0] + LINE, p[1] + LINE)[0]), [48, 9]


def utm_backward():
    import utm

    return lambda p: np.prod(utm.to_latlon(1e5 * p[0], 1e6 * p[1], 32, "U")), [3.4, 5.7]


def pedon_retention():
    from pedon import Genuchten

    def f(p):
        return np.sum(Genuchten(k_s=10.0, theta_r=0.05, theta_s=p[0], alpha=p[1], n=p[2]).k(200 * LINE))

    return f, [0.43, 0.02, 1.5]


def pedon_brooks():
    from pedon import Brooks

    def f(p):
        return np.sum(Brooks(k_s=10.0, theta_r=0.05, theta_s=0.43, h_b=p[0], l=p[1]).theta(200 * LINE))

    return f, [30, 0.5]


def pyefd_descriptors():
    from pyefd import elliptic_fourier_descriptors

    def f(p):
        outline = np.column_stack([p[0] * np.cos(6 * LINE), np.sin(6 * LINE + p[1])])
        return np.sum(elliptic_fourier_descriptors(outline, order=3, normalize=True) ** 2)

    return f, [1.8, 0.3]


def pyefd_reconstruction():
    from pyefd import reconstruct_contour

    return lambda p: np.sum(abs(reconstruct_contour(np.outer(p, NOISE[:4]), num_points=20))), [1, 0.3]


def colorspacious_difference():
    from colorspacious import deltaE

    return lambda p: deltaE(p, [0.5, 0.5, 0.4]), [0.3, 0.6, 0.7]


def colorspacious_deficiency():
    from colorspacious import cspace_convert

    eye = {"name": "sRGB1+CVD", "cvd_type": "deuteranomaly", "severity": 50}
    return lambda p: np.sum(cspace_convert(p, eye, "CIELab")), [0.3, 0.6, 0.7]


def pyfeng_smile():
    from pyfeng import SabrHagan2002

    def f(p):
        return np.sum(SabrHagan2002(p[0], vov=p[1], rho=p[2], beta=0.5).price(80 + 45 * LINE, 100.0, 1.0))

    return f, [2, 0.6, -0.3]


def pyfeng_elasticity():
    from pyfeng import Norm

    return lambda p: np.sum(Norm(p[0], intr=p[1]).price(80 + 45 * LINE, p[2], 1.0)), [20, 0.03, 100]


def smithwilson_rates():
    from smithwilson import fit_smithwilson_rates

    terms = [1.0, 2.0, 5.0, 10.0]
    return lambda p: np.sum(fit_smithwilson_rates(p[:4], terms, 30 * LINE, 0.04, p[4])), [
        *(LINE[:4] / 9),
        0.15,
    ]


def smithwilson_prices():
    from smithwilson.core import calculate_prices, wilson_function

    def f(p):
        terms = 9 * LINE[:, None]
        return np.sum(wilson_function(terms, terms, p[0], p[1]) @ calculate_prices(terms / 200, terms))

    return f, [0.15, 0.04]
