"""Two cases for each of 20 more packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=40)
LINE = np.linspace(0.1, 1, 12)
PICTURE = RNG.uniform(0.2, 0.8, (16, 16))


def reliability_likelihood():
    from reliability.Fitters import Fit_Weibull_2P

    return lambda p: Fit_Weibull_2P.LL(p, 50 * LINE, np.array([55.0, 60])), [35, 1.8]


def reliability_hazard():
    from reliability.Distributions import Lognormal_Distribution

    return lambda p: np.sum(Lognormal_Distribution(p[0], p[1]).HF(9 * LINE, show_plot=False)), [1.5, 0.6]


def hydroerr_efficiency():
    from HydroErr import kge_2012

    return lambda p: kge_2012(p[0] * LINE ** p[1], LINE + 0.03 * NOISE[:12]), [1.2, 0.8]


def hydroerr_agreement():
    from HydroErr import dr, rmsle

    return lambda p: dr(p[0] * LINE ** p[1], LINE) + rmsle(p[0] * LINE ** p[1], LINE), [1.2, 0.8]


def csaps_data():
    from csaps import csaps

    return lambda p: np.sum(csaps(LINE, np.sin(p[0] * LINE) * p[1], [0.3, 0.55], smooth=0.99)), [4, 1.5]


def csaps_smoothing():
    from csaps import CubicSmoothingSpline

    return lambda p: np.sum(CubicSmoothingSpline(9 * LINE, NOISE[:12], smooth=p[0])(8 * LINE[1:]) ** 2), [0.7]


def pyastronomy_orbit():
    from PyAstronomy.pyasl import KeplerEllipse

    return lambda p: np.sum(KeplerEllipse(p[0], p[1], e=p[2], i=30.0).xyzPos(LINE) ** 2), [1.3, 2.3, 0.3]


def pyastronomy_doppler():
    from PyAstronomy.pyasl import dopplerShift

    waves = np.linspace(6000, 6010, 40)

    def f(p):
        flux = 1 - p[0] * np.exp(-((waves - 6005) ** 2))
        return NOISE @ dopplerShift(waves, flux, p[1], edgeHandling="firstlast")[0]

    return f, [0.5, 20]


def photutils_centroid():
    from photutils.centroids import centroid_com

    return lambda p: centroid_com(p[0] + PICTURE ** p[1]) @ LINE[:2], [0.1, 2]


def photutils_point_spread():
    from photutils.psf import CircularGaussianPRF

    y, x = np.mgrid[:16, :16]

    def f(p):
        return np.sum((CircularGaussianPRF(flux=p[0], x_0=p[1], y_0=7.5, fwhm=p[2])(x, y) - PICTURE) ** 2)

    return f, [30, 8.2, 3]


def pymeeus_separation():
    from pymeeus.Angle import Angle
    from pymeeus.Coordinates import angular_separation

    return lambda p: float(angular_separation(Angle(p[0]), Angle(p[1]), Angle(201.3), Angle(-11.2))), [
        213,
        19,
    ]


def pymeeus_horizon():
    from pymeeus.Angle import Angle
    from pymeeus.Coordinates import equatorial2horizontal

    return lambda p: equatorial2horizontal(Angle(p[0]), Angle(p[1]), Angle(38.9))[1].rad(), [64, -6.7]


def thermofeel_climate_index():
    from thermofeel import calculate_utci

    return lambda p: np.sum(calculate_utci(p[0] + 5 * LINE, p[1] * LINE + 1, 305 + LINE, ehPa=12 + LINE)), [
        295,
        3,
    ]


def thermofeel_wet_bulb():
    from thermofeel import calculate_wbt

    return lambda p: np.sum(calculate_wbt(p[0] + 5 * LINE, p[1] + 10 * LINE)), [295, 55]


def pygfunction_resistance():
    from pygfunction.pipes import convective_heat_transfer_coefficient_circular_pipe as coefficient

    return lambda p: coefficient(p[0], p[1], 1e-3, 998.0, 0.6, 4180.0, 1e-6), [0.3, 0.015]


def pygfunction_line_source():
    from pygfunction.boreholes import Borehole
    from pygfunction.heat_transfer import finite_line_source

    first = Borehole(150.0, 4.0, 0.075, 0.0, 0.0)
    return lambda p: finite_line_source(3e7, 1e-6, first, Borehole(p[0], 4.0, 0.075, p[1], 0.0)), [120, 5]


def electricpy_parallel():
    from electricpy import parallelz, phasor

    return lambda p: abs(phasor(p[0], p[1]) / parallelz((10 + 1j * p[2], 25.0)) + 3), [120, 30, 4]


def electricpy_power():
    from electricpy import powerset

    return lambda p: np.prod(powerset(P=p[0], PF=p[1])), [400, 0.8]


def pyiast_mixture():
    import pandas as pd
    import pyiast

    def isotherm(most, affinity):
        data = pd.DataFrame({"P": 9 * LINE, "L": most * affinity * LINE / (1 + affinity * LINE)})
        return pyiast.ModelIsotherm(data, loading_key="L", pressure_key="P", model="Langmuir")

    gases = [isotherm(5, 3), isotherm(4, 9)]
    return lambda p: pyiast.iast(p, gases, warningoff=True) @ LINE[:2], [2, 1]


def pyiast_interpolated():
    import pandas as pd
    import pyiast

    data = pd.DataFrame({"P": 9 * LINE, "L": np.sqrt(LINE)})
    gas = pyiast.InterpolatorIsotherm(data, loading_key="L", pressure_key="P")
    return lambda p: gas.spreading_pressure(p[0]) + gas.loading(p[1]), [4.2, 2.7]


def rmsd_kabsch():
    from rmsd import kabsch_rmsd

    atoms = NOISE[:18].reshape(6, 3)
    return lambda p: kabsch_rmsd(atoms * p, atoms[::-1].copy(), translate=True), [1.1, 0.9, 1.3]


def rmsd_quaternion():
    from rmsd import quaternion_rmsd

    atoms = NOISE[:18].reshape(6, 3)
    return lambda p: quaternion_rmsd(atoms * p, atoms[::-1].copy()), [1.1, 0.9, 1.3]


def seawater_density():
    import seawater

    return lambda p: np.sum(seawater.pden(p[0] + LINE, p[1] - 5 * LINE, 1000 * LINE)), [35, 12]


def seawater_buoyancy():
    import seawater

    depth = 1000 * LINE[:, None]
    return lambda p: np.sum(seawater.bfrq(35 + p[0] * depth / 1e3, 20 - p[1] * depth / 1e3, depth, 30)[0]), [
        1,
        9,
    ]


def modern_robotics_kinematics():
    import modern_robotics as mr

    screws = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T
    return lambda p: np.sum(mr.FKinSpace(np.eye(4), screws, p)[:3, 3] ** 2), [1.2, 3, 0.7]


def modern_robotics_logarithm():
    import modern_robotics as mr

    return lambda p: np.sum(mr.MatrixLog6(mr.MatrixExp6(mr.VecTose3(np.r_[p, 1, 2, 3]))) ** 2), [
        0.3,
        0.5,
        0.7,
    ]


def pytransform3d_slerp():
    from pytransform3d import rotations

    def f(p):
        end = rotations.quaternion_from_euler(p[:3], 0, 1, 2, True)
        return rotations.quaternion_slerp(np.array([1.0, 0, 0, 0]), end, p[3]) @ LINE[:4]

    return f, [0.3, 0.5, 0.7, 0.4]


def pytransform3d_screw():
    from pytransform3d import transformations as rigid

    def f(p):
        pose = rigid.transform_from_exponential_coordinates(p)
        return rigid.transform(rigid.invert_transform(pose), np.array([1.0, 2, 3, 1])) @ LINE[:4]

    return f, [0.3, 0.5, 0.7, 1, 2, 0.5]


def prysm_focus():
    from prysm import coordinates, geometry, polynomials, propagation

    r, t = coordinates.cart_to_polar(*coordinates.make_xy_grid(16, diameter=2))
    pupil, modes = geometry.circle(1, r), [polynomials.zernike_nm(n, m, r, t) for n, m in [(2, 0), (3, 1)]]

    def f(p):
        wave = propagation.Wavefront.from_amp_and_phase(pupil, p[0] * modes[0] + p[1] * modes[1], 0.6, 0.125)
        return np.sum(PICTURE * wave.focus(100, Q=1).intensity.data)

    return f, [40, 25]


def prysm_film():
    from prysm.thinfilm import fresnel_rp, snell_aor

    return lambda p: abs(fresnel_rp(1, p[0], p[1], snell_aor(1, p[0], p[1], False))) ** 2, [1.5, 0.4]


def pypolar_mueller():
    from pypolar import mueller

    def f(p):
        return (
            mueller.op_linear_polarizer(p[0]) @ mueller.op_retarder(p[1], p[2]) @ mueller.stokes_linear(0.2)
        )[0]

    return f, [0.3, 0.7, 1.2]


def pypolar_reflection():
    from pypolar import fresnel

    return lambda p: np.sum(fresnel.R_unpolarized(p[0] - 1j * p[1], LINE)), [1.5, 0.3]


def geographiclib_direct():
    from geographiclib.geodesic import Geodesic

    return lambda p: Geodesic.WGS84.Direct(p[0], 10.0, p[1], 1e6 * p[2])["lon2"], [40, 50, 2]


def geographiclib_inverse():
    from geographiclib.geodesic import Geodesic

    return lambda p: Geodesic.WGS84.Inverse(p[0], p[1], 51.5, -0.5)["s12"], [40, -73]


def tensorly_factors():
    import tensorly

    cube = PICTURE.reshape(4, 8, 8)

    def f(p):
        factors = [p[0] * NOISE[:8].reshape(4, 2), PICTURE[:8, :2] ** p[1], PICTURE[8:, :2]]
        return tensorly.norm(tensorly.cp_to_tensor((None, factors)) - cube)

    return f, [0.5, 1.3]


def tensorly_threshold():
    from tensorly.tenalg.proximal import svd_thresholding

    return lambda p: np.sum(svd_thresholding(PICTURE[:5, :4] ** p[0], p[1]) ** 2), [1.3, 0.15]


def blackscholes_greeks():
    from blackscholes import BlackScholesCall

    def f(p):
        option = BlackScholesCall(S=p[0], K=95.0, T=0.5, r=p[1], sigma=p[2])
        return option.price() + option.vanna()

    return f, [100, 0.03, 0.25]


def blackscholes_straddle():
    from blackscholes import BlackScholesStraddleLong

    return lambda p: BlackScholesStraddleLong(S=p[0], K=95.0, T=p[1], r=0.03, sigma=p[2]).price(), [
        100,
        1,
        0.25,
    ]


def pypfopt_sharpe():
    from pypfopt.objective_functions import sharpe_ratio

    risk = np.cov(NOISE.reshape(4, 10))
    return lambda p: sharpe_ratio(p, 0.2 * LINE[:4], risk), [0.1, 0.2, 0.3, 0.4]


def pypfopt_covariance():
    import pandas as pd
    from pypfopt.risk_models import sample_cov

    def f(p):
        prices = pd.DataFrame(100 + np.cumsum(NOISE.reshape(20, 2) * p, axis=0), columns=["a", "b"])
        return sample_cov(prices).to_numpy().sum()

    return f, [1.2, 0.7]
