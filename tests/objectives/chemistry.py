import itertools
import math

import numpy as np
import pandas as pd
import scipy.linalg as sla
from numpy import cos, exp, log, pi, sin
from numpy.polynomial import Polynomial
from scipy import constants, interpolate, linalg, optimize, special, stats
from scipy.spatial import KDTree, distance
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.spatial.transform import Rotation
from scipy.spatial.transform import Rotation as R


def bicycle_mpc(rng):
    obstacles = [(6.0, 1.0, 1.5), (14.0, -0.5, 2.0)]

    def cost(u):
        u = u.reshape(-1, 2)
        x, y, yaw, v = 0.0, 0.0, 0.0, 4.0
        J = 0.0
        for accel, steer in u:
            steer = max(-0.3, min(0.3, steer))
            x += v * math.cos(yaw) * 0.1
            y += v * math.sin(yaw) * 0.1
            yaw += v / 2.7 * math.tan(steer) * 0.1
            yaw = (yaw + math.pi) % (2 * math.pi) - math.pi
            v += accel * 0.1
            for ox, oy, radius in obstacles:
                gap = math.hypot(x - ox, y - oy) - radius
                if gap < 0.5:
                    J += 50 * (0.5 - gap) ** 2
            J += y**2 + 0.1 * (v - 5) ** 2
        return J + np.sum(np.diff(u, axis=0) ** 2)

    return cost, rng.normal(0, 0.2, 120)


def lennard_jones_box(rng):
    box, cutoff = 4.6, 2.2

    def energy(flat):
        pos = flat.reshape((-1, 3))
        E = 0.0
        for i in range(len(pos) - 1):
            for j in range(i + 1, len(pos)):
                d = pos[i] - pos[j]
                d -= box * np.round(d / box)
                r2 = np.dot(d, d)
                if r2 > cutoff**2:
                    continue
                E += 4 * (r2**-6 - r2**-3) * (1 - r2 / cutoff**2) ** 2
        return E

    return energy, (np.indices((4, 4, 4)).reshape(3, -1).T * 1.15 + rng.normal(0, 0.03, (64, 3))).ravel()


def embedded_atoms(rng):
    r_table = np.linspace(0.5, 6, 60)
    pair = interpolate.interp1d(r_table, (1 - np.exp(2.5 - r_table)) ** 2 - 1, kind="cubic")

    def energy(pos):
        pairs = KDTree(pos).query_pairs(4.0, output_type="ndarray")
        r = np.linalg.norm(pos[pairs[:, 0]] - pos[pairs[:, 1]], axis=1)
        taper = np.cos(np.pi * r / 8) ** 4
        density = np.zeros(len(pos))
        for side in pairs.T:
            np.add.at(density, side, np.exp(-r) * taper)
        return np.sum(pair(r) * taper) - np.sqrt(density).sum()

    return energy, 2.5 * np.indices((5, 5, 5)).reshape(3, -1).T - 5 + rng.normal(0, 0.1, (125, 3))


def hartree_fock_basis(rng):
    def energy(log_exponents):
        a = np.exp(log_exponents)
        p = np.add.outer(a, a)
        S = (np.pi / p) ** 1.5
        h = 3 * np.outer(a, a) / p * S - 4 * np.pi / p
        eri = np.zeros((len(a),) * 4)
        for i, j, k, m in itertools.product(range(len(a)), repeat=4):
            eri[i, j, k, m] = 2 * np.pi**2.5 / (p[i, j] * p[k, m] * np.sqrt(p[i, j] + p[k, m]))
        density, E, previous = np.zeros_like(S), 0.0, 1.0
        while abs(E - previous) > 1e-12:
            F = h + np.einsum("ijkl,kl->ij", eri, density)
            levels, C = linalg.eigh(F, S)
            density = np.outer(C[:, 0], C[:, 0])
            previous, E = E, levels[0] + np.trace(density @ h)
        return E

    return energy, np.log([0.4, 1.6, 5.0, 30.0])


def ligand_docking(rng):
    radii = {"C": 1.9, "N": 1.8, "O": 1.7}
    ligand = [{"element": str(rng.choice(list(radii))), "xyz": rng.normal(0, 1.5, 3)} for _ in range(25)]
    protein, reference = rng.normal(0, 8, (400, 3)), rng.normal(0, 1.5, (25, 3))

    def rmsd(a, b):
        a, b = a - a.mean(0), b - b.mean(0)
        U, _, Vt = np.linalg.svd(a.T @ b)
        if np.linalg.det(U @ Vt) < 0:
            U[:, -1] *= -1
        return np.sqrt(((a @ U @ Vt - b) ** 2).sum() / len(a))

    def score(x):
        turn = linalg.expm(np.cross(np.eye(3), x[:3]))
        coords = np.array([atom["xyz"] for atom in ligand]) * x[6:] @ turn.T + x[3:6]
        gap = cdist(coords, protein) - np.array([radii[atom["element"]] for atom in ligand])[:, None] - 1.8
        repulsion = np.piecewise(gap, [gap < 0], [lambda d: d * d, 0])
        return (0.8 * repulsion - 0.04 * np.exp(-((gap / 0.5) ** 2))).sum() + rmsd(coords, reference)

    return score, np.array([0.3, -0.2, 0.5, 1.0, 0.5, -1.0, 1.0, 1.1, 0.9])


def vapour_equilibrium(rng):
    data = pd.DataFrame({"x": np.linspace(0.05, 0.95, 19)})
    data["T"] = 373 - 40 * data.x + 19 * data.x**2
    antoine = [(8.20417, 1642.89, 230.3), (8.07131, 1730.63, 233.426)]

    def excess_pressure(T, x, a12, a21):
        L12, L21 = math.exp(-a12 / T), math.exp(-a21 / T)
        mix = L12 / (x + L12 * (1 - x)) - L21 / (1 - x + L21 * x)
        gammas = math.exp((1 - x) * mix) / (x + L12 * (1 - x)), math.exp(-x * mix) / (1 - x + L21 * x)
        saturated = [10 ** (A - B / (T - 273.15 + C)) for A, B, C in antoine]
        return np.dot([x, 1 - x], np.multiply(gammas, saturated)) - 760

    def error(a):
        boiling = [optimize.root_scalar(excess_pressure, (x, *a), bracket=[300, 400]).root for x in data["x"]]
        return ((data["T"] - boiling) ** 2).mean()

    return error, np.array([600.0, 50.0])


def ewald_crystal(rng):
    charges = np.tile([1, -1], 16)
    ks = np.array([k for k in np.ndindex(7, 7, 7) if k != (3, 3, 3)]) - 3

    def energy(p):
        cell, fractional = p
        volume = abs(np.linalg.det(cell))
        G = 2 * np.pi * ks @ np.linalg.inv(cell).T
        structure = charges @ np.exp(1j * (fractional @ cell) @ G.T)
        g2 = np.einsum("ki,ki->k", G, G)
        reciprocal = 2 * np.pi / volume * np.sum(np.exp(-g2) / g2 * np.abs(structure) ** 2)
        d = fractional[:, None] - fractional[None]
        r = np.linalg.norm((d - np.rint(d)) @ cell, axis=-1)
        np.fill_diagonal(r, np.inf)
        return reciprocal + 0.5 * np.sum(
            np.outer(charges, charges) * special.erfc(0.5 * r) / r + np.exp(-3 * r)
        )

    return energy, (8 * np.eye(3) + rng.normal(0, 0.2, (3, 3)), rng.random((32, 3)))


def scattering_profile(rng):
    q = np.linspace(0.01, 0.5, 40)
    observed = 3600 * np.exp(-(q**2) * 20) + 60

    def chi2(coords):
        d = pdist(coords)
        intensity = np.zeros_like(q)
        for k, qk in enumerate(q):
            intensity[k] = len(coords) + 2 * np.sum(np.sinc(qk * d / np.pi))
        design = np.c_[intensity, np.ones(len(q))] / observed[:, None]
        fit, *_ = np.linalg.lstsq(design, np.ones(len(q)), rcond=None)
        return np.sum((design @ fit - 1) ** 2) + 0.01 * np.sum((3.8 - d[d < 3.8]) ** 2)

    return chi2, rng.normal(0, 5, (60, 3))


def electronegativity_equalisation(rng):
    symbols = ["C", "O", "H", "H", "H", "H"]
    xyz = rng.normal(size=(6, 3)) * 1.2
    reference = np.array([0.1, -0.6, 0.04, 0.04, 0.04, 0.38])

    def objective(p):
        table = {el: p[3 * i : 3 * i + 3] for i, el in enumerate("CHO")}
        chi, eta, width = np.array([table[s] for s in symbols]).T
        R = squareform(pdist(xyz))
        np.fill_diagonal(R, 1.0)
        J = special.erf(R / np.sqrt(2 * np.add.outer(width**2, width**2))) / R
        J[np.diag_indices_from(J)] = eta + 1 / (np.sqrt(np.pi) * width)
        A = np.block([[J, np.ones((6, 1))], [np.ones((1, 6)), 0]])
        q = np.linalg.solve(A, np.append(-chi, 0))[:-1]
        dipole = q @ xyz
        return np.sqrt(((q - reference) ** 2).mean()) + 0.1 * (np.linalg.norm(dipole) - 0.35) ** 2

    return objective, np.array([0.23, 0.4, 0.75, 0.17, 0.5, 0.4, 0.32, 0.5, 0.65])


def hindered_rotor_levels(rng):
    m = np.arange(-10, 11)
    observed = np.array([0.0, 9.1, 205.0, 294.0, 353.0])
    kT = constants.k * 298.15 / (constants.h * constants.c * 100)

    def objective(p):
        F, V3, V6 = p * [1, 100, 10]
        H = np.diag(F * (m + 0.2) ** 2 + (V3 + V6) / 2)
        for order, V in ((3, V3), (6, V6)):
            H -= V / 4 * (np.eye(m.size, k=order) + np.eye(m.size, k=-order))
        levels = linalg.eigh(H, eigvals_only=True, subset_by_index=[0, 7])
        levels -= levels[0]
        population = special.softmax(-levels / kT)
        entropy = constants.R * stats.entropy(population)
        return np.sum((levels[:5] - observed) ** 2) / 100 + (entropy - 12.0) ** 2

    return objective, np.array([27.0, 3.7, -0.5])


def saxs_rigid_body(rng):
    core, arm = rng.normal(0, 5, (8, 3)), rng.normal(0, 4, (6, 3))
    q = np.linspace(0.02, 0.4, 15)
    observed = 190 * np.exp(-(q**2) * 40) + 14
    sigma = 0.03 * observed

    def objective(x):
        moved = Rotation.from_euler("ZYZ", x[:3]).apply(arm - arm.mean(0)) + x[3:]
        beads = np.vstack((core, moved))
        d = distance.pdist(beads)
        I = len(beads) + 2 * np.sinc(np.multiply.outer(q, d) / np.pi).sum(-1)
        scale, offset = np.polyfit(I, observed, 1, w=1 / sigma)
        chi2 = np.mean(((scale * I + offset - observed) / sigma) ** 2)
        gaps = distance.cdist(core, moved)
        clash = np.sum((6.0 - gaps[gaps < 6.0]) ** 2)
        rg = np.sqrt(np.trace(np.cov(beads, rowvar=False, bias=True)))
        return chi2 + 0.1 * clash + (rg - 11) ** 2

    return objective, np.array([0.3, 0.8, -0.4, 9.0, 2.0, -1.0])


def even_tempered_helium(rng):
    def objective(x):
        alpha = np.geomspace(np.exp(x[0]), np.exp(x[1]), 4)
        p = alpha[:, None] + alpha
        S = (np.pi / p) ** 1.5
        h = 3 * np.outer(alpha, alpha) / p * S - 4 * np.pi / p
        eri = np.zeros((4,) * 4)
        for i, j, k, l in itertools.product(range(4), repeat=4):
            eri[i, j, k, l] = 2 * np.pi**2.5 / (p[i, j] * p[k, l] * np.sqrt(p[i, j] + p[k, l]))
        X = sla.fractional_matrix_power(S, -0.5)
        D, E_old = np.zeros_like(S), 0.0
        for _ in range(50):
            F = h + np.einsum("ijkl,kl", eri, D)
            _, C = np.linalg.eigh(X @ F @ X)
            c = X @ C[:, 0]
            D = np.outer(c, c)
            E = 2 * np.sum(D * h) + np.tensordot(D, np.tensordot(eri, D))
            if abs(E - E_old) < 1e-13:
                break
            E_old = E
        return E

    return objective, np.array([-1.0, 3.2])


def nmr_relaxation_dispersion(rng):
    nu = np.array([50, 100, 200, 400, 800])
    r2_obs = np.array([19.5, 17.8, 14.6, 12.0, 10.7])
    T = 0.04

    def objective(p):
        r2, kex, pb, dw = p[0], 1e3 * p[1], p[2] / 100, 2 * pi * 100 * p[3]
        L = np.array([[-r2 - kex * pb, kex * (1 - pb)], [kex * pb, -r2 - kex * (1 - pb)]], dtype=complex)
        L[1, 1] += 1j * dw
        vals, vecs = np.linalg.eig(L)
        model = np.empty(len(nu))
        for i, f in enumerate(nu):
            P = vecs @ np.diag(exp(vals / (4 * f))) @ np.linalg.inv(vecs)
            echo = P @ P.conj() @ P.conj() @ P
            M = np.linalg.matrix_power(echo, int(round(T * f))) @ [1 - pb, pb]
            model[i] = -log(M[0].real / (1 - pb)) / T
        return ((model - r2_obs) ** 2).sum() / 0.3**2

    return objective, np.array([10.0, 1.2, 3.0, 1.3])


def ring_pucker_restraints(rng):
    ang = np.arange(6) * pi / 3
    ring = np.c_[1.45 * cos(ang), 1.45 * sin(ang), 0.25 * (-1) ** np.arange(6)] + rng.normal(0, 0.05, (6, 3))
    couplings = [3.5, 4.1, 3.0, 3.8, 4.4, 3.2]

    def dihedral(p0, p1, p2, p3):
        b0, b1, b2 = p0 - p1, p2 - p1, p3 - p2
        b1 /= np.linalg.norm(b1)
        v, w = b0 - np.dot(b0, b1) * b1, b2 - np.dot(b2, b1) * b1
        return math.atan2(np.dot(np.cross(b1, v), w), np.dot(v, w))

    def objective(flat):
        xyz = flat.reshape(6, 3)
        bonds = np.linalg.norm(xyz - np.roll(xyz, 1, 0), axis=-1)
        energy = 300 * np.square(bonds - 1.53).sum()
        for i, J in enumerate(couplings):
            phi = dihedral(*xyz.take(range(i, i + 4), axis=0, mode="wrap"))
            energy += (np.polyval([7.8, -1.0, 1.4], cos(phi)) - J) ** 2
        centred = xyz - xyz.mean(axis=0)
        z = centred @ np.linalg.svd(centred)[2][-1]
        _, rssd = R.align_vectors(ring * [1, 1, 1.2], centred)
        return energy + 20 * abs(np.fft.fft(z)[2]) ** 2 + rssd**2

    return objective, ring.ravel()


def bond_order_cluster(rng):
    start = np.array([[1, 1, 0], [1, -1, 0.2], [0, 1, 1], [-1, 0, 1], [0.1, -1, -1], [-1, 1, 0.3]]) * 0.8

    def objective(flat):
        pos = flat.reshape(-1, 3)
        r = np.linalg.norm(pos, axis=1)
        polar, azimuth = np.arccos(pos[:, 2] / r), np.arctan2(pos[:, 1], pos[:, 0])
        q4m = [special.sph_harm_y(4, m, polar, azimuth).mean() for m in range(-4, 5)]
        q4 = np.sqrt(4 * np.pi / 9 * np.sum(np.abs(q4m) ** 2))
        i, j = np.triu_indices(len(pos), 1)
        d = np.r_[r, np.linalg.norm(pos[i] - pos[j], axis=1)]
        return np.sum((1 - np.exp(-2 * (d - 1.15))) ** 2) + 20 * (q4 - 0.76) ** 2

    return objective, start.ravel() + rng.normal(0, 0.03, 18)


def vapour_pressure_cubic_eos(rng):
    T = np.array([280.0, 310.0, 340.0])
    p_obs = np.array([5.8e5, 12.7e5, 24.3e5])
    Tc, Pc = 369.8, 42.5e5

    def objective(x):
        err = np.zeros(3)
        for i, (t, p) in enumerate(zip(T, p_obs)):
            alpha = (1 + np.polynomial.polynomial.polyval(1 - np.sqrt(t / Tc), [0, *x])) ** 2
            A = 0.45724 * alpha * (Tc / t) ** 2 * p / Pc
            B = 0.0778 * Tc / t * p / Pc
            cubic = np.polynomial.Polynomial([B**3 + B**2 - A * B, A - 3 * B**2 - 2 * B, B - 1, 1])
            Z = np.sort(cubic.roots().real)[[0, -1]]
            ln_phi = Z - 1 - np.log(Z - B) - A / (2**1.5 * B) * np.log((Z + 2.414 * B) / (Z - 0.414 * B))
            err[i] = np.subtract(*ln_phi)
        return 1e4 * err @ err

    return objective, np.array([0.62, -0.05])


def water_cluster_rigid(rng):
    monomer = np.array([[0, 0, 0], [0.757, 0.586, 0], [-0.757, 0.586, 0]])
    q = np.tile([-0.834, 0.417, 0.417], 3)
    mol = np.repeat(np.arange(3), 3)

    def energy(x):
        coords = np.concatenate(
            [Rotation.from_euler("zyz", row[3:]).apply(monomer) + row[:3] for row in x.reshape(3, 6)]
        )
        r = squareform(pdist(coords))
        np.fill_diagonal(r, np.inf)
        coulomb = 332.06 * np.outer(q, q) / r
        coulomb[mol[:, None] == mol] = 0
        sr6 = (3.1507 / r[::3, ::3]) ** 6
        return np.triu(coulomb).sum() + 2 * 0.1521 * np.sum(sr6**2 - sr6)

    return energy, np.array(
        [0, 0, 0, 0.1, 0.5, 0.3, 2.9, 0.1, 0.2, 1.0, 0.7, -0.4, 1.4, 2.6, -0.1, -0.8, 1.2, 2.0]
    )


def h2_gaussian_basis(rng):
    def boys(t):
        return special.hyp1f1(0.5, 1.5, -t)

    def energy(x):
        R = x[0]
        basis = [(a, c) for c in (-R / 2, R / 2) for a in np.exp(x[1:])]
        n = len(basis)
        S, H = np.zeros((n, n)), np.zeros((n, n))
        for i, (a, A) in enumerate(basis):
            for j, (b, B) in enumerate(basis[: i + 1]):
                p, mu = a + b, a * b / (a + b)
                K = np.exp(-mu * (A - B) ** 2)
                P = (a * A + b * B) / p
                S[i, j] = S[j, i] = (np.pi / p) ** 1.5 * K
                V = -2 * np.pi / p * K * sum(boys(p * (P - C) ** 2) for C in (-R / 2, R / 2))
                H[i, j] = H[j, i] = mu * (3 - 2 * mu * (A - B) ** 2) * S[i, j] + V
        return linalg.eigh(H, S, eigvals_only=True, subset_by_index=[0, 0])[0] + 1 / R

    return energy, np.array([2.0, -1.2, 0.4])


def butane_force_field(rng):
    start = np.array([[0, 1.45, 0.1], [0, 0, 0], [1.45, -0.5, 0], [1.9, -1.2, 1.25]])
    torsion = Polynomial([9.28, 12.16, -13.12, -3.06, 26.24, -31.5])

    def unit(v):
        return v / math.sqrt(np.inner(v, v))

    def energy(flat):
        xyz = flat.reshape(-1, 3)
        terms = {"bond": 0.0, "angle": 0.0}
        for p, q in itertools.pairwise(xyz):
            terms["bond"] += 1100 * (math.dist(p, q) - 1.53) ** 2
        for i in (1, 2):
            theta = math.acos(np.clip(unit(xyz[i - 1] - xyz[i]) @ unit(xyz[i + 1] - xyz[i]), -1, 1))
            terms["angle"] += 0.08 * (math.degrees(theta) - 112) ** 2
        b1, b2, b3 = np.diff(xyz, axis=0)
        n1, n2 = np.cross(b1, b2), np.cross(b2, b3)
        phi = math.atan2(np.dot(np.cross(n1, n2), unit(b2)), np.dot(n1, n2))
        terms["torsion"] = torsion(math.cos(phi - math.pi))
        _, rmsd = Rotation.align_vectors(start - start.mean(0), xyz - xyz.mean(0))
        return sum(terms.values()) + 5 * rmsd**2

    return energy, start.ravel() + 0.08 * np.sin(np.arange(12))


def morse_vibrational_levels(rng):
    r = np.linspace(0.8, 2.4, 40)
    h = r[1] - r[0]
    observed = np.array([2886.0, 5668.0, 8347.0])
    kinetic = 17.2 / h**2

    def chi2(p):
        De, a, re = p * [1e4, 1, 1]
        V = De * np.expm1(-a * (r - re)) ** 2
        E, psi = linalg.eigh_tridiagonal(
            2 * kinetic + V, -kinetic * np.ones(len(r) - 1), select="i", select_range=(0, 3)
        )
        B = 17.2 * (psi**2 / r[:, None] ** 2).sum(axis=0)
        slope, intercept = np.polyfit(np.arange(4) + 0.5, B, 1)
        return np.sum(((E[1:] - E[0] - observed) / 100) ** 2) + (intercept - 10.59) ** 2 + (slope + 0.3) ** 2

    return chi2, np.array([3.8, 1.85, 1.28])


LARGE = (
    bicycle_mpc,
    lennard_jones_box,
    embedded_atoms,
    hartree_fock_basis,
    ligand_docking,
    vapour_equilibrium,
    ewald_crystal,
    scattering_profile,
)
