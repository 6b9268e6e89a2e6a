"""Two cases for each of 20 other packages."""

import numpy as np

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=40)
LINE = np.linspace(0.1, 1, 12)


def galpy_rotation_curve():
    from galpy.potential import MiyamotoNagaiPotential, vcirc

    return lambda p: np.sum(vcirc(MiyamotoNagaiPotential(amp=p[0], a=p[1], b=p[2]), 2 * LINE)), [1, 0.5, 0.04]


def galpy_halo():
    from galpy.potential import NFWPotential

    halo = NFWPotential(a=4.5, normalize=0.35)
    return lambda p: halo(p[0], p[1]) + halo.Rforce(p[0], p[1]), [1.1, 0.2]


def miepython_extinction():
    import miepython

    return lambda p: miepython.efficiencies_mx(complex(p[0], -p[1]), p[2])[0], [1.5, 0.1, 2.2]


def miepython_rayleigh():
    from miepython import rayleigh

    return lambda p: rayleigh.efficiencies_mx(complex(p[0], -p[1]), p[2])[1], [1.5, 0.1, 0.2]


def bruges_reflectivity():
    from bruges.reflection import zoeppritz_rpp

    return lambda p: np.sum(np.abs(zoeppritz_rpp(2500.0, 1200.0, 2300.0, *p, 30 * LINE)) ** 2), [
        2800,
        1500,
        2400,
    ]


def bruges_fluid_substitution():
    from bruges.rockphysics import avseth_fluidsub

    return lambda p: avseth_fluidsub(p[0], 1500.0, 2200.0, p[1], 1000.0, 250.0, 37e9, 2.25e9, 0.1e9).Vp, [
        3000,
        0.25,
    ]


def pyet_vapour():
    import pyet

    return lambda p: np.sum(pyet.calc_vpc(p[0] + 5 * LINE) / pyet.calc_psy(pyet.calc_press(p[1]))), [15, 400]


def pyet_makkink():
    import pandas as pd
    import pyet

    days = pd.date_range("2020-06-01", periods=12)
    warmth, sun = pd.Series(15 + 5 * LINE, days), pd.Series(10 + 10 * LINE, days)
    return lambda p: pyet.makkink(warmth + p[0], p[1] * sun, elevation=100.0).sum(), [1, 0.9]


def thermo_equation_of_state():
    from thermo.eos import PR

    return lambda p: 1e4 * PR(Tc=507.6, Pc=3025000.0, omega=0.2975, T=p[0], P=p[1]).V_l, [400, 1e6]


def thermo_activity():
    from thermo.nrtl import NRTL_gammas

    return lambda p: sum(NRTL_gammas([0.3, 0.7], [[0, p[0]], [p[1], 0]], [[0, 0.3], [0.3, 0]])), [-0.2, 1.9]


def empyrical_sharpe():
    import empyrical

    return lambda w: empyrical.sharpe_ratio(0.01 * (NOISE.reshape(20, 2) + 0.2) @ w), [0.6, 0.4]


def empyrical_drawdown():
    import empyrical

    def f(w):
        returns = 0.01 * NOISE.reshape(20, 2) @ w
        return empyrical.max_drawdown(returns) + empyrical.downside_risk(returns)

    return f, [0.6, 0.4]


def skfem_conduction():
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    load = skfem.LinearForm(lambda v, _: v).assemble(basis)

    def f(p):
        stiffness = skfem.BilinearForm(
            lambda u, v, w: (p[0] + p[1] * w.x[0]) * dot(grad(u), grad(v))
        ).assemble(basis)
        return load @ skfem.solve(*skfem.condense(stiffness, load, D=basis.get_dofs()))

    return f, [1, 0.5]


def skfem_functional():
    import skfem

    basis = skfem.Basis(skfem.MeshLine(LINE), skfem.ElementLineP1())
    energy = skfem.Functional(lambda w: w["u"] ** 2 + w["u"].grad[0] ** 2)
    return lambda p: energy.assemble(basis, u=basis.interpolate(p[0] * np.sin(p[1] * LINE))), [1, 2]


def networkx_shortest_path():
    import networkx as nx

    def f(p):
        graph = nx.Graph()
        graph.add_weighted_edges_from([(0, 1, p[0]), (1, 2, p[1]), (0, 2, p[2]), (2, 3, p[0] * p[1])])
        return nx.dijkstra_path_length(graph, 0, 3)

    return f, [1, 2, 4]


def networkx_spectrum():
    import networkx as nx

    def f(p):
        graph = nx.cycle_graph(4)
        for edge, weight in zip(graph.edges, p, strict=True):
            graph.edges[edge]["weight"] = weight
        matrix = nx.to_numpy_array(graph)
        return np.linalg.eigvalsh(np.diag(matrix.sum(1)) - matrix)[1]

    return f, [1, 2, 3, 5]


def pyromat_enthalpy():
    import pyromat

    air = pyromat.get("ig.N2")
    return lambda p: np.sum(air.h(T=p[0] + 100 * LINE) - 300 * air.s(T=p[0], p=p[1])), [400, 2]


def pyromat_units():
    import pyromat

    return lambda p: pyromat.units.energy(p[0] * p[1], from_units="BTU", to_units="kJ"), [3, 2]


def iapws_water():
    from iapws import IAPWS97

    return lambda p: IAPWS97(T=p[0], P=p[1]).h, [400, 5]


def iapws_viscosity():
    from iapws import _Viscosity

    return lambda p: 1e3 * _Viscosity(p[0], p[1]), [998, 298.15]


def pygam_deviance():
    from pygam.distributions import PoissonDist
    from pygam.links import LogLink

    counts, family, link = np.arange(12.0), PoissonDist(), LogLink()
    return lambda p: np.sum(family.deviance(counts, link.mu(p[0] + p[1] * LINE, family))), [0.5, 2]


def pygam_basis():
    from pygam.utils import b_spline_basis

    def f(p):
        basis = b_spline_basis(p[0] * LINE ** p[1], np.array([0.0, 1.0]), 6, sparse=False, periodic=False)
        return np.sum(basis @ np.arange(6.0) ** 2)

    return f, [0.9, 1.2]


def skrf_line():
    from skrf import tlineFunctions

    return lambda p: np.sum(np.abs(tlineFunctions.zl_2_zin(50, p[0] + 1j * p[1], 1j * LINE))), [75, 20]


def skrf_scattering():
    from skrf.network import z2s

    def f(p):
        impedance = np.array([[[p[0] + p[1], p[1]], [p[1], p[0] + p[1]]]], dtype=complex)
        return np.abs(z2s(impedance, 50)[0, 1, 0])

    return f, [10, 80]


def periodictable_mixture():
    import periodictable

    return lambda p: (p[0] * periodictable.formula("H2O") + p[1] * periodictable.formula("NaCl")).mass, [
        3,
        0.5,
    ]


def periodictable_scattering():
    import periodictable

    return lambda p: periodictable.neutron_sld("SiO2", density=p[0], wavelength=p[1])[0], [2.2, 4.75]


def emcee_autocorrelation():
    from emcee import autocorr

    return lambda p: np.sum(autocorr.function_1d(NOISE + p[0] * np.sin(p[1] * np.arange(40)))[:5]), [1, 0.3]


def emcee_ball():
    from emcee import State

    return lambda p: np.sum(State(np.outer(LINE, p), copy=True).coords ** 2), [1, 0.3]


def pyloudnorm_loudness():
    import pyloudnorm

    sound, meter = 0.1 * RNG.normal(size=8000), pyloudnorm.Meter(8000)
    return lambda p: meter.integrated_loudness(p[0] * np.tanh(p[1] * sound)), [1, 2]


def pyloudnorm_filter():
    import pyloudnorm

    return lambda p: np.sum(
        pyloudnorm.IIRfilter(p[0], 0.7, p[1], 8000, "peaking").apply_filter(NOISE) ** 2
    ), [3, 900]


def transforms3d_angles():
    from transforms3d import euler

    return lambda p: np.sum(
        np.array(euler.mat2euler(euler.euler2mat(*p) @ euler.euler2mat(0.1, 0.2, 0.3))) ** 2
    ), [0.3, 0.5, 0.7]


def transforms3d_quaternions():
    from transforms3d import quaternions

    return lambda p: quaternions.rotate_vector([1.0, 2, 3], quaternions.axangle2quat(p[:3], p[3]))[0], [
        1,
        2,
        0.5,
        0.8,
    ]


def pymap3d_range():
    import pymap3d

    return lambda p: pymap3d.geodetic2aer(p[0], p[1], p[2], 42.0, -82.0, 200.0)[2], [42.5, -81.5, 9000]


def pymap3d_vincenty():
    from pymap3d import vincenty

    return lambda p: vincenty.vdist(p[0], p[1], 48.9, 2.4)[0], [40.7, -74]


def lifelines_likelihood():
    from lifelines import WeibullFitter

    fitter, durations = WeibullFitter(), 5 * LINE
    return lambda p: np.sum(fitter._cumulative_hazard(p, durations)), [3, 1.4]


def lifelines_survival():
    from lifelines.utils.safe_exp import safe_exp

    return lambda p: np.sum(safe_exp(-((LINE / p[0]) ** p[1]))), [3, 1.4]


def solposx_refraction():
    from solposx import refraction

    return lambda p: np.sum(refraction.hughes(p[0] * LINE, pressure=p[1], temperature=12.0)), [40, 101000]


def solposx_position():
    import pandas as pd
    from solposx import solarposition

    times = pd.date_range("2020-06-01 08:00", periods=8, freq="h", tz="UTC")
    return lambda p: solarposition.psa(times, p[0], p[1])["elevation"].sum(), [45, 10]


def mibian_call():
    import mibian

    return lambda p: mibian.BS([p[0], 100, 3, 90], volatility=p[1]).callPrice, [102, 25]


def mibian_currency():
    import mibian

    return lambda p: mibian.GK([p[0], 1.45, 1, 2, 30], volatility=p[1]).putDelta, [1.46, 20]
