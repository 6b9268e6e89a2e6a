import math
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import scipy.linalg as sla
import scipy.sparse
import scipy.sparse as sps
from numpy import pi, sqrt
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, stats
from scipy.sparse.linalg import cg, eigsh, spsolve

GRAVITY = 9.81


def rigid_registration(rng):
    fixed = ndimage.gaussian_filter(rng.random((96, 96)), 3)
    moving = np.roll(fixed, (2, -1), (0, 1))

    def dissimilarity(p):
        c, s = np.cos(p[0]), np.sin(p[0])
        rotation = p[3] * np.array([[c, -s], [s, c]])
        centre = np.array(fixed.shape) / 2
        warped = ndimage.affine_transform(
            moving, rotation, centre - rotation @ centre + p[1:3], mode="mirror"
        )
        return 1 - np.corrcoef(warped[8:-8, 8:-8].flatten(), fixed[8:-8, 8:-8].flatten())[0, 1]

    return dissimilarity, np.array([0.05, 1.3, -0.4, 1.02])


def truss_sizing(rng):
    nodes = np.array([(i, j) for i in range(12) for j in (0, 1)], dtype=float)
    bars = [(a, b) for a in range(24) for b in range(a + 1, 24) if np.linalg.norm(nodes[a] - nodes[b]) < 1.5]

    def compliance(areas):
        K = np.zeros((48, 48))
        weight = 0
        for e, (a, b) in enumerate(bars):
            dx, dy = nodes[b] - nodes[a]
            L = math.sqrt(dx * dx + dy * dy)
            t = np.array([-dx, -dy, dx, dy]) / L
            dofs = [2 * a, 2 * a + 1, 2 * b, 2 * b + 1]
            K[np.ix_(dofs, dofs)] += 2e3 * areas[e] / L * np.outer(t, t)
            weight += GRAVITY * areas[e] * L
        f = np.zeros(48)
        f[-1] = -10
        free = np.setdiff1d(np.arange(48), [0, 1, 2, 3])
        u = np.zeros(48)
        u[free] = sla.solve(K[free][:, free], f[free], assume_a="pos")
        return f @ u + 0.01 * weight

    return compliance, rng.uniform(0.5, 2, len(bars))


def beam_frequencies(rng):
    n, targets = 10, np.array([8.0, 52.0, 140.0])

    def element(depth, L):
        k = [[12, 6 * L, -12, 6 * L], [6 * L, 4 * L * L, -6 * L, 2 * L * L]]
        k += [[-12, -6 * L, 12, -6 * L], [6 * L, 2 * L * L, -6 * L, 4 * L * L]]
        return 7e10 * depth**3 / 12 / L**3 * np.array(k), 2700 * depth * L * np.diag([1, L * L / 12] * 2) / 2

    def mismatch(depths):
        K, M = sparse.lil_matrix((2 * n + 2, 2 * n + 2)), np.zeros((2 * n + 2, 2 * n + 2))
        for e in range(n):
            ke, me = element(depths[e], 1 / n)
            block = slice(2 * e, 2 * e + 4)
            K[block, block] += ke
            M[block, block] += me
        w2 = linalg.eigh(K.toarray()[2:, 2:], M[2:, 2:], eigvals_only=True, subset_by_index=[0, 2])
        return np.sum((np.sqrt(w2) / (2 * np.pi) / targets - 1) ** 2)

    return mismatch, rng.uniform(0.02, 0.04, n)


def seismic_damper(rng):
    ground = signal.sosfilt(signal.butter(2, 0.1, output="sos"), rng.normal(0, 5, 2000))

    def peak_drift(x):
        s = SimpleNamespace(u=0.0, v=0.0, force=0.0, peak=0.0)
        stiffness, strength, damping = x
        work = defaultdict(float)
        for ag in ground:
            s.v += 0.01 * (-ag - damping * s.v - s.force - 2 * s.u)
            s.u += 0.01 * s.v
            trial = s.force + stiffness * 0.01 * s.v
            if abs(trial) > strength:
                s.force = np.sign(trial) * strength
                work["plastic"] += abs(trial - s.force) / stiffness * strength
            else:
                s.force = trial
            work["viscous"] += damping * s.v**2 * 0.01
            s.peak = max(s.peak, abs(s.u))
        return s.peak + work["plastic"] / sum(work.values())

    return peak_drift, np.array([40.0, 0.8, 0.5])


def laminate_buckling(rng):
    Q = np.array([[140.0, 3, 0], [3, 10, 0], [0, 0, 5]])

    def rotated(angle):
        c, s = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        T = np.matrix([[c * c, s * s, c * s], [s * s, c * c, -c * s], [-2 * c * s, 2 * c * s, c * c - s * s]])
        return T.T * Q * T

    def negative_load(angles):
        plies = list(angles) + list(angles)[::-1]
        z = np.linspace(-1, 1, len(plies) + 1)
        D = sum(rotated(a) * (z[k + 1] ** 3 - z[k] ** 3) / 3 for k, a in enumerate(plies))
        loads = [
            D[0, 0] * (m / 2) ** 2 + 2 * (D[0, 1] + 2 * D[2, 2]) * n**2 + D[1, 1] * n**4 * (2 / m) ** 2
            for m in range(1, 6)
            for n in range(1, 4)
        ]
        return -min(loads)

    return negative_load, rng.uniform(-60, 60, 8)


def membrane_thickness(rng):
    n = 24
    D = scipy.sparse.diags([-1.0, 1.0], [-1, 0], shape=(n + 1, n))
    G = scipy.sparse.vstack([scipy.sparse.kron(D, np.eye(n)), scipy.sparse.kron(np.eye(n), D)]).tocsr()
    pressure = np.ones(n * n)

    def stress_norm(thickness):
        K = G.T @ scipy.sparse.diags(abs(G) @ thickness / 2) @ G
        deflection, info = cg(K, pressure, rtol=1e-12)
        assert info == 0, "the solver did not converge"
        return np.linalg.norm(G @ deflection, ord=8) + thickness.mean()

    return stress_norm, rng.uniform(0.5, 1.5, n * n)


def cable_net(rng):
    n = 10
    grid = np.arange(n * n).reshape(n, n)
    ends = np.vstack(
        [np.c_[grid[:-1].ravel(), grid[1:].ravel()], np.c_[grid[:, :-1].ravel(), grid[:, 1:].ravel()]]
    )
    C = sps.csc_matrix((np.tile([1.0, -1.0], len(ends)), (np.repeat(range(len(ends)), 2), ends.ravel())))
    free = np.isin(grid.ravel(), grid[1:-1, 1:-1])
    i, j = np.divmod(grid.ravel(), n)
    xyz = np.c_[i, j, 0.1 * (i - 4.5) * (j - 4.5)]

    def force_spread(q):
        D = (C.T @ sps.diags(q) @ C).toarray()
        shape = xyz.copy()
        shape[free] = np.linalg.solve(
            D[np.ix_(free, free)], [0, 0, -0.1] - D[np.ix_(free, ~free)] @ xyz[~free]
        )
        forces = q * np.linalg.norm(C @ shape, axis=1)
        return np.std(forces) / np.median(forces) + 0.01 * np.ptp(shape[free, 2])

    return force_spread, rng.uniform(1, 2, len(ends))


def fatigue_crack(rng):
    loads = rng.rayleigh(60, 3000).tolist()

    def final_length(p):
        log_c, m, a = p
        largest_zone = 0
        for stress in loads:
            dK = stress * math.sqrt(math.pi * a / math.cos(math.pi * a / 0.2))
            zone = (dK / 350) ** 2 / math.pi
            if a + zone >= largest_zone:
                largest_zone, retardation = a + zone, 1
            else:
                retardation = (zone / (largest_zone - a)) ** 1.3
            a += retardation * 10**log_c * pow(dK, m)
            if dK > 90:
                return 1.0
        return math.log(a)

    return final_length, np.array([-9.5, 3.0, 0.005])


def laminate_ply_angles(rng):
    E1, E2, G12, nu12, ply = 140e3, 10e3, 5e3, 0.3, 0.125
    Q = np.linalg.inv([[1 / E1, -nu12 / E1, 0], [-nu12 / E1, 1 / E2, 0], [0, 0, 1 / G12]])
    a, b = 400.0, 250.0

    def qbar(deg):
        c, s = math.cos(math.radians(deg)), math.sin(math.radians(deg))
        T = np.matrix([[c * c, s * s, 2 * c * s], [s * s, c * c, -2 * c * s], [-c * s, c * s, c * c - s * s]])
        return np.asarray(T.I * Q * T.I.T)

    def objective(angles):
        stack = list(angles) + list(reversed(angles))
        z = ply * (np.arange(len(stack) + 1) - len(stack) / 2)
        D = sum(qbar(th) * (z1**3 - z0**3) / 3 for th, z0, z1 in zip(stack, z, z[1:]))
        loads = [
            np.pi**2
            * (D[0, 0] * (m / a) ** 2 + 2 * (D[0, 1] + 2 * D[2, 2]) / b**2 + D[1, 1] * (a / m) ** 2 / b**4)
            for m in range(1, 5)
        ]
        return -min(loads) + 1e-4 * np.hypot(D[0, 2], D[1, 2])

    return objective, np.array([40.0, -50.0, 15.0, 80.0])


def cable_net_form_finding(rng):
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    n = 4
    ids = np.arange(n * n).reshape(n, n)
    edges = np.r_[np.c_[ids[:, :-1].ravel(), ids[:, 1:].ravel()], np.c_[ids[:-1].ravel(), ids[1:].ravel()]]
    m = len(edges)
    C = sparse.coo_matrix((np.tile([1.0, -1.0], m), (np.repeat(np.arange(m), 2), edges.ravel()))).tocsc()
    fixed = [0, 3, 12, 15]
    free = np.setdiff1d(ids, fixed)
    anchors = np.array([[0, 0, 0], [3, 0, 1.5], [0, 3, 1.5], [3, 3, 0.0]])

    def objective(q):
        D = C.T @ sparse.diags(q) @ C
        xyz = np.zeros((n * n, 3))
        xyz[fixed] = anchors
        load = np.tile([0, 0, -0.1], (len(free), 1))
        xyz[free] = spsolve(D[free][:, free].tocsc(), load - D[free][:, fixed] @ anchors)
        lengths = np.linalg.norm(C @ xyz, axis=1)
        return np.std(q * lengths) + np.sum((lengths - 0.9) ** 2)

    return objective, np.linspace(1.0, 2.0, m)


def shear_frame_model_updating(rng):
    masses = np.array([2.0, 2.0, 1.8, 1.5])
    f_test = np.array([1.7, 4.7, 7.0])
    shapes_test = np.sin(np.outer(np.arange(1, 5), [1, 3, 5]) * np.pi / 9)

    def objective(theta):
        k = 1800 * theta
        K = np.zeros((5, 5))
        for e, ke in enumerate(k):
            K[np.ix_([e, e + 1], [e, e + 1])] += ke * np.array([[1, -1], [-1, 1]])
        K = np.delete(np.delete(K, 0, 0), 0, 1)
        lam, phi = sla.eig(K, np.diag(masses))
        order = lam.real.argsort()[:3]
        f, phi = np.sqrt(lam.real[order]) / (2 * np.pi), phi[:, order]
        mac = np.abs(phi.T @ shapes_test) ** 2 / np.outer((phi**2).sum(0), (shapes_test**2).sum(0))
        return np.sum((f / f_test - 1) ** 2) + np.sum(1 - np.diag(mac)) + 0.01 * np.sum((theta - 1) ** 2)

    return objective, np.array([1.05, 0.9, 1.1, 0.95])


def concrete_section_reliability(rng):
    class Section:
        fc, fy, Es = 30.0, 500.0, 200e3

        def __init__(self, b, h, As):
            self.b, self.h, self.As = b, h, As
            self.y = np.linspace(0, h, 31)

        def forces(self, x):
            eps = 0.0035 * (x - self.y) / x
            stress = np.select(
                [eps <= 0, eps < 0.002], [0.0, self.fc * (1 - (1 - eps / 0.002) ** 2)], self.fc
            )
            steel = self.As * np.clip(self.Es * 0.0035 * (0.9 * self.h - x) / x, -self.fy, self.fy)
            N = self.b * np.trapezoid(stress, self.y) - steel
            return N, steel * 0.9 * self.h - self.b * np.trapezoid(stress * self.y, self.y)

    def objective(v):
        sec = Section(*(v * [100, 100, 1000]))
        depth = optimize.bisect(lambda x: sec.forces(x)[0], 5.0, sec.h, xtol=1e-12)
        capacity = sec.forces(depth)[1] / 1e6
        beta = -stats.norm.ppf(stats.gumbel_r.sf(capacity, loc=150, scale=25))
        return v[0] * v[1] * 0.1 + 0.8 * v[2] + 5 * (beta - 3.8) ** 2

    return objective, np.array([3.0, 5.5, 1.5])


def tuned_damper_fatigue(rng):
    f = np.linspace(0.2, 3, 80)
    wind = 4 * f / (1 + 70 * f**2) ** (5 / 6)

    def objective(x):
        d = SimpleNamespace(m=x[0], w=2 * pi * x[1], zeta=x[2])
        k, c = d.m * d.w**2, 2 * d.zeta * d.m * d.w
        M = np.diag([1.0, d.m])
        K = np.array([[(2 * pi) ** 2 + k, -k], [-k, k]])
        C = np.array([[0.12 + c, -c], [-c, c]])
        w = 2 * pi * f.reshape(-1, 1, 1)
        H = np.linalg.inv(K + 1j * w * C - w**2 * M)
        psd = 1e4 * np.absolute(H[:, 0, 0]) ** 2 * wind
        m0, m2, m4 = (integrate.simpson(psd * f**j, x=f) for j in (0, 2, 4))
        damage = sqrt(m2 / m0) * (2 * sqrt(2 * m0)) ** 3 * math.gamma(1 + 3 / 2)
        bandwidth = sqrt(1 - m2**2 / (m0 * m4))
        return math.log10(damage * (0.83 + 0.17 * (1 - bandwidth) ** 2.4)) + 5 * d.m

    return objective, np.array([0.03, 0.96, 0.1])


def pile_on_soil_springs(rng):
    n, length = 20, 12.0
    z = np.linspace(0, length, n)
    h = z[1]
    D2 = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(n - 2, n)).toarray() / h**2

    def objective(x):
        diameter = np.interp(z, [0, x[3], length], x[:3])
        EI = 3e7 * pi * diameter**4 / 64
        K = D2.T @ (EI[1:-1, None] * D2) * h
        pu = 60 * diameter * (1 + z) * h
        load = np.zeros(n)
        load[0] = 250.0
        y = np.zeros(n)
        residual = load.copy()
        while np.abs(residual).max() > 1e-7:
            tangent = K + np.diag(pu / 0.01 / np.cosh(y / 0.01) ** 2)
            y += linalg.cho_solve(linalg.cho_factor(tangent), residual)
            residual = load - K @ y - pu * np.tanh(y / 0.01)
        moment = EI[1:-1] * np.diff(y, 2) / h**2
        return 100 * y[0] + 0.2 * np.sum(diameter**2) * h + 1e-3 * np.linalg.norm(moment, 8)

    return objective, np.array([0.9, 0.8, 0.6, 5.3])


def shallow_arch_snap_through(rng):
    n = 10
    xs = np.linspace(0, 10, n + 1)

    def objective(p):
        rise = np.sin(np.outer(xs, [1, 3]) * np.pi / 10) @ p[:2]
        ds = np.hypot(np.diff(xs), np.diff(rise))
        depth = p[2] + p[3] * np.cos(2 * np.pi * xs[1:-1] / 10)
        curvature = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n - 1, n - 1))
        K = (curvature.T @ sparse.diags(3e4 * depth**3 / 12) @ curvature).toarray()
        critical = linalg.eigh(K, -curvature.toarray(), eigvals_only=True)[1]
        moment = integrate.cumulative_simpson(5 - xs, x=xs, initial=0)
        thrust = moment @ rise / (rise @ rise)
        return ds.sum() * depth.mean() + 20 * thrust / critical + np.abs(moment - thrust * rise).max()

    return objective, np.array([1.2, 0.06, 0.3, 0.03])


def bouc_wen_isolator(rng):
    t = np.linspace(0, 2, 31)
    disp = 0.05 * np.sin(2 * np.pi * t) * t
    measured = 300 * disp + 8 * np.tanh(60 * np.gradient(disp))

    def objective(p):
        k, strength, beta, gamma, n = p
        z = np.zeros_like(disp)
        for i, dx in enumerate(np.diff(disp) / 0.03, start=1):
            z[i] = z[i - 1] + dx * (1 - abs(z[i - 1]) ** n * (beta * np.sign(dx * z[i - 1]) + gamma))
        force = k * disp + strength * z
        energy = [np.trapezoid(f, disp) for f in (force, measured)]
        r2 = 1 - np.var(force - measured) / np.var(measured)
        return -r2 + (energy[0] / energy[1] - 1) ** 2

    return objective, np.array([280.0, 7.0, 0.55, 0.4, 1.6])


def tapered_beam_frequency(rng):
    ne, L, E, rho = 5, 0.4, 70e9, 2700
    k0 = np.array(
        [
            [12, 6 * L, -12, 6 * L],
            [6 * L, 4 * L * L, -6 * L, 2 * L * L],
            [-12, -6 * L, 12, -6 * L],
            [6 * L, 2 * L * L, -6 * L, 4 * L * L],
        ]
    )

    def objective(h_cm):
        h = np.asarray(h_cm, dtype=float) / 100
        K = sps.lil_matrix((2 * ne + 2, 2 * ne + 2))
        m = np.zeros(2 * ne + 2)
        for e in range(ne):
            dofs = np.arange(2 * e, 2 * e + 4)
            K[np.ix_(dofs, dofs)] += E * 0.05 * h[e] ** 3 / 12 / L**3 * k0
            m[dofs] += rho * 0.05 * h[e] * L * np.array([0.5, L * L / 78, 0.5, L * L / 78])
        K = K.tocsc()[2:, 2:]
        f = np.zeros(2 * ne)
        f[-2] = -200
        u = spsolve(K, f)
        omega2 = u @ (K @ u) / (u @ (sps.diags(m[2:]) @ u))
        return m[::2].sum() + 0.05 * (np.sqrt(omega2) / (2 * np.pi) - 15) ** 2 + 100 * abs(u[-2])

    return objective, np.array([6.0, 5.2, 4.5, 3.6, 3.0])


def tuned_mass_damper_quake(rng):
    t = np.arange(0, 2, 0.05)
    ag = rng.normal(size=t.size)

    @dataclass
    class Damper:
        mass: float
        freq: float
        zeta: float

    def objective(x):
        d = Damper(*x)
        k, c = d.mass * d.freq**2, 2 * d.zeta * d.mass * d.freq
        M = np.diag([1.0, d.mass])
        K = np.array([[40 + k, -k], [-k, k]])
        C = np.array([[0.25 + c, -c], [-c, c]])
        A = np.block([[np.zeros((2, 2)), np.eye(2)], [-linalg.solve(M, K), -linalg.solve(M, C)]])
        system = signal.StateSpace(A, [[0], [0], [-1], [-1]], [[1, 0, 0, 0], [-1, 1, 0, 0]], [[0], [0]])
        _, y, _ = signal.lsim(system, ag, t)
        return 100 * (np.std(y[:, 0]) + 0.1 * np.ptp(y[:, 1])) + d.mass

    return objective, np.array([0.05, 6.0, 0.12])


def column_buckling_shape(rng):
    n = 14
    z = np.linspace(0, 1, n + 2)[1:-1]
    D2 = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
    knots = np.r_[[0] * 3, np.linspace(0, 1, 3), [1] * 3]

    def objective(c):
        radius = interpolate.BSpline(knots, c, 3)
        inertia = np.pi * radius(z) ** 4 / 4
        load = eigsh(
            -D2.tocsc(), k=1, M=sparse.diags(1 / inertia).tocsc(), sigma=0, return_eigenvectors=False
        )[0]
        volume, _ = integrate.fixed_quad(lambda s: np.pi * radius(s) ** 2, 0, 1, n=8)
        return -load / volume**2

    return objective, np.array([0.7, 0.95, 1.1, 1.0, 0.75])


def truss_reliability(rng):
    bars = np.array([[0, 2], [1, 2], [1, 3], [2, 3], [2, 4], [3, 4]])
    fixed = [0, 1, 2, 3]

    def cost(x):
        nodes = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [2, 0]], float)
        nodes[3] += x[6:]
        d = nodes[bars[:, 1]] - nodes[bars[:, 0]]
        L = np.linalg.norm(d, axis=1)
        g = np.hstack([-d, d]) / L[:, None]
        dof = (2 * bars[:, :, None] + [0, 1]).reshape(-1, 4)
        K = np.zeros((10, 10))
        np.add.at(
            K,
            (dof[:, :, None], dof[:, None, :]),
            (200 * x[:6] / L)[:, None, None] * g[:, :, None] * g[:, None, :],
        )
        K = np.delete(np.delete(K, fixed, 0), fixed, 1)
        u = np.append(np.zeros(4), linalg.cho_solve(linalg.cho_factor(K), [0, 0, 0, 0, 0.2, -1]))
        stress = 200 / L * np.einsum("ij,ij->i", g, u[dof])
        beta = (2.5 - np.fabs(stress)) / np.hypot(0.25, 0.2 * stress)
        failure = 1 - np.prod(stats.norm.cdf(beta))
        return x[:6] @ L + 2 * (stats.norm.isf(failure) - 3) ** 2

    return cost, np.array([1.4, 1.1, 1.0, 0.8, 0.9, 1.0, 0.05, -0.1])


LARGE = (
    rigid_registration,
    truss_sizing,
    beam_frequencies,
    seismic_damper,
    laminate_buckling,
    membrane_thickness,
    cable_net,
    fatigue_crack,
)
