"""Two cases for each of 20 more packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=40)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def metpy_dewpoint():
    from metpy.calc import dewpoint_from_relative_humidity
    from metpy.units import units

    def f(p):
        warmth = units.Quantity(p[0] + 5 * LINE, "degC")
        return dewpoint_from_relative_humidity(warmth, p[1] * units.percent).magnitude.sum()

    return f, [18, 60]


def metpy_potential_temperature():
    from metpy.calc import equivalent_potential_temperature
    from metpy.units import units

    levels = (1000 - 300 * LINE) * units.hPa

    def f(p):
        warmth = (p[0] - p[1] * LINE) * units.kelvin
        return equivalent_potential_temperature(levels, warmth, warmth - 4 * units.kelvin).m.mean()

    return f, [295, 18]


def boule_normal_gravity():
    from boule import WGS84

    return lambda p: np.sum(WGS84.normal_gravity((None, p[0] + 10 * LINE, p[1] * LINE))), [35, 2000]


def boule_ellipsoid():
    from boule import Ellipsoid

    def f(p):
        planet = Ellipsoid(
            name="planet",
            semimajor_axis=1e6 * p[0],
            flattening=p[1],
            geocentric_grav_const=4e14,
            angular_velocity=7.3e-5,
        )
        return planet.gravity_pole - planet.gravity_equator + 1e-6 * planet.geocentric_radius(40.0)

    return f, [6.4, 0.0034]


def rockphypy_soft_sand():
    from rockphypy import GM

    return lambda p: np.sum(GM.softsand(p[0], p[1], 0.3 * LINE, 0.4, 8.6, p[2], 0.5)), [37, 44, 20]


def rockphypy_brine():
    from rockphypy import BW

    return lambda p: np.prod(BW.rho_K_brine(p[0], p[1], p[2])), [70, 25, 0.035]


def gstools_variogram():
    import gstools

    return lambda p: np.sum(gstools.Exponential(dim=2, var=p[0], len_scale=p[1]).variogram(5 * LINE)), [2, 3]


def gstools_matern():
    import gstools

    model = gstools.Matern(dim=2, var=1.5, len_scale=2, nu=1.5)
    return lambda p: np.sum(model.cov_spatial([p[0] * LINE, p[1] * LINE[::-1]])), [2, 3]


def skyfield_kepler():
    from skyfield.keplerlib import ele_to_vec

    return lambda p: np.sum(ele_to_vec(p[0], p[1], p[2], 0.4, 1.1, 0.7, 3e-4)[0]), [1.2, 0.1, 0.3]


def skyfield_site():
    from skyfield.api import load, wgs84

    moment = load.timescale().utc(2020, 3, 1)
    return lambda p: np.sum(wgs84.latlon(p[0], p[1], elevation_m=100.0).at(moment).position.km), [48, 11]


def dust_extinction_curve():
    from astropy import units
    from dust_extinction.parameter_averages import CCM89

    waves = (0.5 + 3 * LINE) / units.micron
    return lambda p: np.sum(CCM89(Rv=p[0]).extinguish(waves, Av=p[1])), [3.1, 0.8]


def dust_extinction_shape():
    from dust_extinction.shapes import FM90

    return lambda p: np.sum(FM90.evaluate(3.5 + 5 * LINE, *p)), [0.1, 0.7, 3.2, 0.4, 4.6, 1]


def colossus_halo():
    from colossus.cosmology import cosmology
    from colossus.halo.profile_nfw import NFWProfile

    cosmology.setCosmology("planck18", persistence="")
    return lambda p: np.sum(np.log(NFWProfile(rhos=1e6 * p[0], rs=p[1]).surfaceDensity(300 * LINE))), [5, 80]


def colossus_expansion():
    from colossus.cosmology import cosmology

    universe = cosmology.setCosmology("planck18", persistence="")
    return lambda p: np.sum(universe.Hz(p[0] * LINE)) + universe.luminosityDistance(p[1]), [2, 0.8]


def psychrolib_enthalpy():
    import psychrolib as air

    air.SetUnitSystem(air.SI)
    return lambda p: air.GetMoistAirEnthalpy(p[0], air.GetHumRatioFromRelHum(p[0], p[1], 101325.0)), [25, 0.5]


def psychrolib_dew_point():
    import psychrolib as air

    air.SetUnitSystem(air.SI)
    return lambda p: air.GetTDewPointFromRelHum(p[0], p[1]), [25, 0.5]


def impedance_elements():
    from impedance.models.circuits import elements as e

    f = list(np.logspace(-1, 4, 12))

    def misfit(p):
        z = e.s([e.R([p[0]], f), e.p([e.R([p[1]], f), e.CPE([p[2], p[3]], f)])])
        return np.sum(np.abs(z - 20) ** 2)

    return misfit, [10, 100, 1e-4, 0.85]


def impedance_warburg():
    from impedance.models.circuits.elements import Wo

    return lambda p: np.sum(np.abs(Wo(list(p), list(np.logspace(-2, 1, 12))))), [50, 2]


def chempy_arrhenius():
    from chempy.kinetics.arrhenius import ArrheniusParam

    return lambda p: np.sum(ArrheniusParam(1e10 * p[0], 1e3 * p[1])(290 + 40 * LINE)), [2, 55]


def chempy_activity():
    from chempy.electrolytes import A, B, extended_log_gamma, ionic_strength

    def f(p):
        strength = ionic_strength([p[0], 2 * p[0]], [2, -1])
        return extended_log_gamma(strength, 2, 4e-10, A(78.4, p[1], 997.0), B(78.4, p[1], 997.0))

    return f, [0.01, 298]


def pybaselines_polynomial():
    from pybaselines import Baseline

    x = np.linspace(0, 1, 40)

    def f(p):
        spectrum = p[0] * np.exp(-(((x - 0.5) / p[1]) ** 2)) + x + 0.01 * NOISE
        return np.sum((spectrum - Baseline(x).poly(spectrum, poly_order=2)[0]) ** 2)

    return f, [2, 0.1]


def pybaselines_smoothing():
    from pybaselines.utils import gaussian, whittaker_smooth

    x = np.linspace(0, 1, 40)
    return lambda p: np.sum(whittaker_smooth(gaussian(x, p[0], 0.5, p[1]) + 0.1 * NOISE, 10.0) ** 2), [2, 0.1]


def spatialmath_pose():
    from spatialmath import SE3

    return lambda p: np.sum((SE3.Rx(p[0]) * SE3.Trans(p[1], 0.2, 0.1) * SE3.Rz(p[2])).inv().t), [0.3, 1, 0.6]


def spatialmath_logarithm():
    from spatialmath.base import rpy2r, trlog

    return lambda p: trlog(rpy2r(p), twist=True) @ LINE[:3], [0.3, 0.5, 0.6]


def ahrs_madgwick():
    from ahrs.filters import Madgwick

    def f(p):
        q = Madgwick(gain=p[0]).updateIMU(np.array([1.0, 0, 0, 0]), gyr=p[1:], acc=np.array([0.5, 0.3, 9.7]))
        return np.asarray(q) @ LINE[:4]

    return f, [0.04, 0.1, 0.2, 0.3]


def ahrs_quaternion():
    from ahrs import Quaternion

    return lambda p: np.sum(Quaternion(p).to_DCM() @ LINE[:3]), [0.9, 0.1, 0.2, 0.3]


def py_pol_retarder():
    from py_pol.jones_matrix import Jones_matrix
    from py_pol.jones_vector import Jones_vector

    def f(p):
        plate = Jones_matrix().retarder_linear(R=p[0], azimuth=p[1])
        light = (
            Jones_matrix().diattenuator_perfect(azimuth=0) * plate * Jones_vector().linear_light(azimuth=0.2)
        )
        return light.parameters.intensity()

    return f, [1.2, 0.6]


def py_pol_stokes():
    from py_pol.stokes import Stokes

    return lambda p: Stokes().from_components(tuple(p)).parameters.degree_polarization(), [1, 0.3, 0.2, 0.4]


def aotools_seeing():
    import aotools

    def f(p):
        r0 = aotools.cn2_to_r0(1e-13 * p[0])
        return np.sum(aotools.structure_function_vk(LINE, r0, p[1]))

    return f, [3, 25]


def aotools_propagation():
    from aotools import circle, opticalpropagation, phaseFromZernikes

    pupil = circle(8, 16)

    def f(p):
        field = pupil * np.exp(1j * phaseFromZernikes([0, p[0], p[1], p[2]], 16))
        return np.sum(PICTURE * abs(opticalpropagation.angularSpectrum(field, 5e-7, 1e-3, 1e-3, 2.0)) ** 2)

    return f, [0.3, 0.2, 0.5]


def sewar_peak_ratio():
    from sewar.full_ref import psnr

    return lambda p: psnr(PICTURE, p[0] * PICTURE ** p[1], MAX=1.0), [0.9, 1.2]


def sewar_quality_index():
    from sewar.full_ref import uqi

    return lambda p: uqi(PICTURE, p[0] * PICTURE ** p[1], ws=4), [0.9, 1.2]


def py_vollib_price():
    from py_vollib.black_scholes import black_scholes

    return lambda p: black_scholes("c", p[0], 95.0, 0.5, p[1], p[2]), [100, 0.03, 0.25]


def py_vollib_greeks():
    from py_vollib.black_scholes.greeks.analytical import delta, vega

    return lambda p: delta("p", p[0], 95.0, 0.5, 0.03, p[1]) + vega("p", p[0], 95.0, 0.5, 0.03, p[1]), [
        100,
        0.25,
    ]


def nelson_siegel_svensson_curve():
    from nelson_siegel_svensson import NelsonSiegelSvenssonCurve

    return lambda p: np.sum(NelsonSiegelSvenssonCurve(*p)(20 * LINE) ** 2), [0.03, -0.02, 0.01, 0.02, 1.5, 5]


def nelson_siegel_svensson_calibration():
    from nelson_siegel_svensson.calibrate import errorfn_ns_ols

    rates = 0.02 + 0.01 * np.sqrt(LINE) + 0.001 * NOISE[:12]
    return lambda p: errorfn_ns_ols(p[0], 20 * LINE, rates), [2]


def properscoring_gaussian():
    from properscoring import crps_gaussian

    return lambda p: crps_gaussian(NOISE, p[0], p[1]).mean(), [0.2, 1.3]


def properscoring_ensemble():
    from properscoring import crps_ensemble

    return lambda p: crps_ensemble(NOISE[:4], p[0] + p[1] * NOISE.reshape(4, 10)).mean(), [0.2, 1.3]


def pingouin_effect_size():
    import pingouin

    return lambda p: pingouin.compute_effsize(p[0] + p[1] * NOISE[:20], NOISE[20:], eftype="hedges"), [
        0.5,
        1.3,
    ]


def pingouin_power():
    import pingouin

    return lambda p: pingouin.power_corr(r=p[0], n=p[1], alpha=0.05), [0.4, 30]
