"""Two cases for each of 20 more packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=60)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))
COVARIANCES = np.array([np.cov(x) for x in RNG.normal(size=(5, 3, 20))])


def pyriemann_distance():
    from pyriemann.geometry.distance import distance_riemann

    return lambda p: distance_riemann(COVARIANCES[0] + np.diag(p), COVARIANCES[1]), [0.3, 0.5, 0.2]


def pyriemann_mean():
    from pyriemann.geometry.mean import mean_riemann

    return lambda p: np.trace(mean_riemann(COVARIANCES + np.diag(p))), [0.3, 0.5, 0.2]


def surpyval_likelihood():
    from surpyval import Weibull

    return lambda p: np.sum(Weibull.log_df(20 * LINE, *p)) + np.sum(Weibull.log_sf(30 * LINE, *p)), [14, 1.8]


def surpyval_model():
    from surpyval import LogNormal

    return lambda p: np.sum(LogNormal.from_params(p).hf(20 * LINE)), [2.2, 0.7]


def girth_likeliest():
    from girth import ability_map

    answers = (PICTURE[:3, :4] > 0.45).astype(int)
    return lambda p: np.sum(ability_map(answers, p[:3], p[3:]) ** 2), [-0.5, 0.1, 0.8, 1.2, 0.9, 1.5]


def girth_abilities():
    from girth import ability_eap

    answers = (PICTURE[:3] > 0.5).astype(int)
    return lambda p: np.sum(ability_eap(answers, p[:3], p[3:]) ** 2), [-0.5, 0.1, 0.8, 1.2, 0.9, 1.5]


def scores_efficiency():
    import xarray as xr
    from scores.continuous import kge

    seen = xr.DataArray(3 + NOISE[:12], dims="time")
    return lambda p: float(kge(p[0] * seen + p[1] * LINE, seen)), [0.8, 0.9]


def scores_ensemble():
    import xarray as xr
    from scores.probability import crps_for_ensemble

    members, seen = xr.DataArray(PICTURE[:12, :4], dims=["time", "member"]), xr.DataArray(LINE, dims="time")
    return lambda p: crps_for_ensemble(p[0] * members + p[1], seen, "member").item(), [1.4, -0.2]


def radvel_curve():
    from radvel.kepler import rv_drive

    return lambda p: np.sum(rv_drive(40 * LINE, p, use_c_kepler_solver=False) ** 2), [11, 2, 0.2, 0.7, 5]


def radvel_basis():
    from radvel import orbit, utils

    def f(p):
        periastron = orbit.timetrans_to_timeperi(3.0, p[0], p[1], p[2])
        return periastron + utils.Msini(5.0, p[0], 1.0, p[1])

    return f, [11, 0.2, 0.7]


def hmf_transfer():
    from astropy.cosmology import FlatLambdaCDM
    from hmf.density_field.transfer_models import EH_BAO

    def f(p):
        return np.sum(EH_BAO(FlatLambdaCDM(p[0], p[1], Tcmb0=2.725, Ob0=0.048)).lnt(np.log(LINE)))

    return f, [68, 0.31]


def hmf_variance():
    from hmf.density_field.filters import TopHat

    k = np.geomspace(1e-3, 10, 60)
    return lambda p: np.sum(TopHat(k, p[0] * k / (1 + (k / p[1]) ** 3)).sigma(8 * LINE)), [2e6, 0.02]


def plasmapy_debye():
    from astropy import units as u
    from plasmapy.formulary import Debye_length

    return lambda p: Debye_length(p[0] * u.K, 10 ** p[1] * u.m**-3).value, [5e6, 15.7]


def plasmapy_alfven():
    from astropy import units as u
    from plasmapy.formulary import Alfven_speed

    return lambda p: Alfven_speed(p[0] * u.T, p[1] * u.m**-3, ion="p+").value, [0.014, 5e19]


def opem_voltage():
    from opem.Static import Amphlett as cell

    def f(p):
        heat, hydrogen = p
        losses = cell.Eta_Act_Calc(heat, 1, hydrogen, 20, 50.6) + cell.Eta_Ohmic_Calc(
            20, 0.0178, 50.6, heat, 23, 0
        )
        return cell.Vcell_Calc(cell.Enernst_Calc(heat, hydrogen, 1), losses)

    return f, [343.15, 1.2]


def opem_curve():
    from opem.Static import Chamberline_Kim as cell

    def f(p):
        return sum(i * cell.Vcell_Calc(0.982, p[0], p[1], 1.25e-4, p[2], i, 50.0) for i in range(1, 40, 4))

    return f, [0.0689, 0.328, 9.45]


def pyxsteam_enthalpy():
    from pyXSteam.XSteam import XSteam

    steam = XSteam(XSteam.UNIT_SYSTEM_MKS)
    return lambda p: steam.h_pt(p[0], p[1]), [60, 450]


def pyxsteam_turbine():
    from pyXSteam.XSteam import XSteam

    steam = XSteam(XSteam.UNIT_SYSTEM_MKS)
    return lambda p: steam.h_pt(p[0], p[1]) - steam.h_ps(p[2], steam.s_pt(p[0], p[1])), [60, 450, 0.1]


def pyrealm_water():
    from pyrealm.core.water import calc_viscosity_h2o

    return lambda p: np.sum(calc_viscosity_h2o(p[0] + 10 * LINE, p[1] + 0 * LINE)), [15, 98000]


def pyrealm_growth():
    from pyrealm.pmodel import PModel, PModelEnvironment

    def f(p):
        one = np.ones(12)
        air = PModelEnvironment(p[0] + 10 * LINE, p[1] * one, 400 * one, 101325 * one, one, 300 * one)
        return np.sum(PModel(air).gpp)

    return f, [15, 1000]


def ionize_mobility():
    import ionize

    tris = ionize.Database()["tris"]
    return lambda p: 1e8 * tris.mobility(pH=p[0], ionic_strength=p[1], temperature=25), [7.8, 0.02]


def ionize_buffer():
    import ionize

    ions = [ionize.Database()[x] for x in ("tris", "hydrochloric acid")]
    return lambda p: ionize.Solution(ions, list(p)).pH, [0.03, 0.012]


def radioactivedecay_time():
    import radioactivedecay as rd

    sample = rd.Inventory({"Mo-99": 2.0}, "Bq")
    return lambda p: sample.decay(p[0], "h").activities("Bq")["Tc-99m"], [20]


def radioactivedecay_amounts():
    import radioactivedecay as rd

    return lambda p: sum(rd.Inventory({"Sr-90": p[0], "Cs-137": p[1]}, "g").activities().values()), [2, 3]


def navpy_position():
    import navpy

    return lambda p: np.linalg.norm(navpy.lla2ned(*p, 45.0, -93.0, 250.0)), [45.5, -93.4, 900]


def navpy_attitude():
    import navpy

    def f(p):
        scalar, vector = navpy.dcm2quat(navpy.angle2dcm(*p))
        return scalar + vector @ LINE[:3]

    return f, [0.7, 0.1, -0.3]


def _plant(p):
    from nfoursid.state_space import StateSpace

    return StateSpace(np.array([[p[0], 0.2], [-0.1, p[1]]]), np.ones((2, 1)), np.eye(1, 2), np.zeros((1, 1)))


def nfoursid_response():
    def f(p):
        plant = _plant(p)
        return sum(plant.step(np.array([[x]]))[0, 0] ** 2 for x in NOISE[:12])

    return f, [0.8, 0.6]


def nfoursid_filter():
    from nfoursid.kalman import Kalman

    def f(p):
        kalman = Kalman(_plant(p), 0.1 * np.eye(3))
        for u, y in NOISE[:16].reshape(8, 2, 1, 1):
            kalman.step(y, u)
        return np.sum(np.square(kalman.y_predicteds))

    return f, [0.8, 0.6]


def poppy_aberrations():
    from poppy import zernike

    return lambda p: np.nanstd(zernike.compose_opd_from_basis([0, *p], npix=16)), [0.3, 0.2, 0.5]


def poppy_image():
    import poppy

    def f(p):
        telescope = poppy.OpticalSystem(npix=32)
        telescope.add_pupil(poppy.CircularAperture(radius=1.0))
        telescope.add_pupil(poppy.ZernikeWFE(radius=1.0, coefficients=[0, 0, 0, *(1e-9 * p)]))
        telescope.add_detector(pixelscale=0.05, fov_pixels=8)
        return np.max(telescope.calc_psf(1e-6)[0].data)

    return f, [60, 40]


def colormath_lab():
    from colormath.color_conversions import convert_color
    from colormath.color_objects import LabColor, sRGBColor

    return lambda p: sum(convert_color(sRGBColor(*p), LabColor).get_value_tuple()), [0.7, 0.3, 0.2]


def colormath_difference():
    from colormath.color_diff_matrix import delta_e_cie2000

    return lambda p: np.sum(delta_e_cie2000(p, 60 * PICTURE[:, :3])), [50, 12, -20]


def geoana_sphere():
    from geoana.gravity import Sphere

    stations = 100 * PICTURE[:, :3]
    return lambda p: 1e8 * np.sum(Sphere(p[0], p[1], [0, 0, p[2]]).gravitational_field(stations)), [
        10,
        500,
        -40,
    ]


def geoana_dipole():
    from geoana.em.fdem import MagneticDipoleWholeSpace

    def f(p):
        dipole = MagneticDipoleWholeSpace(frequency=1e3, sigma=p[0], location=[0, 0, p[1]], orientation="Z")
        return np.sum(np.log(abs(dipole.magnetic_field(100 * PICTURE[:, :3]))))

    return f, [0.1, -20]


def pygmm_spectrum():
    import pygmm

    def f(p):
        quake = pygmm.Scenario(mag=p[0], dist_jb=p[1], v_s30=p[2], mechanism="SS", region="california")
        return np.sum(np.log(pygmm.BooreStewartSeyhanAtkinson2014(quake).spec_accels))

    return f, [6.6, 20, 450]


def pygmm_periods():
    import pygmm

    def f(p):
        quake = pygmm.Scenario(mag=p[0], dist_jb=p[1], v_s30=p[2], mechanism="NS")
        return np.sum(pygmm.AkkarSandikkayaBommer2014(quake).interp_spec_accels(LINE))

    return f, [6.2, 20, 450]


def actuarialmath_survival():
    from actuarialmath import Makeham

    return lambda p: Makeham(A=p[0], B=p[1], c=p[2]).p_x(60, t=10), [2.2e-4, 2.7e-6, 1.124]


def actuarialmath_annuity():
    from actuarialmath import Gompertz

    return lambda p: Gompertz(B=p[0], c=1.1).set_interest(i=p[1]).temporary_annuity(50, t=20), [3e-5, 0.05]


def fooof_spectrum():
    from fooof.sim.gen import gen_power_spectrum

    return lambda p: np.sum(np.log(gen_power_spectrum([3, 30], p[:2], p[2:], 0)[1])), [1, 1.5, 10, 0.4, 1.2]


def fooof_model():
    from fooof.sim.gen import gen_model

    return lambda p: np.sum(gen_model(30 * LINE, p[:3], p[3:]) ** 2), [1, 20, 1.5, 10, 0.4, 1.2]
