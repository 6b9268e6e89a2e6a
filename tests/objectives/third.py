import functools
import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.fft
import scipy.sparse
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.sparse.linalg import cg
from scipy.spatial.distance import cdist

SETTINGS = {"dt": 0.05, "weights": {"tracking": 1.0, "effort": 0.01}}


def multinomial_choice(rng):
    trips = pd.DataFrame(
        {"person": np.repeat(np.arange(500), 4), "mode": ["car", "bus", "rail", "bike"] * 500}
    )
    trips["cost"], trips["time"] = rng.gamma(2, 1, 2000), rng.gamma(3, 1, 2000)
    trips["chosen"] = np.eye(4, dtype=int)[rng.integers(4, size=500)].ravel()

    def nll(beta):
        utility = (
            beta[0] * trips["cost"] + beta[1] * np.log(trips["time"]) + beta[2] * (trips["mode"] == "car")
        )
        weight = np.exp(utility)
        share = weight / weight.groupby(trips["person"]).transform("sum")
        return -np.log(share[trips["chosen"] == 1]).sum()

    return nll, np.array([-0.3, -0.5, 0.4])


def item_response(rng):
    answers = rng.integers(0, 4, (400, 12))

    def nll(p):
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        loglik = np.zeros((len(answers), len(nodes)))
        for item in range(answers.shape[1]):
            cuts = np.cumsum(np.append(p["first"][item], np.exp(p["gaps"][item])))
            above = stats.logistic.cdf(p["slope"][item] * (nodes - cuts[:, None]))
            probs = -np.diff(np.vstack([np.ones_like(nodes), above, np.zeros_like(nodes)]), axis=0)
            loglik += np.log(probs)[answers[:, item]]
        return -special.logsumexp(loglik, b=weights / weights.sum(), axis=1).sum()

    return nll, {
        "slope": rng.uniform(0.5, 1.5, 12),
        "first": -np.ones(12),
        "gaps": rng.normal(0, 0.2, (12, 2)),
    }


def seasonal_smoothing(rng):
    sales = list(100 + 10 * np.sin(np.arange(360) * np.pi / 6) + rng.normal(0, 2, 360))

    def sse(params):
        alpha, beta, gamma = params
        level, trend = np.mean(sales[:12]), 0
        season = [y / level for y in sales[:12]]
        errors = []
        for t, y in enumerate(sales):
            s = season[t % 12]
            errors.append(y - (level + trend) * s)
            last, level = level, alpha * y / s + (1 - alpha) * (level + trend)
            trend = beta * (level - last) + (1 - beta) * trend
            season[t % 12] = gamma * y / level + (1 - gamma) * s
        return sum(e**2 for e in errors)

    return sse, [0.3, 0.05, 0.2]


def asian_option_hedge(rng):
    def variance(p):
        sigma, rate, hedge = p
        noise = np.random.default_rng(42).standard_normal((50, 2000))
        paths = np.full((51, 2000), 100.0)
        for t in range(50):
            paths[t + 1] = paths[t] * np.exp(
                (rate - sigma**2 / 2) / 50 + sigma * math.sqrt(1 / 50) * noise[t]
            )
        payoff = np.logaddexp(paths.mean(axis=0) - 100, 0) * math.exp(-rate)
        return np.var(payoff - hedge * (paths[-1] - 100)) + stats.skew(payoff)

    return variance, np.array([0.2, 0.03, 0.3])


def credit_bootstrap(rng):
    class Curve:
        def __init__(self, pillars, hazards):
            self.pillars, self.hazards = pillars, hazards

        def survival(self, t):
            total, start = 0.0, 0.0
            for end, hazard in zip(self.pillars, self.hazards, strict=True):
                total += hazard * (min(t, end) - start)
                if t <= end:
                    break
                start = end
            return math.exp(-total)

    quotes = {1: 60, 3: 85, 5: 110, 7: 120, 10: 130}

    def error(hazards):
        curve, total = Curve(sorted(quotes), hazards), 0
        for tenor, quote in quotes.items():
            dates = [0.25 * k for k in range(1, 4 * tenor + 1)]
            annuity = sum(0.25 * math.exp(-0.03 * t) * curve.survival(t) for t in dates)
            loss = sum(math.exp(-0.03 * t) * (curve.survival(t - 0.25) - curve.survival(t)) for t in dates)
            total += (1e4 * 0.6 * loss / annuity - quote) ** 2
        return total

    return error, np.full(5, 0.02)


def infusion_protocol(rng):
    times = np.array([0.5, 1, 2, 3, 4.5, 6, 8, 12, 18, 24])
    observed = np.array([2.1, 3.6, 5.2, 3.9, 2.4, 1.7, 1.0, 0.6, 0.3, np.nan])

    def derivatives(a, t, cl, v, k12, k21):
        rate = 50.0 if t < 2 else 0.0
        return [rate - (cl / v + k12) * a[0] + k21 * a[1], k12 * a[0] - k21 * a[1]]

    def nll(x):
        amounts = integrate.odeint(
            derivatives, [0, 0], np.insert(times, 0, 0), args=tuple(x[:4]), rtol=1e-11, atol=1e-11
        )
        conc = amounts[1:, 0] / x[1]
        sd = 0.05 + x[4] * conc
        censored = stats.norm.logcdf(0.2, conc, sd)
        return -np.where(np.isnan(observed), censored, stats.norm.logpdf(observed, conc, sd)).sum()

    return nll, np.array([4.0, 12.0, 0.3, 0.2, 0.15])


def sampling_design(rng):
    def concentration(t, ka, ke, v):
        return 100 * ka / (v * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    priors = rng.lognormal(np.log([1.5, 0.1, 20]), 0.2, (30, 3))

    def d_criterion(times):
        times = np.sort(times)
        scores = []
        for theta in priors:
            J = np.empty((len(times), 3))
            for k in range(3):
                bumped = theta.copy()
                bumped[k] *= 1.01
                J[:, k] = (concentration(times, *bumped) - concentration(times, *theta)) / 0.01
            scores.append(np.linalg.slogdet(J.T @ J)[1])
        return -np.mean(scores)

    return d_criterion, np.array([8.0, 0.5, 2.0, 20.0, 4.0])


def fibre_propagation(rng):
    t = np.linspace(-20, 20, 512, endpoint=False)
    omega = 2 * np.pi * scipy.fft.fftfreq(t.size, t[1] - t[0])

    def width(p):
        amplitude, chirp, beta2, gamma = p
        A = amplitude / np.cosh(t) * np.exp(0.5j * chirp * t**2)
        half = np.exp(0.25j * beta2 * omega**2 * 0.01)
        for _ in range(100):
            A = scipy.fft.ifft(scipy.fft.fft(A) * half)
            A *= np.exp(1j * gamma * abs(A) ** 2 * 0.01)
            A = scipy.fft.ifft(scipy.fft.fft(A) * half)
        power = (A * A.conjugate()).real
        return np.sqrt(np.trapezoid(t**2 * power, t) / np.trapezoid(power, t))

    return width, np.array([1.2, 0.1, -1.0, 1.0])


def laser_cavity(rng):
    class Element(ABC):
        @abstractmethod
        def matrix(self): ...

    @dataclass(frozen=True)
    class Space(Element):
        length: float

        def matrix(self):
            return np.array([[1, self.length], [0, 1]])

    @dataclass(frozen=True)
    class Lens(Element):
        focal: float

        def matrix(self):
            return np.array([[1, 0], [-1 / self.focal, 1]])

    def mode_mismatch(x):
        path = [Space(x[0]), Lens(x[1]), Space(x[2]), Lens(x[3]), Space(0.2)]
        (A, B), (C, D) = functools.reduce(np.matmul, [e.matrix() for e in reversed(path)])
        total = 0
        for wavelength in (532e-9, 1064e-9):
            q = complex(0, math.pi * 2e-4**2 / wavelength)
            q, wanted = (A * q + B) / (C * q + D), 0.05j
            total += 1 - 4 * q.imag * wanted.imag / abs(q - wanted.conjugate()) ** 2
        return total

    return mode_mismatch, np.array([0.1, 0.15, 0.3, 0.12])


def pose_graph(rng):
    class Edge(NamedTuple):
        i: int
        j: int
        measured: np.ndarray

    links = [(k, k + 1) for k in range(149)] + [tuple(rng.choice(150, 2, replace=False)) for _ in range(30)]
    edges = [Edge(i, j, rng.normal([1, 0, 0.1], 0.1)) for i, j in links]
    information = np.diag([20.0, 20.0, 100.0])

    def chi2(poses):
        total = np.sum(poses[0] ** 2)
        for edge in edges:
            a, b = poses[edge.i], poses[edge.j]
            R = np.array([[np.cos(a[2]), np.sin(a[2])], [-np.sin(a[2]), np.cos(a[2])]])
            e = np.hstack([R @ (b[:2] - a[:2]), b[2] - a[2]]) - edge.measured
            e[2] = math.atan2(math.sin(e[2]), math.cos(e[2]))
            total += math.log(1 + e.T @ information @ e)
        return total

    return chi2, np.cumsum(rng.normal([0.7, 0.3, 0.1], 0.2, (150, 3)), axis=0)


def drone_path(rng):
    distance_field = ndimage.distance_transform_edt(rng.random((40, 40)) > 0.02)
    clearance = interpolate.RegularGridInterpolator([np.linspace(0, 10, 40)] * 2, distance_field)
    knots = np.r_[[0] * 3, np.linspace(0, 1, 10), [1] * 3]

    def cost(inner):
        spline = interpolate.BSpline(knots, np.vstack([[1, 1], inner, [9, 9]]), 3)
        s = np.linspace(0, 1, 300)
        v, a = spline.derivative(1)(s), spline.derivative(2)(s)
        speed = np.linalg.norm(v, axis=1)
        curvature = (v[:, 0] * a[:, 1] - v[:, 1] * a[:, 0]) / speed**3
        return integrate.simpson(speed * (1 + curvature**2 + np.exp(-clearance(spline(s)))), x=s)

    return cost, np.linspace(1.5, 8.5, 10)[:, None] + rng.normal(0, 0.2, (10, 2))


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


def structural_similarity(rng):
    clean = ndimage.gaussian_filter(rng.random((64, 64, 3)), (2, 2, 0))
    noisy = clean + rng.normal(0, 0.05, clean.shape)

    def ssim(a, b):
        blur = functools.partial(ndimage.gaussian_filter, sigma=1.5)
        ma, mb = blur(a), blur(b)
        cov, spread = blur(a * b) - ma * mb, blur(a * a + b * b) - ma**2 - mb**2
        return np.mean((2 * ma * mb + 1e-4) * (2 * cov + 9e-4) / ((ma**2 + mb**2 + 1e-4) * (spread + 9e-4)))

    def loss(p):
        image = noisy @ [0.299, 0.587, 0.114]
        for _ in range(15):
            padded = np.pad(image, 1, mode="edge")
            for d in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
                image += p[0] * (d - image) * np.exp(-(((d - image) / p[1]) ** 2))
        return 1 - ssim(image ** p[2], clean.mean(axis=-1))

    return loss, np.array([0.05, 0.1, 1.05])


def mri_relaxometry(rng):
    echoes = np.arange(1, 17) * 10.0
    magnitudes = np.abs(np.exp(-echoes / 60) + rng.normal(0, 0.05, (32, 32, 16)))
    mask = np.hypot(*np.ogrid[-1:1:32j, -1:1:32j]) < 0.9

    def nll(maps):
        density, t2 = maps
        model = density[mask, None] * np.exp(-echoes / t2[mask, None])
        likelihood = stats.rice.logpdf(magnitudes[mask], model / 0.05, scale=0.05)
        return -likelihood.sum() + np.abs(ndimage.laplace(np.log(t2)) + 0.1j).sum()

    return nll, np.stack([rng.uniform(0.8, 1.2, (32, 32)), rng.uniform(50, 70, (32, 32))])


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


def dead_time_control(rng):
    class PI:
        def __init__(self, kp, ki):
            self.kp, self.ki, self.integral = kp, ki, 0

        def __call__(self, error):
            u = self.kp * error + self.ki * self.integral
            if not -2 < u < 2:
                return math.copysign(2, u)
            self.integral += error * SETTINGS["dt"]
            return u

    def cost(gains):
        controller, pipe = PI(**gains), deque([0.0] * 10)
        y, log = 0.0, {"tracking": [], "effort": []}
        for t in np.arange(0, 30, SETTINGS["dt"]):
            error = (1.0 if t < 15 else 0.4) - y
            pipe.append(controller(error))
            y += SETTINGS["dt"] * (pipe.popleft() - y) / 2
            log["tracking"].append(error)
            log["effort"].append(pipe[-1])
        return sum(w * np.mean(np.array(log[name]) ** 2) for name, w in SETTINGS["weights"].items())

    return cost, {"kp": 2.3, "ki": 0.8}


def armax_identification(rng):
    u = rng.normal(size=3000)
    y = signal.lfilter([0, 0.5, 0.2], [1, -1.2, 0.5], u) + rng.normal(0, 0.1, u.size)

    def prediction_error(theta):
        a, b, c = np.r_[1, theta[:2]], np.r_[0, theta[2:4]], np.r_[1, theta[4:]]
        if np.any(np.abs(np.roots(c)) >= 1):
            return np.inf
        e = signal.lfilter(a, c, y) - signal.lfilter(b, c, u)
        _, spectrum = signal.welch(e, nperseg=128)
        return np.log(np.mean(e**2)) - np.log(stats.gmean(spectrum) / spectrum.mean())

    return prediction_error, np.array([-1.0, 0.4, 0.4, 0.3, -0.5, 0.1])


def state_tomography(rng):
    kets = rng.normal(size=(36, 4)) + 1j * rng.normal(size=(36, 4))
    projectors = [np.outer(k, k.conj()) / np.vdot(k, k) for k in kets]
    counts = rng.poisson(250, 36)

    def nll(t):
        T = np.diag(t[:4]).astype(complex)
        T[np.tril_indices(4, -1)] = t[4:10] + 1j * t[10:]
        rho = T @ T.conj().T
        rho /= np.trace(rho)
        probs = np.array([np.trace(P @ rho).real for P in projectors])
        reduced = np.linalg.eigvalsh(np.trace(rho.reshape(2, 2, 2, 2), axis1=1, axis2=3))
        return -stats.poisson.logpmf(counts, 1000 * probs).sum() - stats.entropy(reduced, base=2)

    return nll, rng.normal(0.5, 0.3, 16)


def driven_qubit(rng):
    a = np.diag(np.sqrt([1.0, 2.0]), 1)
    number = a.T @ a

    def lindblad(t, flat, amplitude, drag, detuning):
        envelope = amplitude * np.exp(-((t - 5) ** 2) / 4) * (1 + 1j * drag * (t - 5))
        H = detuning * number - number @ (number - np.eye(3)) + envelope * a.T + np.conj(envelope) * a
        rho = flat.reshape(3, 3)
        return (
            -1j * (H @ rho - rho @ H) + 0.01 * (a @ rho @ a.T - (number @ rho + rho @ number) / 2)
        ).ravel()

    def infidelity(p):
        rho0 = np.zeros(9, dtype=complex)
        rho0[0] = 1
        solution = integrate.solve_ivp(
            lindblad, [0, 10], rho0, "DOP853", args=tuple(p), rtol=1e-9, atol=1e-11
        )
        return 1 - solution.y[:, -1].reshape(3, 3)[1, 1].real

    return infidelity, np.array([0.4, 0.1, 0.05])
