import math
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse as sps
from numpy.polynomial import Chebyshev
from scipy import constants, integrate, interpolate, ndimage, optimize, signal, special, stats
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation as R

CALLS = {"count": 0}


def gaussian_mixture(rng):
    X = np.concatenate([rng.normal(m, 1, (400, 3)) for m in (-2, 0, 3)])

    def nll(p):
        CALLS["count"] += 1
        columns = []
        for log_weight, mean, entries in zip(special.log_softmax(p["w"]), p["mu"], p["chol"], strict=True):
            L = np.zeros((3, 3))
            L[np.tril_indices(3)] = entries
            np.fill_diagonal(L, np.exp(np.diag(L)))
            columns.append(log_weight + stats.multivariate_normal(mean, L @ L.T).logpdf(X))
        return -special.logsumexp(np.column_stack(columns), axis=1).mean()

    return nll, {"w": rng.normal(size=3), "mu": rng.normal(size=(3, 3)), "chol": rng.normal(0, 0.2, (3, 6))}


def aftershocks(rng):
    catalogue = pd.DataFrame({"t": np.sort(rng.uniform(0, 365, 300)), "mag": 3 + rng.exponential(0.5, 300)})

    def nll(theta):
        mu, K, alpha, c, p = theta
        t, m = catalogue.t.to_numpy(), catalogue.mag.to_numpy()
        productivity = K * np.exp(alpha * (m - m.min()))
        ll = 0
        for i in range(len(t)):
            ll += np.log(mu + np.sum(productivity[:i] / (t[i] - t[:i] + c) ** p))
        return mu * 365 + np.sum(productivity * (c ** (1 - p) - (365 - t + c) ** (1 - p))) / (p - 1) - ll

    return nll, np.array([0.5, 0.02, 1.0, 0.05, 1.2])


def dynamic_correlation(rng):
    returns = pd.DataFrame(rng.normal(size=(600, 3)), columns=["equity", "bonds", "gold"])

    def nll(p):
        z = ((returns - returns.mean()) / returns.std()).values
        Qbar = np.cov(z, rowvar=False)
        Q, total = Qbar.copy(), 0
        for row in z:
            d = np.diag(1 / np.sqrt(np.diag(Q)))
            C = d @ Q @ d
            total += np.log(np.linalg.det(C)) + row @ np.linalg.inv(C) @ row
            Q = (1 - p[0] - p[1]) * Qbar + p[0] * np.outer(row, row) + p[1] * Q
        return total / 2

    return nll, np.array([0.04, 0.85])


def local_volatility(rng):
    S = np.linspace(0, 200, 101)
    strikes, prices = np.array([80, 90, 100, 110, 120]), np.array([22.0, 14.5, 8.6, 4.7, 2.3])

    def error(vols):
        sigma = interpolate.PchipInterpolator([0, 80, 100, 120, 200], vols)(S)
        a = 0.5 * sigma**2 * S**2 / 4 * 0.02
        bands = np.zeros((3, S.size))
        bands[0, 2:], bands[1], bands[2, :-2] = -a[1:-1], 1, -a[1:-1]
        bands[1, 1:-1] += 2 * a[1:-1]
        C = np.clip(100 - S, 0, None)
        for _ in range(50):
            C = scipy.linalg.solve_banded((1, 1), bands, C)
        return np.sum((np.interp(strikes, S, C) - prices) ** 2)

    return error, np.array([0.4, 0.3, 0.24, 0.19, 0.12])


def event_driven_dosing(rng):
    records = pd.DataFrame({"TIME": np.cumsum(rng.uniform(0.5, 4, 40)), "EVID": np.arange(40) % 4 == 0})
    records["AMT"], records["DV"] = 100.0 * records.EVID, rng.lognormal(1, 0.3, 40)

    def objective(x):
        ka, cl, v, q, vp = np.exp(x)
        K = np.array([[-ka, 0, 0], [ka, -(cl + q) / v, q / vp], [0, q / v, -q / vp]])
        amounts, now, total = np.zeros(3), 0.0, 0.0
        for _, row in records.iterrows():
            amounts = scipy.linalg.expm(K * (row["TIME"] - now)).dot(amounts)
            now = row["TIME"]
            if row["EVID"]:
                amounts[0] += row["AMT"]
            else:
                total += math.log(amounts[1] / v / row["DV"]) ** 2
        return total

    return objective, np.log([1.0, 3.0, 25.0, 2.0, 40.0])


def drug_synergy(rng):
    @dataclass
    class Hill:
        ec50: float
        slope: float

        def dose_for(self, effect):
            return self.ec50 * (effect / (1 - effect)) ** (1 / self.slope)

    doses = [(a, b) for a in np.geomspace(0.1, 10, 6) for b in np.geomspace(0.3, 30, 6)]
    responders = rng.binomial(50, 0.5, len(doses))

    def effect(a, b, first, second, alpha):
        low, high = 1e-9, 1 - 1e-9

        def index(e):
            x, y = a / first.dose_for(e), b / second.dose_for(e)
            return math.log(x + y + alpha * x * y)

        return optimize.brentq(index, low, high, xtol=1e-14)

    def nll(p):
        first, second = Hill(**p["first"]), Hill(**p["second"])
        effects = [effect(a, b, first, second, p["alpha"]) for a, b in doses]
        return -stats.binom.logpmf(responders, 50, effects).sum()

    return nll, {"first": asdict(Hill(1.0, 1.2)), "second": asdict(Hill(4.0, 0.8)), "alpha": 0.5}


def ellipsometry(rng):
    energy = np.linspace(1.2, 4.5, 200)
    measured = rng.uniform(20, 40, 200), rng.uniform(60, 120, 200)

    def error(p):
        eps = p[0] + sum(f / (e0**2 - energy**2 - 1j * g * energy) for f, e0, g in p[2:].reshape(-1, 3))
        n = [1, np.sqrt(eps), 3.9 + 0.02j]
        cos = [np.lib.scimath.sqrt(1 - (np.sin(np.radians(70)) / index) ** 2) for index in n]
        wavelength = 1e9 * constants.h * constants.c / (energy * constants.e)
        phase = np.exp(4j * np.pi * p[1] * n[1] * cos[1] / wavelength)
        r = {}
        for name, y in {
            "s": [a * b for a, b in zip(n, cos, strict=True)],
            "p": [b / a for a, b in zip(n, cos, strict=True)],
        }.items():
            r01, r12 = (y[0] - y[1]) / (y[0] + y[1]), (y[1] - y[2]) / (y[1] + y[2])
            r[name] = (r01 + r12 * phase) / (1 + r01 * r12 * phase)
        rho = r["p"] / r["s"]
        psi, delta = np.degrees(np.arctan(abs(rho))), np.angle(rho)
        return np.mean((psi - measured[0]) ** 2) + np.mean(1 - np.cos(delta - np.radians(measured[1])))

    return error, np.array([2.0, 80.0, 3.0, 3.2, 0.5, 1.0, 2.1, 0.3])


def waveguide_mode(rng):
    x, dx = np.linspace(-3, 3, 150, retstep=True)
    target = np.exp(-(x**2) / 0.5)

    def coupling_loss(coefficients):
        index = 1.45 + np.exp(-(x**4)) * Chebyshev(coefficients, domain=[-3, 3])(x)
        k0 = 2 * np.pi / 1.55
        values, modes = scipy.linalg.eigh_tridiagonal((k0 * index) ** 2 - 2 / dx**2, np.ones(149) / dx**2)
        overlap = np.dot(modes[:, -1], target) ** 2 / np.dot(target, target)
        return -10 * np.log10(overlap) + (np.sqrt(values[-1]) / k0 - 1.5) ** 2

    return coupling_loss, np.array([0.15, 0.02, -0.03, 0.01])


def attitude_filter(rng):
    gyro, accel = rng.normal(0, 0.3, (500, 3)), rng.normal([0, 0, 9.8], 0.5, (500, 3))

    def multiply(p, q):
        return np.concatenate(
            ([p[0] * q[0] - p[1:] @ q[1:]], p[0] * q[1:] + q[0] * p[1:] + np.cross(p[1:], q[1:]))
        )

    def tilt(x):
        gain, bias = x[0], x[1:]
        q, history = np.array([1.0, 0, 0, 0]), np.empty((len(gyro), 4))
        for k, (w, a) in enumerate(zip(gyro, accel, strict=True)):
            down = R.from_quat(np.roll(q, -1)).inv().apply([0, 0, 1])
            w = w - bias + gain * np.cross(a / np.linalg.norm(a), down)
            q = q + 0.005 * multiply(q, np.r_[0, w])
            q /= np.sqrt(q.dot(q))
            history[k] = q
        return np.mean(history[:, 1:] ** 2)

    return tilt, np.array([1.5, 0.02, -0.01, 0.03])


def redundant_arm(rng):
    targets = rng.uniform(0.8, 1.5, (12, 2))

    def kinematics(q, lengths):
        headings = np.cumsum(q)
        links = lengths * np.array([np.cos(headings), np.sin(headings)])
        reach = np.cumsum(links[:, ::-1], axis=1)[:, ::-1]
        return reach[:, 0], np.vstack((-reach[1], reach[0]))

    def dexterity(lengths):
        scores = []
        for target in targets:
            q = np.full(4, 0.4)
            for _ in range(50):
                tip, J = kinematics(q, lengths)
                if np.linalg.norm(target - tip) < 1e-11:
                    break
                q += np.linalg.pinv(J) @ (target - tip)
            scores.append(np.linalg.cond(J))
        return np.mean(scores)

    return dexterity, np.array([0.9, 0.7, 0.5, 0.4])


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


def optical_flow(rng):
    first = ndimage.gaussian_filter(rng.random((64, 64)), 2)
    second = ndimage.shift(first, (0.7, -1.2), mode="reflect")

    def energy(coarse):
        flow = np.stack([ndimage.zoom(component, 8, order=1) for component in coarse])
        warped = ndimage.map_coordinates(second, np.indices(first.shape) + flow, order=3, mode="reflect")
        smooth = sum(np.square(np.diff(flow, axis=axis)).sum() for axis in (1, 2))
        return np.sqrt((warped - first) ** 2 + 1e-3).sum() + 0.1 * smooth

    return energy, rng.normal(0, 0.5, (2, 8, 8))


def wavelet_inpainting(rng):
    photo = rng.integers(0, 256, (64, 64), dtype=np.uint8)
    missing = rng.random(photo.shape) < 0.3

    def sparsity(image):
        if min(image.shape) <= 4:
            return 0
        blocks = image.reshape(image.shape[0] // 2, 2, -1, 2)
        mean = blocks.mean(axis=(1, 3), keepdims=True)
        return np.log1p(100 * (blocks - mean) ** 2).sum() + sparsity(mean.squeeze())

    def objective(fill):
        image = photo / 255
        image[missing] = fill
        edges = signal.convolve2d(image, [[0, 1, 0], [1, -4, 1], [0, 1, 0]], mode="same", boundary="symm")
        return sparsity(image) + np.linalg.norm(edges, "fro")

    return objective, rng.random(missing.sum())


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


def loop_shaping(rng):
    w = np.logspace(-2, 2, 400)

    def cost(p):
        gain, zero, pole = np.exp(p)
        controller = np.poly1d([gain, gain * zero]), np.poly1d([1, pole])
        s = 1j * w
        L = controller[0](s) / controller[1](s) * np.exp(-0.1 * s) / (s * (s + 1))
        magnitude, phase = 20 * np.log10(np.abs(L)), np.unwrap(np.angle(L))
        k = np.where(magnitude < 0)[0][0]
        fraction = magnitude[k - 1] / (magnitude[k - 1] - magnitude[k])
        margin = 180 + math.degrees(phase[k - 1] + fraction * (phase[k] - phase[k - 1]))
        return (margin - 60) ** 2 / 100 + np.max(np.abs(1 / (1 + L)))

    return cost, np.log([8.0, 1.5, 6.0])


def reactor_shooting(rng):
    def rates(t, c, temperature):
        k1, k2 = 4000 * np.exp(-2500 / temperature), 6.2e5 * np.exp(-5000 / temperature)
        return -k1 * c[0] ** 2, k1 * c[0] ** 2 - k2 * c[1]

    def negative_yield(profile):
        c = (1.0, 0.0)
        for k, temperature in enumerate(profile):
            span = (k / len(profile), (k + 1) / len(profile))
            c = integrate.solve_ivp(
                lambda t, y, T=temperature: rates(t, y, T), span, c, rtol=1e-9, atol=1e-12
            ).y[:, -1]
        return -c[1]

    return negative_yield, np.linspace(370, 320, 10)


def noisy_circuit(rng):
    class Simulator:
        def __init__(self, n):
            self.n = n
            self.rho = np.zeros((2**n, 2**n), complex)
            self.rho[0, 0] = 1

        def lift(self, op, q):
            return np.kron(np.kron(np.eye(2**q), op), np.eye(2**self.n // 2**q // len(op)))

        def channel(self, kraus, q):
            self.rho = sum(self.lift(K, q) @ self.rho @ self.lift(K, q).conj().T for K in kraus)
            return self

    cnot = np.eye(4)[[0, 1, 3, 2]]
    ghz = np.zeros(8)
    ghz[[0, -1]] = 2**-0.5

    def infidelity(p):
        sim = Simulator(3)
        damping = [np.diag([1, math.sqrt(1 - p[-1])]), np.array([[0, math.sqrt(p[-1])], [0, 0]])]
        for q, (theta, phi) in enumerate(p[:-1].reshape(3, 2)):
            c, s = math.cos(theta / 2), math.sin(theta / 2) * np.exp(1j * phi)
            sim.channel([np.array([[c, -s.conjugate()], [s, c]])], q)
        for q in range(2):
            sim.channel([cnot], q).channel(damping, q + 1)
        return 1 - (ghz @ sim.rho @ ghz).real

    return infidelity, np.array([1.2, 0.3, 0.2, -0.4, 0.3, 0.5, 0.05])


def transmon_spectrum(rng):
    flux = np.linspace(0, 0.4, 25)
    measured = 5.5 * np.sqrt(np.cos(np.pi * flux))

    def transition(ec, ej, ng=0.2, cutoff=8):
        n = np.arange(-cutoff, cutoff + 1)
        H = np.diag(4 * ec * (n - ng) ** 2) - ej / 2 * (np.eye(len(n), k=1) + np.eye(len(n), k=-1))
        levels = sorted(np.linalg.eigvalsh(H))
        return levels[1] - levels[0]

    def error(p):
        ej = p[1] * np.sqrt(np.cos(np.pi * flux) ** 2 + (p[2] * np.sin(np.pi * flux)) ** 2)
        predicted = np.array(list(map(lambda e: transition(p[0], e), ej)))  # noqa: C417
        return np.sum(np.abs(predicted - measured) ** 1.5)

    return error, np.array([0.25, 18.0, 0.3])
