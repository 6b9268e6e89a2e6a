import cmath
import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import scipy.linalg as sla
import scipy.sparse as sp
from scipy import ndimage, signal, special, stats
from scipy.interpolate import CubicSpline
from scipy.sparse.linalg import spsolve

GRAVITY = 9.81
PAULI = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Z": np.diag([1, -1])}


def zero_inflated_counts(rng):
    n = 5000
    df = pd.DataFrame({"age": rng.normal(size=n), "income": rng.normal(size=n), "urban": rng.random(n) < 0.4})
    df["visits"] = rng.negative_binomial(2, 0.4, n) * (rng.random(n) < 0.7)

    def nll(p):
        mu = np.exp(p["b0"] + p["age"] * df["age"] + p["income"] * df.income + p["urban"] * df["urban"])
        size = math.exp(p["log_size"])
        pi = special.expit(p["zero"])
        logpmf = stats.nbinom.logpmf(df["visits"], size, size / (size + mu))
        zeros = (df["visits"] == 0).values
        ll = np.empty(len(df))
        ll[zeros] = np.log(pi + (1 - pi) * np.exp(logpmf[zeros]))
        ll[~zeros] = np.log1p(-pi) + logpmf[~zeros]
        return -ll.sum()

    return nll, {"b0": 0.8, "age": 0.1, "income": -0.2, "urban": 0.3, "log_size": 0.5, "zero": -1.0}


def hidden_markov(rng):
    obs = np.concatenate([rng.normal(m, 1, 100) for m in rng.choice([-2, 0, 3], 10)])

    def unpack(theta, k=3):
        A = np.exp(theta[: k * k].reshape(k, k))
        A /= A.sum(axis=1, keepdims=True)
        return A, theta[k * k : k * k + k], np.exp(theta[-k:])

    def nll(theta):
        A, means, sds = unpack(theta)
        B = stats.norm.pdf(obs[:, None], loc=means, scale=sds)
        alpha = np.full(3, 1 / 3) * B[0]
        ll = math.log(alpha.sum())
        alpha /= alpha.sum()
        for t in range(1, len(obs)):
            alpha = alpha.dot(A) * B[t]
            c = alpha.sum()
            alpha /= c
            ll += math.log(c)
        return -ll

    return nll, np.r_[3 * np.eye(3).ravel() + 0.1, -1.5, 0.2, 2.5, 0.1, 0.2, -0.1]


def gjr_garch(rng):
    returns = pd.Series(rng.standard_t(6, 2500))

    def nll(params):
        mu, omega, alpha, gamma, beta, nu = params
        if alpha + gamma / 2 + beta >= 1 or omega <= 0:
            return 1e10
        eps = returns.values - mu
        sigma2 = np.zeros_like(eps)
        sigma2[0] = np.var(eps)
        for t in range(1, len(eps)):
            sigma2[t] = omega + alpha * eps[t - 1] ** 2 + beta * sigma2[t - 1]
            if eps[t - 1] < 0:
                sigma2[t] += gamma * eps[t - 1] ** 2
        scale = np.sqrt(sigma2 * (nu - 2) / nu)
        return -np.sum(stats.t.logpdf(eps / scale, df=nu) - np.log(scale))

    return nll, np.array([0.02, 0.2, 0.05, 0.06, 0.8, 7.0])


def yield_curve(rng):
    @dataclass
    class Bond:
        maturity: float
        coupon: float
        price: float

        def cashflows(self):
            times = np.arange(self.maturity, 0, -0.5)[::-1]
            flows = np.full(len(times), self.coupon / 2)
            flows[-1] += 100
            return times, flows

    bonds = [Bond(rng.uniform(1, 29), rng.uniform(1, 6), rng.uniform(90, 110)) for _ in range(40)]
    knots = [0, 1, 2, 5, 10, 20, 30]

    def error(rates):
        curve = CubicSpline(knots, rates, bc_type="natural")
        errors = []
        for bond in bonds:
            t, cf = bond.cashflows()
            errors.append((np.dot(cf, np.exp(-curve(t) * t)) - bond.price) / bond.maturity)
        return np.mean(np.square(errors)) + 10 * np.sum(curve(knots, 2) ** 2)

    return error, np.linspace(0.02, 0.045, 7)


def drawdown_portfolio(rng):
    R = rng.normal(4e-4, 0.01, (2500, 30))

    def loss(z):
        w = special.softmax(z)
        r = R @ w
        wealth = np.cumprod(1 + r)
        drawdown = 1 - wealth / np.maximum.accumulate(wealth)
        var = np.percentile(r, 5)
        cvar = -r[r <= var].mean()
        sharpe = r.mean() / r.std(ddof=1) * math.sqrt(252)
        return -sharpe + 5 * drawdown.max() + 20 * cvar

    return loss, rng.normal(size=30)


def repeated_dosing(rng):
    doses = {0: 100.0, 120: 100.0, 240: 50.0, 360: 50.0}
    t_obs = np.sort(rng.uniform(1, 47, 24))
    c_obs = rng.lognormal(0.5, 0.3, 24)

    def rhs(y, ka, vmax, km, q, v1, v2):
        gut, central, tissue = y
        c = central / v1
        exchange = q * (c - tissue / v2)
        return np.array([-ka * gut, ka * gut - vmax * c / (km + c) - exchange, exchange])

    def objective(log_params):
        p = np.exp(log_params)
        y, dt, conc = np.zeros(3), 0.1, []
        for step in range(480):
            if step in doses:
                y[0] += doses[step]
            k1 = rhs(y, *p)
            k2 = rhs(y + dt / 2 * k1, *p)
            k3 = rhs(y + dt / 2 * k2, *p)
            k4 = rhs(y + dt * k3, *p)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            conc.append(y[1] / p[4])
        pred = np.interp(t_obs, dt * np.arange(1, 481), conc)
        return np.sum((np.log(pred) - np.log(c_obs)) ** 2)

    return objective, np.log([1.2, 12.0, 3.0, 4.0, 20.0, 40.0])


def population_emax(rng):
    df = pd.DataFrame(
        {"id": np.repeat(np.arange(12), 8), "dose": np.tile([0, 1, 3, 10, 30, 100, 300, 1000], 12)}
    )
    df["effect"] = 5 + 40 * df.dose / (25 + df.dose) + rng.normal(0, 3, len(df))

    def objective(p):
        e0, emax, ed50, hill = p["theta"]
        total = 0.0
        for subject, rows in df.groupby("id"):
            eta = p["eta"][subject]
            d = rows["dose"].to_numpy()
            pred = e0 + emax * np.exp(eta[0]) * d**hill / ((ed50 * np.exp(eta[1])) ** hill + d**hill)
            total -= stats.norm(pred, p["sigma"]).logpdf(rows["effect"]).sum()
            total -= stats.multivariate_normal.logpdf(eta, mean=[0, 0], cov=np.diag(p["omega"] ** 2))
        return total

    theta, eta = np.array([4.0, 35, 20, 1.2]), rng.normal(0, 0.1, (12, 2))
    return objective, {"theta": theta, "eta": eta, "sigma": 3.0, "omega": np.array([0.2, 0.3])}


def antireflection_coating(rng):
    wavelengths = np.linspace(400, 700, 61)
    indices = [1.38, 2.3 + 0.001j] * 4

    def reflectance(d, lam):
        M = np.eye(2, dtype=complex)
        for n, thickness in zip(indices, d, strict=True):
            delta = 2 * math.pi * n * thickness / lam
            c, s = cmath.cos(delta), cmath.sin(delta)
            M = M @ np.array([[c, 1j * s / n], [1j * n * s, c]])
        B, C = M @ [1, 1.52]
        return abs((B - C) / (B + C)) ** 2

    def merit(d):
        return sum(reflectance(d, lam) for lam in wavelengths) / len(wavelengths)

    return merit, rng.uniform(30, 120, 8)


def phase_retrieval(rng):
    y, x = np.mgrid[-2:2:128j, -2:2:128j]
    r, angle = np.hypot(x, y), np.arctan2(y, x)
    pupil = r <= 1
    modes = [r**n * trig(m * angle) for n in (2, 3, 4) for m in range(1, n + 1) for trig in (np.cos, np.sin)]

    def psf(coeffs):
        phase = sum(c * mode for c, mode in zip(coeffs, modes, strict=True))
        field = np.zeros(r.shape, complex)
        field[pupil] = np.exp(1j * phase[pupil])
        image = np.abs(np.fft.fftshift(np.fft.fft2(field))) ** 2
        return image / image.sum()

    measured = psf(rng.normal(0, 0.3, len(modes)))
    return lambda c: np.linalg.norm(np.sqrt(psf(c) + 1e-9) - np.sqrt(measured)), rng.normal(
        0, 0.3, len(modes)
    )


def arm_calibration(rng):
    class Arm:
        def __init__(self, table):
            self.links = [dict(zip(("a", "alpha", "d", "offset"), row, strict=True)) for row in table]

        @staticmethod
        def transform(q, a, alpha, d, offset):
            ct, st, ca, sa = math.cos(q + offset), math.sin(q + offset), math.cos(alpha), math.sin(alpha)
            return np.array(
                [
                    [ct, -st * ca, st * sa, a * ct],
                    [st, ct * ca, -ct * sa, a * st],
                    [0, sa, ca, d],
                    [0, 0, 0, 1],
                ]
            )

        def tip(self, joints):
            T = np.identity(4)
            for i, link in enumerate(self.links):
                T = T.dot(self.transform(joints[i], **link))
            return T[:3, 3]

    poses, measured = rng.uniform(-2, 2, (100, 6)), rng.normal(0, 0.5, (100, 3))

    def error(x):
        arm = Arm(x.reshape(6, 4))
        total = 0
        for q, target in zip(poses, measured, strict=True):
            dist = np.linalg.norm(arm.tip(q) - target)
            total += 0.5 * dist**2 if dist < 1 else dist - 0.5
        return total

    return error, rng.uniform(0.1, 0.6, 24)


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


def polymer_force_field(rng):
    n = 200
    charges = rng.choice([-0.3, 0.3], n)
    i, j = np.triu_indices(n, k=3)

    def unit(v):
        return v / np.linalg.norm(v, axis=-1)[..., np.newaxis]

    def energy(xyz):
        b = xyz[1:] - xyz[:-1]
        bonds = 300 * ((np.sqrt((b * b).sum(1)) - 1.53) ** 2).sum()
        angles = np.arccos(np.clip(-np.einsum("ij,ij->i", unit(b[:-1]), unit(b[1:])), -1, 1))
        n1, n2 = np.cross(b[:-2], b[1:-1]), np.cross(b[1:-1], b[2:])
        phi = np.arctan2((np.cross(n1, n2) * unit(b[1:-1])).sum(-1), (n1 * n2).sum(-1))
        torsions = np.polyval([-3.2, -0.3, 2.9, 2.2], np.cos(phi)).sum()
        r = np.linalg.norm(xyz[i] - xyz[j], axis=1)
        coulomb = 332 * np.sum(charges[i] * charges[j] * special.erfc(0.2 * r) / r)
        return bonds + 50 * np.sum((angles - np.deg2rad(109.5)) ** 2) + torsions + coulomb

    return energy, np.cumsum(rng.normal(0, 0.9, (n, 3)), axis=0)


def deblurring(rng):
    kernel = np.outer(signal.windows.gaussian(9, 2), signal.windows.gaussian(9, 2))
    kernel /= kernel.sum()
    counts = rng.poisson(20, (128, 128))

    def objective(x):
        img = x.reshape(counts.shape)
        blurred = signal.fftconvolve(img, kernel, mode="same") + 0.1
        gy, gx = np.gradient(img)
        return np.sum(blurred - special.xlogy(counts, blurred)) + 0.05 * np.sqrt(gx**2 + gy**2 + 1e-2).sum()

    return objective, rng.uniform(10, 30, counts.size)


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


def heat_sink_topology(rng):
    n = 30
    ids = np.arange((n + 1) ** 2).reshape(n + 1, n + 1)
    edof = np.stack([ids[:-1, :-1], ids[1:, :-1], ids[1:, 1:], ids[:-1, 1:]], -1).reshape(-1, 4)
    KE = sla.circulant([4, -1, -2, -1]) / 6
    rows, cols = np.repeat(edof, 4, axis=1).ravel(), np.tile(edof, 4).ravel()
    free = np.arange(n + 1, ids.size)

    def compliance(x):
        rho = ndimage.uniform_filter(x, size=3, mode="nearest")
        k = 1e-3 + rho.flatten() ** 3
        K = sp.coo_matrix((np.kron(k, KE.ravel()), (rows, cols)), shape=(ids.size, ids.size)).tocsc()
        T = spsolve(K[free, :][:, free], np.full(free.size, 0.01))
        return T.mean() + 100 * max(0, rho.mean() - 0.4) ** 2

    return compliance, rng.uniform(0.3, 0.7, (n, n))


def kalman_tuning(rng):
    class Filter:
        H = np.eye(2, 4)

        def __init__(self, q, r, damping):
            self.F = np.eye(4)
            self.F[0, 2] = self.F[1, 3] = 0.1
            self.F[2:, 2:] *= damping
            self.Q = sla.block_diag(1e-3 * np.eye(2), q * np.eye(2))
            self.R = np.diag(r)
            self.x, self.P = np.zeros(4), np.eye(4)

        def predict(self):
            self.x = self.F @ self.x
            self.P = self.F @ self.P @ self.F.T + self.Q

        def update(self, z):
            y = z - self.H @ self.x
            S = self.H @ self.P @ self.H.T + self.R
            K = self.P @ self.H.T @ np.linalg.inv(S)
            self.x += K @ y
            self.P = (np.eye(4) - K @ self.H) @ self.P
            return 0.5 * (np.log(np.linalg.det(S)) + y @ np.linalg.solve(S, y))

    track = np.cumsum(rng.normal(0, 0.2, (400, 2)), axis=0)
    track[rng.random(400) < 0.1] = np.nan

    def nll(p):
        kf = Filter(p[0], p[1:3], p[3])
        total = 0.0
        for z in track:
            kf.predict()
            if not np.isnan(z).any():
                total += kf.update(z)
        return total

    return nll, np.array([0.1, 0.05, 0.08, 0.9])


def fir_equaliser(rng):
    sent = rng.choice([-1.0, 1.0], 20000)
    received = signal.lfilter([1, 0.4, -0.2], [1, -0.3], sent) + rng.normal(0, 0.05, sent.size)

    def error(taps):
        out = np.convolve(received, taps)[: len(sent)]
        w, h = signal.freqz(taps, worN=256)
        return np.mean((out - sent) ** 2) + 1e-4 * np.mean((20 * np.log10(abs(h[w > 2.5]))) ** 2)

    return error, rng.normal(0, 0.05, 200)


def variational_eigensolver(rng):
    n = 6
    terms = [(-1.0, "I" * i + "ZZ" + "I" * (n - i - 2)) for i in range(n - 1)]
    terms += [(-0.7, "I" * i + "X" + "I" * (n - i - 1)) for i in range(n)]
    H = sum(c * reduce(np.kron, [PAULI[p] for p in word]) for c, word in terms)

    def apply(gate, psi, q):
        return np.moveaxis(np.tensordot(gate, psi, axes=(1, q)), 0, q)

    def energy(theta):
        psi = np.zeros([2] * n, dtype=np.complex128)
        psi[(0,) * n] = 1
        for layer in theta:
            for q, (a, b) in enumerate(layer):
                psi = apply(
                    np.array([[np.cos(a / 2), -np.sin(a / 2)], [np.sin(a / 2), np.cos(a / 2)]]), psi, q
                )
                psi = apply(np.diag([np.exp(-0.5j * b), np.exp(0.5j * b)]), psi, q)
            for q in range(n - 1):
                index = [slice(None)] * n
                index[q] = index[q + 1] = 1
                psi[tuple(index)] *= -1
        return float(np.vdot(psi, H @ psi.ravel()).real)

    return energy, rng.uniform(0, np.pi, (2, n, 2))
