import math
from collections import namedtuple
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy import constants, integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation


def heckman_selection(rng):
    n = 80
    df = pd.DataFrame({"educ": rng.normal(size=n), "kids": rng.poisson(1.0, n)})
    df["works"] = 0.5 + 0.6 * df.educ - 0.4 * df.kids + rng.normal(size=n) > 0
    df["wage"] = np.where(df.works, 1 + 0.5 * df.educ + rng.normal(size=n), np.nan)

    def objective(theta):
        gamma, beta, (log_sigma, atanh_rho) = np.split(theta, [3, 5])
        sigma, rho = np.exp(log_sigma), np.tanh(atanh_rho)
        index = gamma[0] + df[["educ", "kids"]] @ gamma[1:]
        seen = df[df.works]
        resid = seen.wage - beta[0] - beta[1] * seen.educ
        ll = stats.norm.logcdf(-index[~df.works]).sum()
        ll += stats.norm.logpdf(resid, scale=sigma).sum()
        ll += stats.norm.logcdf((index[df.works] + rho * resid / sigma) / np.sqrt(1 - rho**2)).sum()
        return -ll

    return objective, np.array([0.3, 0.4, -0.2, 0.8, 0.3, 0.1, 0.2])


def n_mixture_abundance(rng):
    forest = rng.normal(size=15)
    counts = rng.binomial(rng.poisson(np.exp(1.2 + 0.4 * forest))[:, None], 0.5, size=(15, 3))
    K = 30

    def objective(par):
        lam = np.exp(par[0] + par[1] * forest)
        p = special.expit(par[2])
        size = np.exp(par[3])
        nll = 0
        for i, y in enumerate(counts):
            N = np.arange(y.max(), K + 1)
            prior = stats.nbinom.pmf(N, size, size / (size + lam[i]))
            detect = np.prod(stats.binom.pmf(y[:, np.newaxis], N, p), axis=0)
            nll -= np.log(np.dot(prior, detect))
        return nll

    return objective, np.array([1.0, 0.2, 0.1, 1.5])


def cds_hazard_curve(rng):
    tenors = [1, 3, 5, 7]
    quotes = dict(zip(tenors, [60e-4, 95e-4, 130e-4, 150e-4]))
    recovery, r = 0.4, 0.03

    def survival(t, hazards):
        knots = np.r_[0, tenors]
        cumulative = np.r_[0, np.cumsum(hazards * np.diff(knots))]
        return np.exp(-interpolate.interp1d(knots, cumulative, fill_value="extrapolate")(t))

    def objective(x):
        hazards = np.exp(x)
        errors = []
        for T, quote in quotes.items():
            t = np.arange(0, T + 0.01, 0.25)
            Q = survival(t, hazards)
            disc = np.exp(-r * t[1:])
            premium = 0.25 * np.sum(disc * (Q[1:] + Q[:-1]) / 2)
            protection = (1 - recovery) * np.sum(disc * -np.ediff1d(Q))
            errors.append(1e4 * (protection / premium - quote))
        return np.mean(np.square(errors)) + 0.1 * np.var(np.diff(x))

    return objective, np.log([0.012, 0.02, 0.027, 0.03])


def kmv_asset_volatility(rng):
    equity = 30 * np.exp(np.cumsum(rng.normal(0, 0.03, 12)))
    debt, r, T, dt = 70.0, 0.02, 1.0, 1 / 52

    def d1(V, sigma):
        return (np.log(V / debt) + (r + sigma**2 / 2) * T) / (sigma * math.sqrt(T))

    def call(V, sigma):
        d = d1(V, sigma)
        return V * special.ndtr(d) - debt * math.exp(-r * T) * special.ndtr(d - sigma * math.sqrt(T))

    def objective(params):
        mu, sigma = params
        if sigma <= 0:
            return np.inf
        V = np.array([optimize.brentq(lambda v: call(v, sigma) - E, E, E + 2 * debt) for E in equity])
        returns = np.diff(np.log(V))
        ll = stats.norm((mu - sigma**2 / 2) * dt, sigma * np.sqrt(dt)).logpdf(returns).sum()
        return -(ll - np.log(V[1:]).sum() - special.log_ndtr(d1(V[1:], sigma)).sum())

    return objective, np.array([0.05, 0.12])


def d_optimal_sampling_times(rng):
    pop = {"ka": 1.3, "CL": 4.0, "V": 35.0}
    omega = np.diag([0.3, 0.1, 0.08])

    def conc(t, ka, CL, V):
        ke = CL / V
        return 100 * ka / (V * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    def objective(times):
        times = np.sort(times)
        f = conc(times, **pop)
        J = np.empty((len(times), len(pop)))
        for j, name in enumerate(pop):
            up = {**pop, name: pop[name] * 1.01}
            down = {**pop, name: pop[name] * 0.99}
            J[:, j] = (conc(times, **up) - conc(times, **down)) / 0.02
        V = J @ omega @ J.T + np.diagflat((0.05 + 0.1 * f) ** 2)
        fim = J.T @ linalg.solve(V, J, assume_a="pos")
        sign, logdet = np.linalg.slogdet(fim)
        return -logdet if sign > 0 else 1e10

    return objective, np.array([0.5, 6.0, 2.0, 12.0, 20.0])


def neutropenia_friberg(rng):
    days = np.array([0, 3, 6, 9, 12, 15, 21.0])
    anc = np.array([5.0, 4.6, 2.7, 1.6, 2.3, 4.1, 5.6])

    def rhs(y, t, ktr, gamma, slope, base):
        prol, *transit, circ = y
        drug = slope * 3.0 * math.exp(-0.9 * t)
        dy = [ktr * prol * ((1 - drug) * (base / circ) ** gamma - 1)]
        previous = prol
        for a in transit:
            dy.append(ktr * (previous - a))
            previous = a
        dy.append(ktr * (previous - circ))
        return dy

    def objective(logp):
        mtt, gamma, slope, base = np.exp(logp)
        sol = integrate.odeint(
            rhs, [base] * 5, days, args=(4 / mtt, gamma, slope, base), rtol=1e-10, atol=1e-10
        )
        return float(np.sum((special.boxcox(sol[:, -1], 0.2) - special.boxcox(anc, 0.2)) ** 2))

    return objective, np.log([5.0, 0.17, 0.4, 5.1])


def mie_particle_sizing(rng):
    wavelengths = np.linspace(0.4, 0.8, 6)
    measured = np.array([3.4, 3.0, 2.5, 2.0, 1.6, 1.3])
    n = np.arange(1, 12)

    def riccati(z):
        j, dj = special.spherical_jn(n, z), special.spherical_jn(n, z, derivative=True)
        y, dy = special.spherical_yn(n, z), special.spherical_yn(n, z, derivative=True)
        return z * j, j + z * dj, z * (j + 1j * y), (j + 1j * y) + z * (dj + 1j * dy)

    def qext(m, x):
        psi, dpsi, xi, dxi = riccati(x)
        psim, dpsim, _, _ = riccati(m * x)
        a = (m * psim * dpsi - psi * dpsim) / (m * psim * dxi - xi * dpsim)
        b = (psim * dpsi - m * psi * dpsim) / (psim * dxi - m * xi * dpsim)
        return 2 / x**2 * np.sum((2 * n + 1) * (a + b).real)

    def objective(p):
        radius, A, B = p
        model = [qext(A + B / lam**2, 2 * np.pi * radius / lam) for lam in wavelengths]
        return np.linalg.norm(model - measured) ** 2

    return objective, np.array([0.22, 1.5, 0.006])


def pulse_compressor_phase(rng):
    N = 128
    t = np.linspace(-400, 400, N, endpoint=False)
    w = 2 * np.pi * np.fft.fftfreq(N, t[1] - t[0])
    field0 = 1 / np.cosh(t / 40) + 0j

    def objective(x):
        power, gdd, tod = x
        A = np.sqrt(power) * field0
        for _ in range(8):
            A *= np.exp(0.3j * abs(A) ** 2)
            A = np.fft.ifft(np.fft.fft(A) * np.exp(0.5j * 40 * w**2))
        phase = sum(c * w**k / math.factorial(k) for k, c in enumerate([100 * gdd, 1000 * tod], start=2))
        intensity = np.abs(np.fft.ifft(np.fft.fft(A) * np.exp(1j * phase))) ** 2
        centre = np.average(t, weights=intensity)
        rms = np.sqrt(np.average((t - centre) ** 2, weights=intensity))
        return rms - 10 * intensity.max() / integrate.simpson(intensity, x=t)

    return objective, np.array([1.1, -4.0, 0.5])


def stewart_platform_dexterity(rng):
    poses = [([0, 0, 1.0], [0, 0, 0]), ([0.1, 0.05, 0.9], [8, -5, 10]), ([-0.1, 0.1, 1.1], [-6, 9, -15])]

    def ring(radius, half_gap, offset):
        angles = np.repeat(np.deg2rad([0, 120, 240]), 2) + np.tile([-half_gap, half_gap], 3) + offset
        return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.zeros(6)])

    def objective(x):
        base = ring(1.0, x[0], 0.0)
        top = np.roll(ring(x[1], x[2], np.pi / 3), 1, axis=0)
        conds, strokes = [], []
        for position, euler in poses[1:]:
            arms = Rotation.from_euler("xyz", euler, degrees=True).apply(top)
            legs = arms + position + [0, 0, x[3]] - base
            lengths = np.linalg.norm(legs, axis=1, keepdims=True)
            legs /= lengths
            conds.append(np.linalg.cond(np.c_[legs, np.cross(arms, legs)]))
            strokes.append(lengths.ravel())
        return max(conds) + 5 * np.ptp(strokes)

    return objective, np.array([0.2, 0.55, 0.15, 0.05])


def continuum_robot_shape(rng):
    @dataclass
    class Segment:
        length: float
        kappa: float
        phi: float

        def transform(self, s=1.0):
            twist = np.zeros((4, 4))
            wx, wy = -self.kappa * math.sin(self.phi), self.kappa * math.cos(self.phi)
            twist[:3, :3] = [[0, 0, wy], [0, 0, -wx], [-wy, wx, 0]]
            twist[2, 3] = 1
            return linalg.expm(twist * self.length * s)

    goal = Rotation.from_rotvec([0.3, 0.8, 0.0])

    def objective(q):
        T, cost = np.eye(4), 0.0
        for seg in (Segment(*row) for row in q.reshape(-1, 3)):
            middle = (T @ seg.transform(0.5))[:3, 3]
            cost += (
                max(0.0, 0.15 - math.dist(middle, (0.05, 0.0, 0.2))) ** 2 + 1e-3 * seg.kappa**2 * seg.length
            )
            T = T @ seg.transform()
        cost += np.sum((T[:3, -1] - [0.15, -0.05, 0.35]) ** 2)
        return cost + 0.1 * (goal.inv() * Rotation.from_matrix(T[:3, :3])).magnitude() ** 2

    return objective, np.array([0.15, 2.0, 0.3, 0.14, 3.0, -0.6, 0.12, 1.5, 0.9])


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


def mri_bias_field(rng):
    yy, xx = np.mgrid[-1:1:20j, -1:1:20j]
    mask = xx**2 + yy**2 < 0.9
    image = np.where(np.hypot(xx, yy) < 0.5, 1.0, 0.6) * np.exp(0.2 * xx - 0.1 * yy**2) + rng.normal(
        0, 0.02, xx.shape
    )
    centres = np.linspace(0.3, 1.6, 24)

    def objective(c):
        coef = np.insert(c, 0, 0.0).reshape(3, 3)
        field = np.exp(np.polynomial.legendre.legval2d(xx, yy, coef))
        corrected = ndimage.gaussian_filter(image / field, 0.7)
        values = corrected[mask]
        values *= image[mask].mean() / values.mean()
        hist = np.exp(-0.5 * (np.subtract.outer(values, centres) / 0.05) ** 2).sum(0)
        hist /= hist.sum()
        return special.entr(hist).sum() + 0.01 * np.sum(ndimage.laplace(field) ** 2)

    return objective, rng.normal(0, 0.03, 8)


def fluorescence_lifetime(rng):
    t = np.arange(64) * 0.2
    irf = stats.norm.pdf(t, 1.5, 0.25)
    counts = rng.poisson(5 + 60 * np.convolve(irf, np.exp(-t / 0.8) + 0.5 * np.exp(-t / 3))[:64])

    def objective(p):
        taus, amps, shift, background = np.exp(p[:2]), np.exp(p[2:4]), p[4], p[5]
        shifted = ndimage.shift(irf, shift, order=3, mode="nearest")
        decay = (amps / (1 - np.exp(-12.8 / taus)) * np.exp(-t[:, None] / taus)).sum(axis=1)
        model = signal.fftconvolve(shifted, decay)[: len(t)] + background
        model = np.clip(model, 1e-9, None)
        return 2 * np.sum(special.xlogy(counts, counts / model) - counts + model) / (len(t) - len(p))

    return objective, np.array([-0.1, 1.0, 4.0, 3.3, 0.3, 4.0])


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


def input_shaper_and_notch(rng):
    t = np.linspace(0, 6, 61)
    w = np.logspace(-1, 2, 40)
    plant = ([25.0], np.polymul([1, 1], [1, 0.4, 25]))

    def objective(x):
        k, wn, zeta, ti = x
        num = k * np.polymul([ti, 1], [1, 2 * 0.05 * wn, wn**2])
        den = np.polymul([ti, 0], [1, 2 * zeta * wn, wn**2])
        L_num, L_den = np.polymul(num, plant[0]), np.polymul(den, plant[1])
        closed = signal.TransferFunction(L_num, np.polyadd(L_den, L_num))
        if np.any(closed.poles.real >= 0):
            return 1e6
        _, y = signal.step(closed, T=t)
        _, S = signal.freqs(L_den, np.polyadd(L_den, L_num), worN=w)
        return np.trapezoid(t * (1 - y) ** 2, t) + 0.1 * np.max(20 * np.log10(np.abs(S)))

    return objective, np.array([0.8, 4.8, 0.6, 1.1])


def sensor_placement_kalman(rng):
    modes = np.arange(1, 4)
    A = linalg.block_diag(*[[[0, 1], [-(k**4), -0.1 * k**2]] for k in modes])
    B = np.kron(np.ones((3, 1)), [[0], [1.0]])
    Ad, Bd, *_ = signal.cont2discrete((A, B, np.eye(6), np.zeros((6, 1))), 0.1)
    Qn = Bd @ Bd.T + 1e-4 * np.eye(6)

    def objective(x):
        where, log_noise = x[:2], x[2:]
        C = np.zeros((2, 6))
        C[:, ::2] = np.sin(np.pi * np.outer(where, modes))
        R = np.diag(10.0**log_noise)
        P = linalg.solve_discrete_are(Ad.T, C.T, Qn, R)
        gain = P @ C.T @ np.linalg.inv(C @ P @ C.T + R)
        radius = max(abs(np.linalg.eigvals(Ad - Ad @ gain @ C)))
        return P.trace() + radius + 1e-3 * np.sum(1 / R.diagonal())

    return objective, np.array([0.22, 0.61, -1.5, -1.2])


def drag_pulse_leakage(rng):
    a = np.diag(np.sqrt([1.0, 2.0]), 1).astype(complex)
    H0 = np.diag([0, 0, -2 * np.pi * 0.25])
    T, steps = 10.0, 16
    ts = (np.arange(steps) + 0.5) * T / steps
    X = np.array([[0, 1], [1, 0]])

    def objective(p):
        amp, beta, sigma, detuning = p
        envelope = amp * signal.windows.gaussian(steps, sigma)
        envelope -= envelope[0]
        drive = (envelope + 1j * beta * np.gradient(envelope, ts)) * np.exp(1j * detuning * ts)
        slices = [
            linalg.expm(-1j * (T / steps) * (H0 + 0.5 * (d * a.conj().T + d.conjugate() * a))) for d in drive
        ]
        U = np.linalg.multi_dot(slices[::-1])
        M = X.T @ U[:2, :2]
        return 1 - (np.trace(M @ M.conj().T).real + abs(np.trace(M)) ** 2) / 6

    return objective, np.array([0.6, 0.3, 3.5, 0.01])


def noisy_entangler_negativity(rng):
    I2, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
    Gate = namedtuple("Gate", "paulis angle")
    P = dict(I=I2, X=X, Y=Y, Z=Z)

    def objective(theta):
        rho = np.zeros((4, 4), dtype=np.complex128)
        rho[0, 0] = 1
        for gate in map(Gate, ["YI", "IX", "ZZ", "XY", "IZ"], theta):
            G = reduce(np.kron, [P[c] for c in gate.paulis])
            U = np.cos(gate.angle / 2) * np.identity(4) - 1j * np.sin(gate.angle / 2) * G
            rho = U @ rho @ U.T.conj()
            g = 1 - np.exp(-0.05 * gate.angle**2)
            kraus = [np.array([[1, 0], [0, np.sqrt(1 - g)]]), np.array([[0, np.sqrt(g)], [0, 0]])]
            rho = sum(np.kron(K1, K2) @ rho @ np.kron(K1, K2).T for K1 in kraus for K2 in kraus)
        transposed = rho.reshape(2, 2, 2, 2).swapaxes(1, 3).reshape(4, 4)
        return -np.log2(np.linalg.norm(transposed, "nuc")) - 0.1 * np.real(np.vdot(rho, rho))

    return objective, np.array([1.2, 1.0, 0.9, 0.4, 0.3])
