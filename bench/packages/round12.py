"""Two cases for each of 20 more packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def ruptures_normal():
    from ruptures.costs import CostNormal

    return lambda p: CostNormal().fit(np.tanh(NOISE.reshape(30, 2) * p)).sum_of_costs([12, 30]), [0.8, 1.4]


def ruptures_kernel():
    from ruptures.costs import CostRbf

    return lambda p: CostRbf(gamma=p[0]).fit(NOISE[:12] + p[1] * LINE).error(2, 10), [0.8, 1.4]


def factor_adequacy():
    from factor_analyzer import calculate_kmo

    return lambda p: calculate_kmo(PICTURE[:, :3] + np.outer(NOISE[:16], p))[1], [0.3, 0.2, 0.4]


def factor_rotation():
    from factor_analyzer import Rotator

    return lambda p: np.sum(Rotator("varimax", tol=1e-12).fit_transform(PICTURE[:6, :2] ** p) ** 4), [1.2, 2]


def pymcdm_topsis():
    from pymcdm.methods import TOPSIS

    return lambda p: TOPSIS()(PICTURE[:5, :3], p / p.sum(), np.array([1, -1, 1]))[0], [0.5, 0.3, 0.2]


def pymcdm_weights():
    from pymcdm.weights import entropy_weights

    return lambda p: entropy_weights(PICTURE[:5, :3] ** p)[0], [1.2, 2, 0.7]


def openskill_chance():
    from openskill.models import PlackettLuce

    model = PlackettLuce()
    return lambda p: model.predict_win([[model.rating(p[0], p[1])], [model.rating()]])[0], [28, 6]


def openskill_update():
    from openskill.models import PlackettLuce

    model = PlackettLuce()
    return lambda p: model.rate([[model.rating(p[0], p[1])], [model.rating()]])[0][0].ordinal(), [28, 6]


def specutils_flux():
    from astropy import units as u
    from specutils import Spectrum
    from specutils.analysis import centroid

    def f(p):
        flux = np.exp(-(((LINE - p[0]) / p[1]) ** 2)) * u.Jy
        return centroid(Spectrum(flux=flux, spectral_axis=(1 + LINE) * u.um)).value

    return f, [0.5, 0.3]


def specutils_air():
    from astropy import units as u
    from specutils.utils.wcs_utils import vac_to_air

    return lambda p: np.sum(vac_to_air((p[0] + p[1] * LINE) * u.AA).value), [4000, 3000]


def ussa1976_density():
    import ussa1976

    return lambda p: float(ussa1976.compute(p[0] + 9000 * LINE, variables=["rho"]).rho.sum()), [500]


def ussa1976_temperature():
    from ussa1976.core import compute_temperature_high_altitude

    return lambda p: np.sum(compute_temperature_high_altitude(p[0] + 1e5 * LINE)), [9e4]


def _farm(p):
    from floris import FlorisModel

    farm = FlorisModel("defaults")
    wind = {"wind_speeds": [p[0]], "wind_directions": [270.0], "turbulence_intensities": [0.06]}
    farm.set(layout_x=[0.0, 600], layout_y=[0.0, 40], **wind, yaw_angles=np.array([[p[1], 0.0]]))
    farm.run()
    return farm


def floris_power():
    return lambda p: _farm(p).get_farm_power()[0], [8.3, 15]


def floris_rotor():
    from floris.core import rotor_velocity

    def f(p):
        speeds = rotor_velocity.average_velocity(p[0] + PICTURE[:2, :9].reshape(1, 2, 3, 3))
        return np.sum(rotor_velocity.rotor_velocity_yaw_cosine_correction(1.88, p[None, 1:], speeds))

    return f, [8, 15, 5]


def _house(p):
    import pandas as pd
    from demandlib import bdew

    hours = pd.date_range("2021-01-01", periods=120, freq="h")
    temperature = pd.Series(p[1] + 2 * np.tile(NOISE, 2), hours)
    options = {"shlp_type": "EFH", "building_class": 1, "wind_class": 1, "name": "house"}
    return bdew.HeatBuilding(hours, temperature=temperature, annual_heat_demand=p[0], **options)


def demandlib_share():
    return lambda p: _house(p).get_normalized_bdew_profile()[:24].sum(), [25000, 3]


def demandlib_heat():
    return lambda p: _house(p).get_bdew_profile().sum(), [25000, 3]


def chemics_viscosity():
    import chemics

    return lambda p: chemics.Gas("N2", p[0]).viscosity() * chemics.Gas("N2", p[0], p[1]).density(), [773, 1e5]


def chemics_numbers():
    import chemics

    return lambda p: chemics.reynolds(p[0], 0.05, nu=1e-6) / chemics.archimedes(p[1], 1.2, 2500, 2e-5), [
        2,
        1e-3,
    ]


def flexsolve_bracket():
    import flexsolve

    return lambda p: flexsolve.IQ_interpolation(lambda x: x**3 + p[0] * x - p[1], 0.0, 5.0, ytol=1e-13), [
        2,
        7,
    ]


def flexsolve_recycle():
    import flexsolve

    return lambda p: flexsolve.wegstein(lambda x: p[0] * np.exp(-p[1] * x), 0.5, xtol=1e-13), [1.2, 0.7]


def pygeodesy_vincenty():
    from pygeodesy.ellipsoidalVincenty import LatLon

    oslo = LatLon(59.9, 10.7)
    return lambda p: float(oslo.distanceTo(LatLon(p[0], p[1]))), [48.8, 2.3]


def pygeodesy_haversine():
    from pygeodesy import haversine

    return lambda p: haversine(59.9, 10.7, p[0], p[1]), [48.8, 2.3]


def findiff_slope():
    from findiff import Diff

    slope = Diff(0, LINE[1] - LINE[0], acc=4)
    return lambda p: np.sum(slope(np.sin(p[0] * LINE) * p[1]) ** 2), [3, 1.5]


def findiff_laplacian():
    from findiff import Laplacian

    return lambda p: np.sum(Laplacian(h=[0.1, 0.2])(np.tanh(p[0] * PICTURE + p[1])) ** 2), [1.5, -0.4]


def opticalglass_index():
    from opticalglass.glassfactory import create_glass

    glass = create_glass("N-BK7", "Schott")
    return lambda p: np.sum(glass.calc_rindex(p[0] + 200 * LINE)), [450]


def opticalglass_model():
    from opticalglass.modelglass import ModelGlass

    return lambda p: ModelGlass(p[0], p[1], "trial").rindex(480.0), [1.52, 64]


def laserbeamsize_moments():
    import laserbeamsize

    y, x = np.mgrid[:16, :16]

    def f(p):
        return sum(
            laserbeamsize.basic_beam_size(np.exp(-((x - 7) ** 2) / p[0] - (y + x / 4 - 9) ** 2 / p[1]))[2:4]
        )

    return f, [9, 5]


def laserbeamsize_radius():
    import laserbeamsize

    return lambda p: np.sum(laserbeamsize.beam_radius(p[0], 633e-9, LINE, p[1], M2=p[2])), [2e-4, 0.4, 1.3]


def commpy_pulse():
    from commpy.filters import rrcosfilter

    return lambda p: np.sum(rrcosfilter(32, p[0], p[1], 4.0)[1] ** 2), [0.35, 1.1]


def commpy_ratios():
    from commpy.modulation import QAMModem

    modem, received = QAMModem(4), NOISE[:6] + 1j * NOISE[6:12]
    return lambda p: np.sum(np.tanh(modem.demodulate(p[0] * received, "soft", p[1]))), [0.9, 1.5]


def mplstereonet_intersection():
    import mplstereonet

    return lambda p: np.sum(mplstereonet.plane_intersection(p[0], p[1], 120, 65)), [315, 30]


def mplstereonet_girdle():
    import mplstereonet

    return lambda p: mplstereonet.fit_girdle(p[0] + 90 * LINE, p[1] + 8 * NOISE[:12])[1], [100, 40]


def climate_thornthwaite():
    from climate_indices import eto

    return lambda p: np.sum(eto.eto_thornthwaite(p[0] + 12 * np.sin(3 * LINE), p[1], 2001)), [6, 42]


def climate_hargreaves():
    from climate_indices import eto

    mean = 12 + 8 * np.sin(np.arange(366) / 117)
    return lambda p: np.nansum(eto.eto_hargreaves(mean - p[0], mean + p[0], mean, p[1])), [5, 42]


def medpy_diffusion():
    from medpy.filter.smoothing import anisotropic_diffusion

    return lambda p: float(np.std(anisotropic_diffusion(PICTURE, niter=3, kappa=p[0], gamma=p[1]))), [
        0.3,
        0.1,
    ]


def medpy_histograms():
    from medpy.metric import histogram

    return lambda p: histogram.jensen_shannon(LINE ** p[0] / p[1], PICTURE[0, :12] / 6), [1.5, 5]


def trimesh_volume():
    import trimesh

    ball = trimesh.creation.icosphere(1)
    points, faces = np.array(ball.vertices), np.array(ball.faces)
    return lambda p: trimesh.Trimesh(points * p, faces, process=False).area, [1.2, 0.8, 2]


def trimesh_rotation():
    from trimesh import transformations

    def f(p):
        return np.sum(transformations.transform_points(PICTURE[:, :3], transformations.euler_matrix(*p)))

    return f, [0.7, 0.1, -0.3]


def skfuzzy_centroid():
    import skfuzzy

    x = np.linspace(0, 10, 21)

    def f(p):
        joined = np.fmax(np.fmin(p[0], skfuzzy.gaussmf(x, p[1], 1.5)), 0.4 * skfuzzy.sigmf(x, 7, 2))
        return skfuzzy.defuzz(x, joined, "centroid")

    return f, [0.7, 3.2]


def skfuzzy_membership():
    import skfuzzy

    x = np.linspace(0, 10, 21)
    return lambda p: skfuzzy.interp_membership(x, skfuzzy.trimf(x, [1.2, p[0], 8.8]), p[1]), [4.3, 6.2]
