import math
from collections import namedtuple
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.sparse.linalg import spsolve
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation


def ordered_probit(rng):
    df = pd.DataFrame(
        {"age": rng.normal(size=40), "income": rng.normal(size=40), "rating": rng.integers(0, 4, 40)}
    )

    def nll(theta):
        beta = pd.Series(theta[:2], index=["age", "income"])
        cuts = np.r_[-np.inf, np.cumsum(np.r_[theta[2], np.exp(theta[3:])]), np.inf]
        eta = df[["age", "income"]].dot(beta)
        upper = stats.norm.cdf(cuts[df.rating + 1] - eta)
        lower = stats.norm.cdf(cuts[df.rating] - eta)
        return -np.log(np.clip(upper - lower, 1e-12, None)).sum()

    return nll, np.array([0.2, -0.1, -0.7, -0.3, -0.2])


def t_copula_fit(rng):
    raw = rng.multivariate_normal([0, 0, 0], [[1, 0.5, 0.2], [0.5, 1, 0.3], [0.2, 0.3, 1]], 25)
    u = stats.rankdata(raw, axis=0) / 26

    def nll(p):
        nu = 2 + np.exp(p[-1])
        L = np.eye(3)
        L[np.tril_indices(3, -1)] = p[:3]
        L /= np.linalg.norm(L, axis=1, keepdims=True)
        z = stats.t.ppf(u, nu)
        joint = stats.multivariate_t(np.zeros(3), L @ L.T, df=nu).logpdf(z)
        return -(joint - stats.t.logpdf(z, nu).sum(axis=1)).sum()

    return nll, np.array([0.4, 0.1, 0.2, 1.0])


def merton_implied_vols(rng):
    S, r, T = 100.0, 0.02, 0.5
    quotes = {90: 0.26, 100: 0.23, 110: 0.22}

    def bs(K, vol, rate):
        d1 = (math.log(S / K) + (rate + vol**2 / 2) * T) / (vol * math.sqrt(T))
        return S * stats.norm.cdf(d1) - K * math.exp(-rate * T) * stats.norm.cdf(d1 - vol * math.sqrt(T))

    def error(p):
        sigma, lam, m, v = p
        k = np.exp(m + v**2 / 2) - 1
        n = np.arange(8)
        w = stats.poisson.pmf(n, lam * (1 + k) * T)
        total = 0
        for K, market in quotes.items():
            price = sum(
                w[i] * bs(K, np.sqrt(sigma**2 + i * v**2 / T), r - lam * k + i * np.log1p(k) / T) for i in n
            )
            iv = optimize.brentq(lambda s: bs(K, s, r) - price, 0.01, 2.0)
            total += (iv - market) ** 2
        return 1e4 * total

    return error, np.array([0.18, 0.6, -0.1, 0.15])


def momentum_sortino(rng):
    days = pd.bdate_range("2020-01-01", periods=70)
    returns = pd.DataFrame(rng.normal(4e-4, 0.01, (70, 3)), index=days, columns=["SPY", "TLT", "GLD"])

    def objective(x):
        trend = returns.ewm(halflife=x[3]).mean()
        vol = returns.rolling(10).std()
        position = np.tanh(trend / vol * x[4]).mul(x[:3], axis=1).shift(1)
        pnl = (position * returns).sum(axis=1) - 1e-4 * position.diff().abs().sum(axis=1)
        pnl = pnl.iloc[12:]
        wealth = (1 + pnl).cumprod()
        drawdown = (1 - wealth / wealth.cummax()).max()
        weekly = pnl.resample("W").sum()
        return -weekly.mean() / np.sqrt((weekly.clip(upper=0) ** 2).mean()) + drawdown

    return objective, np.array([0.5, 0.3, 0.2, 6.0, 2.0])


def repeated_dose_michaelis_menten(rng):
    obs_t = np.array([1, 3, 8, 13, 16, 23.0])
    obs_c = np.array([2.1, 2.9, 1.7, 3.2, 3.6, 1.9])

    def rhs(t, y, ka, vmax, km, V):
        gut, central = y
        c = central / V
        return [-ka * gut, ka * gut - vmax * c / (km + c)]

    def objective(logp):
        pars = tuple(np.exp(logp))
        y = np.zeros(2)
        pred = []
        for t0 in (0, 12):
            y[0] += 100
            sol = integrate.solve_ivp(
                rhs, (t0, t0 + 12), y, args=pars, method="LSODA", dense_output=True, rtol=1e-9, atol=1e-10
            )
            mask = (obs_t > t0) & (obs_t <= t0 + 12)
            pred.extend(sol.sol(obs_t[mask])[1] / pars[3])
            y = sol.y[:, -1].copy()
        return np.sum((np.log(pred) - np.log(obs_c)) ** 2)

    return objective, np.log([1.0, 12.0, 2.0, 25.0])


def sampling_times_by_differences(rng):
    theta = np.array([1.2, 0.15, 20.0])

    def conc(p, t):
        ka, ke, V = p
        return 100 * ka / (V * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    def criterion(times):
        times = np.sort(np.abs(times))
        J = np.empty((len(times), 3))
        for j, h in enumerate(1e-3 * theta):
            step = h * np.eye(3)[j]
            J[:, j] = (conc(theta + step, times) - conc(theta - step, times)) / (2 * h)
        W = np.diagflat(1 / (0.05 + 0.1 * conc(theta, times)) ** 2)
        sign, logdet = np.linalg.slogdet(J.T @ W @ J)
        if sign <= 0:
            return 1e10
        return -logdet

    return criterion, np.array([2.0, 0.5, 6.0, 14.0])


def mie_absorbing_sphere(rng):
    wavelengths = np.linspace(0.45, 0.75, 4)
    measured = np.array([3.1, 2.6, 2.0, 1.5])

    def qext(m, x):
        n = np.arange(1, 8)
        jx, jm = special.spherical_jn(n, x), special.spherical_jn(n, m * x)
        hx = jx + 1j * special.spherical_yn(n, x)
        djx = jx + x * special.spherical_jn(n, x, derivative=True)
        djm = jm + m * x * special.spherical_jn(n, m * x, derivative=True)
        dhx = djx + 1j * (hx.imag + x * special.spherical_yn(n, x, derivative=True))
        a = (m**2 * jm * djx - jx * djm) / (m**2 * jm * dhx - hx * djm)
        b = (jm * djx - jx * djm) / (jm * dhx - hx * djm)
        return 2 / x**2 * np.sum((2 * n + 1) * (a + b).real)

    def misfit(p):
        radius, n_re, n_im = p
        q = np.array([qext(complex(n_re, n_im), 2 * np.pi * radius / lam) for lam in wavelengths])
        return float(np.mean((q - measured) ** 2))

    return misfit, np.array([0.25, 1.5, 0.02])


def laser_cavity_mode_matching(rng):
    lam = 1064e-6

    def space(d):
        return np.matrix([[1, d], [0, 1]])

    def lens(f):
        return np.matrix([[1, 0], [-1 / f, 1]])

    def loss(x):
        d1, d2, f1, f2 = 100 * x
        M = space(600 - d1 - d2) * lens(f2) * space(d2) * lens(f1) * space(d1)
        A, B, C, D = M.A1
        q0 = 1j * np.pi * 0.4**2 / lam
        q = (A * q0 + B) / (C * q0 + D)
        target = 1j * np.pi * 0.2**2 / lam
        overlap = 4 * q.imag * target.imag / abs(q - target.conjugate()) ** 2
        return 1 - overlap

    return loss, np.array([1.2, 2.4, 1.5, 0.8])


def hand_eye_calibration(rng):
    def pose(v):
        T = np.identity(4)
        T[:3, :3] = Rotation.from_rotvec(v[:3]).as_matrix()
        T[:3, 3] = v[3:]
        return T

    X0 = pose(np.array([0.1, 0.3, -0.2, 0.05, 0.0, 0.1]))
    As = [pose(rng.normal(0, 0.5, 6)) for _ in range(4)]
    Bs = [np.linalg.inv(X0) @ A @ X0 for A in As]

    def cost(v):
        X = pose(v)
        errors = np.stack([np.linalg.inv(A @ X) @ (X @ B) for A, B in zip(As, Bs)])
        angles = Rotation.from_matrix(errors[:, :3, :3]).magnitude()
        return special.huber(0.1, angles).sum() + np.square(errors[:, :3, 3]).sum()

    return cost, np.array([0.3, 0.1, 0.1, 0.0, 0.1, 0.0])


def spline_path_through_costmap(rng):
    grid = np.ones((20, 20), bool)
    grid[8:12, 7:11] = False
    axis = np.linspace(0, 10, 20)
    clearance = interpolate.RectBivariateSpline(axis, axis, ndimage.distance_transform_edt(grid))

    def cost(x):
        pts = np.vstack(([0.5, 0.5], x.reshape(-1, 2), [9.5, 9.0]))
        s = np.insert(np.cumsum(np.hypot(*np.diff(pts, axis=0).T)), 0, 0)
        path = interpolate.CubicSpline(s, pts, bc_type="natural")
        ss = np.linspace(0, s[-1], 25)
        (px, py), (dx, dy), (ddx, ddy) = path(ss).T, path(ss, 1).T, path(ss, 2).T
        kappa = (dx * ddy - dy * ddx) / (dx**2 + dy**2) ** 1.5
        danger = np.exp(-clearance.ev(px, py))
        return s[-1] + integrate.simpson(5 * kappa**2 + 3 * danger, x=ss)

    return cost, np.array([2.0, 3.5, 3.3, 6.6, 6.5, 8.2])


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


def registration_by_correlation(rng):
    fixed = ndimage.gaussian_filter(rng.random((16, 16)), 1.5)
    moving = ndimage.shift(
        ndimage.rotate(fixed, 5, reshape=False, mode="nearest"), (0.6, -0.4), mode="nearest"
    )

    def cost(p):
        angle, ty, tx, blur = p
        warped = ndimage.rotate(moving, angle, reshape=False, mode="reflect")
        warped = ndimage.shift(warped, (ty, tx), mode="reflect")
        warped = ndimage.gaussian_filter(warped, blur)
        inner = np.s_[3:-3, 3:-3]
        return 1 - stats.pearsonr(warped[inner].ravel(), fixed[inner].ravel())[0]

    return cost, np.array([-2.0, -0.2, 0.1, 0.7])


def blind_deconvolution_moffat(rng):
    counts = rng.poisson(20, (8, 8)).astype(np.uint16)
    yy, xx = np.ogrid[-2:3, -2:3]

    def objective(z):
        alpha, beta = z[:2]
        image = np.exp(z[2:]).reshape(counts.shape)
        psf = (1 + (xx**2 + yy**2) / alpha**2) ** -beta
        psf /= psf.sum()
        model = signal.convolve2d(image, psf, mode="same", boundary="symm") + 0.5
        gy, gx = ndimage.sobel(image, 0), ndimage.sobel(image, 1)
        tv = np.sqrt(gx**2 + gy**2 + 1e-2).sum()
        return special.kl_div(counts, model).sum() + 0.01 * tv - 0.1 * stats.entropy(image.flatten())

    return objective, np.r_[1.5, 2.5, 3 + 0.1 * rng.normal(size=64)]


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
        K = sp.lil_matrix((2 * ne + 2, 2 * ne + 2))
        m = np.zeros(2 * ne + 2)
        for e in range(ne):
            dofs = np.arange(2 * e, 2 * e + 4)
            K[np.ix_(dofs, dofs)] += E * 0.05 * h[e] ** 3 / 12 / L**3 * k0
            m[dofs] += rho * 0.05 * h[e] * L * np.array([0.5, L * L / 78, 0.5, L * L / 78])
        K = K.tocsc()[2:, 2:]
        f = np.zeros(2 * ne)
        f[-2] = -200
        u = spsolve(K, f)
        omega2 = u @ (K @ u) / (u @ (sp.diags(m[2:]) @ u))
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


def lead_compensator_margins(rng):
    w = np.logspace(-1, 2, 60)
    plant = ([4.0], np.poly([0, -1, -6]))

    def cost(x):
        gain, zero, pole = np.exp(x)
        num = np.polymul(gain * np.array([1 / zero, 1]), plant[0])
        den = np.polymul([1 / pole, 1], plant[1])
        _, mag, phase = signal.bode(signal.TransferFunction(num, den), w)
        wc = np.interp(0, mag[::-1], w[::-1])
        margin = 180 + np.interp(wc, w, phase)
        poles = np.roots(np.polyadd(num, den))
        return ((margin - 60) / 10) ** 2 + (wc - 2.5) ** 2 + max(poles.real)

    return cost, np.log([2.0, 1.4, 12.0])


def lqg_weight_tuning(rng):
    A = np.array([[0, 1, 0], [0, -0.5, 2], [0, -1, -4.0]])
    B = np.array([[0], [0], [3.0]])
    C = np.array([[1.0, 0, 0]])

    def cost(x):
        Ad, Bd, *_ = signal.cont2discrete((A, B, C, 0), dt=x[4])
        Q, R = np.diag(10 ** x[:3]), np.atleast_2d(10 ** x[3])
        P = linalg.solve_discrete_are(Ad, Bd, Q, R)
        K = linalg.inv(R + Bd.T @ P @ Bd) @ Bd.T @ P @ Ad
        Acl = Ad - Bd @ K
        X = linalg.solve_discrete_lyapunov(Acl, 0.01 * np.eye(3))
        _, (y,) = signal.dstep((Acl, Bd * K[0, 0], C, 0, 1), n=15)
        return (
            np.trace(X)
            + 0.1 * (K @ X @ K.T).item()
            + np.mean((1 - y) ** 2)
            + np.abs(linalg.eigvals(Acl)).max()
        )

    return cost, np.array([0.8, -0.3, -0.5, -0.2, 0.1])


def qaoa_maxcut(rng):
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]
    n = 4
    cut = np.array([sum((z >> i & 1) != (z >> j & 1) for i, j in edges) for z in range(2**n)])

    def rx(b):
        return np.array([[math.cos(b), -1j * math.sin(b)], [-1j * math.sin(b), math.cos(b)]], dtype=complex)

    def expectation(params):
        gammas, betas = np.split(params, 2)
        psi = np.full(2**n, 2 ** (-n / 2), dtype=np.complex128)
        for g, b in zip(gammas, betas):
            psi *= np.exp(-1j * g * cut)
            psi = psi.reshape([2] * n)
            for qubit in range(n):
                psi = np.moveaxis(np.tensordot(rx(b), psi, axes=(1, qubit)), 0, qubit)
            psi = psi.reshape(-1)
        return -np.real_if_close(np.vdot(psi, cut * psi)).item()

    return expectation, np.array([0.4, 0.7, 0.5, 0.25])


def noisy_state_preparation(rng):
    I, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
    Gate = namedtuple("Gate", "a b")
    layout = [Gate(Y, I), Gate(I, X), Gate(Z, Z), Gate(X, Y)]
    bell = np.array([1, 0, 0, 1]) / np.sqrt(2)
    target = 0.9 * np.outer(bell, bell) + 0.025 * np.eye(4)

    def infidelity(theta):
        rho = np.zeros((4, 4), complex)
        rho[0, 0] = 1
        for angle, gate in zip(theta, layout):
            U = linalg.expm(-0.5j * angle * reduce(np.kron, gate))
            p = 1 - np.exp(-0.05 * angle**2 - 0.02)
            rho = (1 - p) * U @ rho @ U.conj().T + p * np.eye(4) / 4
        root = linalg.sqrtm(rho)
        fidelity = np.trace(linalg.sqrtm(root @ target @ root)).real ** 2
        reduced = np.trace(rho.reshape(2, 2, 2, 2), axis1=1, axis2=3)
        entropy = -np.trace(reduced @ linalg.logm(reduced)).real
        return 1 - fidelity - 0.1 * entropy

    return infidelity, np.array([0.5, 0.3, 0.8, 1.0])
