"""Two cases for each of 20 packages."""

import numpy as np

RNG = np.random.default_rng(0)
DESIGN, NOISE = RNG.normal(size=(40, 3)), RNG.normal(size=40)
LINE = np.linspace(0.1, 1, 12)


def pvlib_cell_temperature():
    from pvlib import pvsystem, temperature

    irradiance, air = 1000 * LINE, 15 + 10 * LINE

    def f(p):
        cell = temperature.sapm_cell(irradiance, air, 2.0, p[0], p[1], 3)
        return np.sum(pvsystem.pvwatts_dc(irradiance, cell, 250, p[2]))

    return f, [-3.5, -0.07, -0.004]


def pvlib_tilt():
    from pvlib import irradiance

    zenith, azimuth = 20 + 50 * LINE, 100 + 150 * LINE

    def f(p):
        total = irradiance.get_total_irradiance(p[0], p[1], zenith, azimuth, 800.0, 600.0, 100.0, albedo=p[2])
        return np.sum(total["poa_global"])

    return f, [30, 170, 0.25]


def astropy_black_body():
    from astropy import units as u
    from astropy.constants import c, h, k_B

    wavelengths = (400 + 400 * LINE) * u.nm

    def f(p):
        exponent = (h * c / (wavelengths * k_B * (p[0] * u.K))).decompose()
        radiance = p[1] * 2 * h * c**2 / wavelengths**5 / np.expm1(exponent)
        return radiance.to_value(u.W / u.m**2 / u.nm).sum()

    return f, [5800, 0.9]


def astropy_robust_scale():
    from astropy import stats

    return lambda p: stats.biweight_scale(NOISE - DESIGN @ p) + stats.mad_std(DESIGN @ p), [0.3, -0.2, 0.5]


def statsmodels_logit():
    import statsmodels.api as sm

    model = sm.Logit((NOISE > 0).astype(float), DESIGN)
    return model.loglike, [0.3, -0.2, 0.5]


def statsmodels_huber():
    from statsmodels.robust.norms import HuberT

    norm = HuberT()
    return lambda p: norm.rho(3 * NOISE - DESIGN @ p).sum(), [0.3, -0.2, 0.5]


def xarray_weighted_mean():
    import xarray as xr

    field = xr.DataArray(DESIGN[:12], dims=("lat", "lon"), coords={"lat": 80 * LINE})

    def f(p):
        anomaly = (p[0] * field - p[1]) ** 2 * np.cos(np.deg2rad(field.lat))
        return anomaly.mean("lon").sum().values

    return f, [1.2, 0.3]


def xarray_built_inside():
    import xarray as xr

    def f(p):
        array = xr.DataArray(DESIGN * p, dims=("time", "site"))
        return ((array - array.mean("time")).isel(site=[0, 2]) ** 2).sum().item()

    return f, [1.2, 0.3, 0.7]


def pint_projectile():
    import pint

    u = pint.UnitRegistry()

    def f(p):
        speed, angle = p[0] * u.km / u.hour, p[1] * u.degree
        return (speed**2 * np.sin(2 * angle) / (9.81 * u.m / u.s**2)).to("m").magnitude

    return f, [100, 30]


def pint_heating():
    import pint

    u = pint.UnitRegistry()
    masses = u.Quantity(LINE, "kg")

    def f(p):
        rise = u.Quantity(p[0], "degC") - u.Quantity(20, "degC")
        return np.sum(masses * u.Quantity(p[1], "J/g/K") * rise).m_as("kWh")

    return f, [60, 4.18]


def control_frequency_response():
    import control

    def f(p):
        loop = control.tf([p[0], p[1]], [1, 0]) * control.tf([1], [1, 2, 1])
        return np.sum(np.abs(control.feedback(loop)(1j * LINE)) ** 2)

    return f, [2, 0.5]


def control_lyapunov():
    import control

    return lambda p: np.trace(control.lyap(np.array([[0, 1], [-p[0], -p[1]]]), np.eye(2))), [2, 0.5]


def sklearn_log_loss():
    from sklearn.metrics import log_loss

    labels = (NOISE > 0).astype(int)
    return lambda p: log_loss(labels, 1 / (1 + np.exp(-DESIGN @ p))), [0.3, -0.2, 0.5]


def sklearn_kernel():
    from sklearn.gaussian_process.kernels import RBF

    def f(p):
        matrix = p[3] * RBF(p[:3])(DESIGN) + 0.1 * np.eye(len(DESIGN))
        return NOISE @ np.linalg.solve(matrix, NOISE)

    return f, [1, 2, 1.5, 0.8]


def lmfit_line_shapes():
    from lmfit import lineshapes

    def f(p):
        return np.sum((lineshapes.voigt(LINE, *p) + lineshapes.skewed_gaussian(LINE, *p) - LINE) ** 2)

    return f, [1, 0.5, 0.2, 0.1]


def lmfit_model():
    from lmfit.models import GaussianModel

    model = GaussianModel()
    return lambda p: np.sum(model.eval(x=LINE, amplitude=p[0], center=p[1], sigma=p[2]) ** 2), [1, 0.5, 0.2]


def tmm_coating():
    import tmm

    return lambda d: tmm.coh_tmm("s", [1, 1.38, 2.1, 1.5], [np.inf, *d, np.inf], 0.2, 550)["R"], [100, 60]


def tmm_fresnel():
    import tmm

    return lambda p: tmm.interface_R("p", 1.0, p[0], p[1], tmm.snell(1.0, p[0], p[1])), [1.5, 0.4]


def ase_lennard_jones():
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    def f(p):
        atoms = Atoms("Ar3", positions=[[0, 0, 0], [p[0], 0, 0], [p[1], p[2], 0]])
        atoms.calc = LennardJones(rc=5.0)
        return atoms.get_potential_energy()

    return f, [1.15, 0.5, 1.0]


def ase_equation_of_state():
    from ase.eos import birchmurnaghan

    return lambda p: np.sum(birchmurnaghan(10 + 4 * LINE, *p) ** 2), [-3, 0.8, 4.2, 12]


def chemicals_vapour_pressure():
    from chemicals.vapor_pressure import Antoine, Wagner

    return lambda p: Antoine(p[0], 10.1, p[1], -42.0) + Wagner(p[0], 647, 2.2e7, -7.8, 1.9, -2.3, -2), [
        350,
        1700,
    ]


def chemicals_flash():
    from chemicals.rachford_rice import Rachford_Rice_solution

    return lambda k: Rachford_Rice_solution([0.5, 0.3, 0.2], list(k))[0], [1.685, 0.742, 0.532]


def fluids_pressure_drop():
    import fluids

    def f(p):
        reynolds = fluids.Reynolds(V=p[0], D=p[1], rho=1000.0, mu=1e-3)
        loss = fluids.K_from_f(fluids.friction_factor(reynolds, eD=1e-4 / p[1]), L=100.0, D=p[1])
        return fluids.dP_from_K(loss, rho=1000.0, V=p[0])

    return f, [2, 0.1]


def fluids_terminal_velocity():
    import fluids

    return lambda p: fluids.v_terminal(D=p[0], rhop=p[1], rho=1000.0, mu=1e-3), [2e-3, 2600]


def ht_exchanger():
    import ht

    return (
        lambda p: ht.effectiveness_from_NTU(p[0], p[1], subtype="counterflow") * ht.LMTD(100, 60, 30, p[2]),
        [2, 0.6, 40],
    )


def ht_convection():
    import ht

    return lambda p: ht.Nu_conv_internal(Re=p[0], Pr=p[1]) + ht.Nu_vertical_plate_Churchill(p[1], 1e7), [
        1e5,
        4,
    ]


def colour_difference():
    import colour

    target = np.array([55.0, 20, -30])
    return lambda xyz: colour.delta_E(colour.XYZ_to_Lab(xyz), target), [0.2, 0.15, 0.4]


def colour_srgb():
    import colour

    return lambda xyz: np.sum(colour.XYZ_to_sRGB(xyz) ** 2), [0.2, 0.15, 0.4]


def numpy_financial_loan():
    import numpy_financial as npf

    return lambda p: npf.pmt(p[0] / 12, 360, p[1]) + npf.fv(p[0] / 12, 120, -100, -100), [0.05, 2e5]


def numpy_financial_present_value():
    import numpy_financial as npf

    return lambda p: npf.npv(p[0], np.concatenate([[-5.0], p[1] * LINE])), [0.08, 2]


def skimage_similarity():
    from skimage.metrics import structural_similarity

    image = RNG.uniform(size=(16, 16))
    return lambda p: structural_similarity(image, p[0] * image ** p[1], data_range=1.0), [0.8, 1.3]


def skimage_edges():
    from skimage import filters

    image = RNG.uniform(size=(16, 16))
    return lambda p: filters.sobel(filters.gaussian(p[0] * image ** p[1], sigma=1.0)).mean(), [0.8, 1.3]


def windpowerlib_profile():
    from windpowerlib import wind_speed

    return lambda p: np.sum(wind_speed.logarithmic_profile(5 + 5 * LINE, 10, p[0], p[1]) ** 3), [100, 0.15]


def windpowerlib_power():
    from windpowerlib import density, power_output

    speeds, coefficients = np.linspace(0, 25, 12), 0.45 * np.sin(np.pi * LINE)

    def f(p):
        air = density.barometric(1e5 * np.ones(12), 0, p[0], 285.0)
        return np.sum(power_output.power_coefficient_curve(5 + 5 * LINE, speeds, coefficients, p[1], air))

    return f, [100, 80]


def filterpy_likelihood():
    from filterpy.kalman import KalmanFilter

    def f(p):
        kalman, total = KalmanFilter(dim_x=2, dim_z=1), 0.0
        kalman.F, kalman.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
        kalman.Q, kalman.R = p[0] * np.eye(2), p[1] * np.eye(1)
        for z in NOISE[:10]:
            kalman.predict()
            kalman.update(z)
            total += kalman.log_likelihood
        return total

    return f, [0.1, 0.8]


def filterpy_unscented():
    from filterpy.kalman import MerweScaledSigmaPoints, unscented_transform

    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)

    def f(p):
        mean, covariance = unscented_transform(
            np.sin(points.sigma_points(p[:2], p[2] * np.eye(2))), points.Wm, points.Wc
        )
        return mean.sum() + np.trace(covariance)

    return f, [0.3, 0.8, 0.2]


def ambiance_drag():
    from ambiance import Atmosphere

    return lambda p: np.sum(0.5 * Atmosphere(p[0] * LINE).density * p[1] ** 2), [9000, 200]


def ambiance_mach():
    from ambiance import Atmosphere

    def f(p):
        air = Atmosphere(p[0])
        return (p[1] / air.speed_of_sound + 1e-8 * p[1] / air.kinematic_viscosity)[0]

    return f, [8000, 200]


def pykalman_likelihood():
    from pykalman import KalmanFilter

    def f(p):
        model = KalmanFilter(transition_matrices=[[p[0]]], observation_covariance=[[p[1]]])
        return model.loglikelihood(NOISE[:10])

    return f, [0.7, 0.8]


def pykalman_smoother():
    from pykalman import KalmanFilter

    def f(p):
        model = KalmanFilter(transition_matrices=[[p[0]]], transition_covariance=[[p[1]]])
        return np.sum(model.smooth(NOISE[:10])[0] ** 2)

    return f, [0.7, 0.8]
