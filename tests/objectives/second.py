import itertools
import math
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.polynomial import legendre
from scipy import constants, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats
from scipy.sparse import linalg as sparse_linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation

SX = np.array([[0, 1], [1, 0]], dtype=complex)
SY = np.array([[0, -1j], [1j, 0]])
SZ = np.array([[1, 0], [0, -1]], dtype=complex)


def cox_regression(rng):
    n = 800
    df = pd.DataFrame(rng.normal(size=(n, 3)), columns=["age", "bmi", "dose"])
    df["time"], df["event"] = rng.exponential(5, n), rng.random(n) < 0.7

    def partial_likelihood(beta):
        data = df.sort_values("time", ascending=False)
        eta = data[["age", "bmi", "dose"]].values @ beta
        log_risk = np.logaddexp.accumulate(eta)
        return -np.sum((eta - log_risk)[data.event.values]) + 0.5 * beta.dot(beta)

    return partial_likelihood, np.array([0.2, -0.1, 0.3])


def gaussian_process(rng):
    class GP:
        def __init__(self, X, y):
            self.X, self.y, self._theta = X, y, None

        def _factor(self, theta):
            if self._theta is not None and np.array_equal(theta, self._theta):
                return
            *scales, amplitude, noise = np.exp(theta)
            r = math.sqrt(5) * squareform(pdist(self.X / scales))
            K = amplitude * (1 + r + r**2 / 3) * np.exp(-r)
            K[np.diag_indices_from(K)] += noise
            self._theta, self._L = np.copy(theta), linalg.cho_factor(K, lower=True)

        def nll(self, theta):
            try:
                self._factor(theta)
            except linalg.LinAlgError:
                return np.inf
            return 0.5 * self.y @ linalg.cho_solve(self._L, self.y) + np.log(np.diag(self._L[0])).sum()

    X = rng.random((150, 3))
    return GP(X, np.sin(4 * X).sum(1)).nll, np.array([-0.5, -0.7, 0.4, 0.6, -3.0])


def heston_calibration(rng):
    quotes = [(K, T, max(100 - K, 0) + 6 * T) for K in (90, 95, 100, 105, 110) for T in (0.5, 1.0)]

    def char(u, T, kappa, theta, xi, rho, v0):
        b = kappa - 1j * rho * xi * u
        d = np.sqrt(b**2 + xi**2 * (1j * u + u**2))
        g, e = (b - d) / (b + d), np.exp(-d * T)
        C = kappa * theta / xi**2 * ((b - d) * T - 2 * np.log((1 - g * e) / (1 - g)))
        return np.exp(C + v0 * (b - d) / xi**2 * (1 - e) / (1 - g * e))

    def price(K, T, p):
        def integrand(u):
            return (np.exp(1j * u * np.log(100 / K)) * char(u - 0.5j, T, *p)).real / (u * u + 0.25)

        return 100 - math.sqrt(100 * K) / math.pi * integrate.quad(integrand, 0, 100, limit=200)[0]

    def error(p):
        return sum((price(K, T, p) - quote) ** 2 for K, T, quote in quotes)

    return error, np.array([1.5, 0.04, 0.4, -0.6, 0.05])


def american_puts(rng):
    market = pd.DataFrame({"strike": np.linspace(90, 110, 3), "iv": rng.uniform(0.2, 0.3, 3)})

    def black_scholes_put(K, sigma):
        d1 = (math.log(100 / K) + 0.03 + sigma**2 / 2) / sigma
        return K * math.exp(-0.03) * stats.norm.cdf(sigma - d1) - 100 * stats.norm.cdf(-d1)

    def tree(K, sigma, steps=12):
        u = math.exp(sigma * math.sqrt(1 / steps))
        q = (math.exp(0.03 / steps) - 1 / u) / (u - 1 / u)
        S = 100 * u ** np.arange(-steps, steps + 1, 2)
        V = np.maximum(K - S, 0)
        for _ in range(steps):
            S = S[:-1] * u
            V = np.maximum(K - S, math.exp(-0.03 / steps) * (q * V[1:] + (1 - q) * V[:-1]))
        return V[0]

    def implied(K, value):
        return optimize.brentq(lambda s: black_scholes_put(K, s) - value, 0.01, 2.0)

    def error(p):
        total = 0
        for row in market.itertuples():
            k = math.log(row.strike / 100)
            total += (implied(row.strike, tree(row.strike, p[0] + p[1] * k + p[2] * k * k)) - row.iv) ** 2
        return total

    return error, np.array([0.22, -0.1, 0.3])


def tumour_growth(rng):
    Params = namedtuple("Params", "growth capacity kill ke ktr")
    days = np.arange(0, 29, 2.0)
    volumes = 100 * np.exp(0.05 * days + rng.normal(0, 0.1, days.size))

    def model(t, y, p):
        drug, live, dying = y
        dydt = np.empty(3)
        dydt[0] = -p.ke * drug
        dydt[1] = p.growth * live * np.log(p.capacity / (live + dying)) - p.kill * drug * live
        dydt[2] = p.kill * drug * live - p.ktr * dying
        return dydt

    def error(x):
        sol = integrate.solve_ivp(
            model, (0, days[-1]), [10, 100, 0], t_eval=days, args=(Params(*x),), rtol=1e-9, atol=1e-9
        )
        if not sol.success:
            return 1e6
        return np.sum(np.log(sol.y[1:].sum(axis=0) / volumes) ** 2)

    return error, np.array([0.05, 2000, 0.02, 0.3, 0.4])


def receptor_binding(rng):
    totals = np.logspace(-2, 2, 25)
    measured = totals / (1 + totals) + rng.normal(0, 0.02, 25)

    def balance(log_free, ligand, p):
        L, R, B = np.exp(log_free)
        return [
            L + L * R / p["Kd"] - ligand,
            R + L * R / p["Kd"] + B * R / p["Ki"] - 1,
            B + B * R / p["Ki"] - 2,
        ]

    def error(p):
        guess, bound = np.log([0.01, 0.5, 1.0]), []
        for ligand in totals:
            guess = optimize.fsolve(balance, guess, args=(ligand, p), xtol=1e-11)
            bound.append(np.exp(guess[0] + guess[1]) / p["Kd"])
        return special.huber(0.05, p["scale"] * np.asarray(bound) - measured).sum()

    return error, {"Kd": 0.7, "Ki": 3.0, "scale": 1.1}


def doublet_ray_trace(rng):
    @dataclass
    class Surface:
        curvature: float
        z: float
        index: float

        def refract(self, p, d, n):
            centre = np.array([0, 0, self.z + 1 / self.curvature])
            b = np.dot(d, p - centre)
            disc = b * b - np.sum((p - centre) ** 2) + self.curvature**-2
            if disc < 0:
                raise ValueError("ray misses the surface")
            p = p + (-b - math.copysign(math.sqrt(disc), self.curvature)) * d
            normal = (centre - p) * self.curvature
            mu, cos_i = n / self.index, d @ normal
            return p, mu * d + (math.sqrt(1 - mu**2 * (1 - cos_i**2)) - mu * cos_i) * normal

    def spot(x):
        lens = [Surface(c, z, n) for c, z, n in zip(x[:3], (0, 6, 9), (1.517, 1.648, 1.0), strict=True)]
        hits = []
        for px, py in itertools.product(np.linspace(-10, 10, 5), repeat=2):
            if px**2 + py**2 > 100:
                continue
            p, d, n = np.array([px, py, -5.0]), np.array([0, math.sin(0.02), math.cos(0.02)]), 1.0
            for surface in lens:
                p, d = surface.refract(p, d, n)
                n = surface.index
            hits.append((p + (x[3] - p[2]) / d[2] * d)[:2])
        return np.sqrt(np.var(hits, axis=0).sum())

    return spot, np.array([1 / 61, -1 / 44, -1 / 129, 100.0])


def mie_scattering(rng):
    wavelengths = np.linspace(0.4, 0.9, 30)
    measured = rng.uniform(1, 3, 30)

    def extinction(m, x):
        n = np.arange(1, 13)
        jx, djx = special.spherical_jn(n, x), special.spherical_jn(n, x, derivative=True)
        hx = jx + 1j * special.spherical_yn(n, x)
        dhx = djx + 1j * special.spherical_yn(n, x, derivative=True)
        D = 1 / (m * x) + special.spherical_jn(n, m * x, True) / special.spherical_jn(n, m * x)
        a = (D / m * x * jx - jx - x * djx) / (D / m * x * hx - hx - x * dhx)
        b = (D * m * x * jx - jx - x * djx) / (D * m * x * hx - hx - x * dhx)
        return 2 / x**2 * np.sum((2 * n + 1) * np.real(a + b))

    def error(p):
        radius, n0, cauchy = p
        q = np.array([extinction(n0 + cauchy / w**2, 2 * np.pi * radius / w) for w in wavelengths])
        return np.mean((q - measured) ** 2)

    return error, np.array([0.3, 1.45, 0.004])


def bundle_adjustment(rng):
    cameras, points = 6, 80
    seen_by, seen = np.nonzero(rng.random((cameras, points)) < 0.7)
    pixels = rng.normal(0, 50, (len(seen), 2))

    def error(x):
        poses, cloud = np.split(x, [cameras * 6])
        poses, cloud = poses.reshape(-1, 6), cloud.reshape(-1, 3)
        local = Rotation.from_rotvec(poses[seen_by, :3]).apply(cloud[seen]) + poses[seen_by, 3:] + [0, 0, 5]
        residual = 500 * local[:, :2] / local[:, 2:] - pixels
        return np.log1p((residual**2).sum(1) / 400).sum()

    return error, rng.normal(0, 0.3, cameras * 6 + points * 3)


def cart_pole_policy(rng):
    @dataclass
    class CartPole:
        state: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.2, 0.0, 0.0]))
        dt: float = 0.02

        def step(self, force):
            _, angle, _, spin = self.state
            M = np.array([[1.1, 0.05 * np.cos(angle)], [0.05 * np.cos(angle), 0.033]])
            load = np.array([force + 0.05 * spin**2 * np.sin(angle), 0.05 * constants.g * np.sin(angle)])
            self.state[2:] += self.dt * np.linalg.solve(M, load)
            self.state[:2] += self.dt * self.state[2:]
            return self.state.copy(), abs(self.state[0]) > 2.4

    def cost(weights):
        env, total = CartPole(), 0.0
        obs = env.state.copy()
        for t in range(200):
            hidden = obs
            for W, b in weights[:-1]:
                hidden = np.tanh(W @ hidden + b)
            action = (weights[-1][0] @ hidden + weights[-1][1]).item()
            obs, done = env.step(np.clip(action, -10, 10))
            total += 0.99**t * (1 - np.cos(obs[1]) + 0.1 * obs[0] ** 2)
            if done:
                break
        return total

    return cost, [
        (rng.normal(0, 0.3, (m, n)), rng.normal(0, 0.1, m)) for n, m in ((4, 16), (16, 16), (16, 1))
    ]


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


def tomography(rng):
    n, angles = 40, np.linspace(0, 180, 18, endpoint=False)
    sinogram = rng.uniform(5, 15, (len(angles), n))

    def objective(image):
        projections = np.vstack(
            [ndimage.rotate(image, a, reshape=False, order=1).sum(axis=0) for a in angles]
        )
        edges = np.hypot(ndimage.sobel(image, 0), ndimage.sobel(image, 1))
        return ((projections - sinogram) ** 2).mean() + 0.01 * np.log(np.cosh(edges)).sum()

    return objective, rng.uniform(0.1, 0.5, (n, n))


def star_photometry(rng):
    frame = rng.poisson(30, (64, 64)).astype(np.uint16)
    good = rng.random(frame.shape) > 0.02

    def chi2(p):
        model = legendre.leggrid2d(np.linspace(-1, 1, 64), np.linspace(-1, 1, 64), p["sky"])
        for x0, y0, flux in p["stars"]:
            i, j = round(y0), round(x0)
            yy, xx = np.ogrid[i - 5 : i + 6, j - 5 : j + 6]
            model[i - 5 : i + 6, j - 5 : j + 6] += (
                flux * (1 + ((xx - x0) ** 2 + (yy - y0) ** 2) / p["w"]) ** -2.5
            )
        return np.average((frame - model) ** 2 / model, weights=good)

    stars = np.column_stack([rng.uniform(10, 52, (25, 2)), rng.uniform(20, 90, 25)])
    return chi2, {"sky": np.array([[28.0, 0.5], [-0.4, 0.2]]), "stars": stars, "w": 4.0}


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


def regulator_design(rng):
    B = np.array([[0], [1], [0], [0]])

    def cost(p):
        k, c, r = p
        A = np.block([[0, 1, 0, 0], [-k, -c, k, c], [0, 0, 0, 1], [k, c, -k, -c]])
        P = linalg.solve_continuous_are(A, B, np.eye(4), np.atleast_2d(r))
        closed = A - B @ B.T @ P / r
        X = linalg.solve_continuous_lyapunov(closed, -np.eye(4))
        return np.trace(X) + 5 * max(np.linalg.eigvals(closed).real)

    return cost, np.array([2.0, 0.3, 0.5])


def pid_tuning(rng):
    t = np.linspace(0, 20, 400)

    def itae(gains):
        kp, ki, kd = gains
        num = np.polymul([kd, kp, ki], [2.0])
        den = np.polyadd(np.polymul([1, 0], [1, 3, 3, 1]), num)
        _, y = signal.step(signal.TransferFunction(num, den), T=t)
        return integrate.trapezoid(t * np.abs(1 - y), t) + 10 * max(y.max() - 1, 0)

    return itae, np.array([1.0, 0.4, 0.6])


def pulse_shaping(rng):
    target = linalg.expm(-0.25j * np.pi * np.kron(SZ, SX))
    drift = 0.5 * np.kron(SZ, SZ)
    controls = [np.kron(np.eye(2), SX), np.kron(np.eye(2), SY), np.kron(SX, np.eye(2))]

    def infidelity(u):
        U = np.eye(4)
        for amplitudes in u.T:
            H = drift + sum(a * Hc for a, Hc in zip(amplitudes, controls, strict=True))
            U = linalg.expm(-1j * 0.05 * H) @ U
        return 1 - abs(np.trace(target.conj().T @ U)) ** 2 / 16

    return infidelity, rng.normal(0, 1, (3, 80))


def qaoa_max_cut(rng):
    n = 8
    edges = [e for e in itertools.combinations(range(n), 2) if rng.random() < 0.4]
    flips = [sparse.kron(sparse.kron(sparse.eye(2**q), SX), sparse.eye(2 ** (n - q - 1))) for q in range(n)]
    mixer = sum(flips).tocsc()

    def expected_cut(angles):
        states = np.arange(2**n)
        cut = sum(((states >> a) ^ (states >> b)) & 1 for a, b in edges)
        psi = np.ones(2**n) / 2 ** (n / 2)
        for gamma, beta in zip(angles[::2], angles[1::2], strict=True):
            psi = sparse_linalg.expm_multiply(-1j * beta * mixer, np.exp(-1j * gamma * cut) * psi)
        return -np.real(psi.conj() @ (cut * psi))

    return expected_cut, rng.uniform(0.2, 0.8, 6)
