"""Two cases for each of 20 more packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def _series(values, step="h"):
    import pandas as pd

    return pd.Series(values, pd.date_range("2020-06-01", periods=len(values), freq=step))


def pymannkendall_slope():
    from pymannkendall import sens_slope

    return lambda p: sum(sens_slope(np.exp(p[0] * LINE) + p[1] * NOISE[:12])), [0.8, 0.3]


def pymannkendall_seasons():
    from pymannkendall import seasonal_sens_slope

    return lambda p: seasonal_sens_slope(np.exp(p[0] * LINE) + p[1] * NOISE[:12], period=3).slope, [0.8, 0.3]


def linearmodels_covariance():
    from linearmodels.iv.covariance import HeteroskedasticCovariance

    x, z = PICTURE[:, :2], PICTURE[:, 1:4]
    return lambda p: np.trace(HeteroskedasticCovariance(x, PICTURE[:, 4:5], z, p[:, None]).cov), [0.5, 0.3]


def linearmodels_instruments():
    from linearmodels.iv import IV2SLS

    def f(p):
        return np.sum(
            IV2SLS.estimate_parameters(PICTURE[:, :2] ** p[0], PICTURE[:, 4:5], PICTURE[:, 1:4] + p[1], 1)
        )

    return f, [1.2, 0.3]


def synphot_black_body():
    from synphot.blackbody import blackbody_lambda

    return lambda p: np.sum(np.log(blackbody_lambda(p[0] + 4000 * LINE, p[1]).value)), [3000, 5800]


def synphot_flux():
    from synphot import units

    def f(p):
        flux = p[0] * 1e-15 * LINE ** p[1] * units.FLAM
        return np.sum(units.convert_flux(4000 + 2000 * LINE, flux, "Jy").value)

    return f, [2, -0.7]


def sedpy_dust():
    from sedpy import attenuation

    return lambda p: np.sum(attenuation.noll(1200 + 6000 * LINE, p[0], p[1], Ebump=p[2])), [0.6, -0.2, 1.5]


def sedpy_magnitude():
    from sedpy import observate

    band, wavelengths = observate.Filter("sdss_r0"), np.linspace(5000, 7500, 60)
    return lambda p: band.ab_mag(wavelengths, 1e-17 * p[0] * (wavelengths / 6000) ** p[1]), [2, -1.5]


def rdtools_power():
    from rdtools.normalization import pvwatts_dc_power

    sun, heat = _series(900 * LINE), _series(20 + 30 * LINE)
    return lambda p: pvwatts_dc_power(sun, p[0], heat, gamma_pdc=p[1]).sum(), [5000, -0.004]


def rdtools_daily():
    from rdtools.aggregation import aggregation_insol

    sun = _series(500 + 100 * NOISE)
    return lambda p: aggregation_insol(p[0] * np.tanh(sun / p[1]), sun).mean(), [0.95, 400]


def pvanalytics_ratio():
    from pvanalytics.metrics import performance_ratio_nrel

    sun = _series(900 * LINE)
    return lambda p: performance_ratio_nrel(sun, p[0] + sun / 90, _series(3 * LINE), 0.8 * sun, p[1]), [
        18,
        950,
    ]


def pvanalytics_variability():
    from pvanalytics.metrics import variability_index

    clear = _series(500 + 300 * np.sin(np.arange(60) / 20), "min")
    return lambda p: variability_index(clear * (p[0] + p[1] * NOISE), clear), [0.8, 0.05]


def pyeql_davies():
    from pyEQL import activity_correction, ureg

    def f(p):
        strength = ureg.Quantity(p[0], "mol/kg")
        return activity_correction.get_activity_coefficient_davies(strength, p[1]).magnitude

    return f, [0.1, 2]


def pyeql_pitzer():
    from pyEQL import activity_correction, ureg

    def f(p):
        molality = ureg.Quantity(p[0], "mol/kg")
        salt = 2, 0, p[1], 0.27, 0, 0.0013, 1, -1, 1, 1
        return activity_correction.get_activity_coefficient_pitzer(molality, molality, *salt).magnitude

    return f, [0.5, 0.077]


def nashpy_replicator():
    import nashpy

    def f(p):
        game = nashpy.Game(np.array([[3, p[0]], [p[1], 1]]))
        return game.replicator_dynamics(np.array([0.3, 0.7]), LINE)[-1, 0]

    return f, [1.5, 4]


def nashpy_equilibrium():
    import nashpy

    def f(p):
        game = nashpy.Game(np.array([[p[0], -1], [-2, p[1]]]))
        return game[next(game.support_enumeration())][0]

    return f, [1.5, 4]


def tbcontrol_step():
    from tbcontrol.responses import sopdt

    return lambda p: np.sum(sopdt(10 * LINE, *p) ** 2), [2, 1.5, 0.4, 1.3]


def tbcontrol_tuning():
    from tbcontrol.fopdtitae import parameters

    return lambda p: sum(parameters(*p, "Set point", "PID")), [2, 5, 1.2]


def _beam():
    from diffractio.scalar_sources_X import Scalar_source_X

    return Scalar_source_X(np.linspace(-50, 50, 32), 0.6)


def diffractio_spectrum():
    def f(p):
        beam = _beam()
        beam.gauss_beam(A=1, x0=p[0], w0=p[1], z0=0, theta=0.0)
        return np.sum(abs(beam.fft(z=1000, new_field=True).u)[:16])

    return f, [3, 12]


def diffractio_lens():
    from diffractio.scalar_masks_X import Scalar_mask_X

    def f(p):
        beam = _beam()
        beam.plane_wave(A=1, theta=p[0])
        lens = Scalar_mask_X(beam.x, 0.6)
        lens.lens(x0=0, focal=p[1], radius=40)
        return abs(np.sum((beam * lens).u))

    return f, [0.01, 4000]


def empymod_half_space():
    import empymod

    def f(p):
        return 1e12 * np.sum(
            abs(empymod.analytical([0, 0, 100], [2000 * LINE, 0 * LINE, 200], p[0], p[1], verb=0))
        )

    return f, [2, 0.5]


def empymod_layers():
    import empymod

    def f(p):
        field = empymod.dipole([0, 0, 100], [1500, 0, 200], [0, 300, 1000], [2e14, 0.3, *p], 1.0, verb=0)
        return float(1e12 * abs(field))

    return f, [1, 50]


def pyrolite_log_ratios():
    from pyrolite.comp import codata

    return lambda p: np.sum(codata.ILR(codata.close(PICTURE[:, :3] ** p)) ** 2), [1.2, 0.7, 2]


def pyrolite_partition():
    from pyrolite.mineral.lattice import strain_coefficient

    return lambda p: np.sum(strain_coefficient(1.12, 0.9 + 0.3 * LINE, p[0], p[1], p[2])), [1.05, 120e9, 1200]


def groundhog_stress():
    from groundhog.shallowfoundations.stressdistribution import stresses_rectangle

    def f(p):
        return stresses_rectangle(imposedstress=100.0, length=p[0], width=p[1], z=p[2])["delta sigma z [kPa]"]

    return f, [6, 3, 2]


def groundhog_bearing():
    from groundhog.shallowfoundations.capacity import ngamma_frictionangle_vesic

    return lambda p: ngamma_frictionangle_vesic(friction_angle=p[0])["Ngamma [-]"], [33]


def haversine_route():
    from haversine import haversine_vector

    return lambda p: np.sum(haversine_vector([tuple(p)], 60 * PICTURE[:, :2], comb=True)), [45.7, 4.8]


def haversine_destination():
    from haversine import inverse_haversine

    return lambda p: np.prod(inverse_haversine((48.85, 2.35), p[0], p[1])), [320, 0.8]


def unsatfit_retention():
    import unsatfit

    fit = unsatfit.Fit()
    fit.set_model("VG", const=["q=1"])
    return lambda p: np.sum(fit.f_ht(p, 300 * LINE)), [0.4, 0.05, 0.03, 0.35]


def unsatfit_pores():
    import unsatfit

    fit = unsatfit.Fit()
    fit.set_model("KO")
    return lambda p: np.sum(fit.f_ht(p, 300 * LINE)), [0.4, 0.05, 60, 1.2]


def pastas_response():
    import pastas

    response = pastas.Gamma()
    return lambda p: np.sum(response.block(p, dt=1, maxtmax=40) ** 2), [100, 1.5, 30]


def pastas_recharge():
    import pastas

    soil = pastas.rch.Berendrecht()

    def f(p):
        rain, evaporation = 0.004 * abs(NOISE), 0.002 + 0 * NOISE
        return np.sum(soil.simulate(rain, evaporation, p=np.array([0.9, p[0], 0.25, p[1], 0.5, 0.5, 100.0])))

    return f, [1.1, 250]


def pyrtools_pyramid():
    import pyrtools

    def f(p):
        pyramid = pyrtools.pyramids.SteerablePyramidFreq(np.tanh(p[0] * PICTURE + p[1]), height=1, order=1)
        return np.sum(pyramid.pyr_coeffs[0, 1] ** 2)

    return f, [1.5, -0.4]


def pyrtools_grating():
    from pyrtools import synthetic_images

    return lambda p: np.sum(PICTURE * synthetic_images.sine(16, p[0], p[1])), [5, 0.4]


def finquant_risk():
    from finquant.quants import value_at_risk

    return lambda p: value_at_risk(1000.0, *p), [0.08, 0.2, 0.95]


def finquant_returns():
    import pandas as pd
    from finquant.returns import historical_mean_return

    def f(p):
        return historical_mean_return(pd.Series(100 + np.cumsum(p[0] * NOISE + p[1])))

    return f, [1.3, 0.2]


def wavespectra_height():
    from wavespectra.core import npstats

    frequencies = 0.3 * LINE
    return lambda p: npstats.hs(npstats.jonswap(frequencies, p[0], p[1]) ** 2, frequencies), [0.11, 2.5]


def wavespectra_period():
    from wavespectra.construct.frequency import jonswap

    return lambda p: float(jonswap(0.3 * LINE, p[0], gamma=p[1]).spec.tm01()), [0.11, 2.5]


def hankel_transform():
    from hankel import HankelTransform

    transform = HankelTransform(nu=0, N=60, h=0.03)
    return lambda p: np.sum(transform.transform(lambda r: np.exp(-p[0] * r ** p[1]), 2 * LINE)[0]), [0.7, 1.6]


def hankel_integral():
    from hankel import HankelTransform

    transform = HankelTransform(nu=0.5, N=60, h=0.03)
    return lambda p: transform.integrate(lambda x: x ** p[0] / (x**2 + p[1]))[0], [0.4, 1.5]
