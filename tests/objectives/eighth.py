import itertools
import math
from collections import defaultdict, deque

import numpy as np
import pandas as pd
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation


def spatial_lag_tobit(rng):
    xy = rng.random((25, 2))
    x = rng.normal(size=25)
    y = np.maximum(0.5 + x + rng.normal(size=25), 0)

    def objective(theta):
        b0, b1, rho, reach, sd = theta
        W = np.exp(-cdist(xy, xy) / reach) - np.eye(len(y))
        W = W / W.sum(axis=1)[:, np.newaxis]
        S = linalg.inv(np.identity(len(y)) - rho * W)
        mu, scale = S @ (b0 + b1 * x), sd * np.sqrt(np.einsum("ij,ij->i", S, S))
        ll = np.where(y > 0, stats.norm.logpdf(y, mu, scale), stats.norm.logcdf(0, mu, scale))
        return -ll.sum() - stats.beta.logpdf((rho + 1) / 2, 2, 2)

    return objective, np.array([0.4, 0.9, 0.2, 0.3, 1.1])


def synthetic_likelihood_g_and_k(rng):
    z = rng.normal(size=60)
    data = 3 + rng.standard_t(5, 20)

    def objective(p):
        A, B, g, k = p
        sample = A + B * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z
        kde = stats.gaussian_kde(sample, bw_method="silverman")
        octiles = np.quantile(sample, np.arange(1, 8) / 8)
        return -np.sum(kde.logpdf(data)) + (octiles[3] - np.median(data)) ** 2

    return objective, np.array([2.9, 1.0, 0.2, 0.1])


def american_put_dividend(rng):
    spot, r, steps = 50.0, 0.04, 15
    quotes = {(48, 0.5): 2.6, (52, 0.5): 4.7, (50, 1.0): 4.9}

    def objective(x):
        sigma, q = x
        total = 0
        for (K, T), mid in quotes.items():
            dt = T / steps
            u = math.exp(sigma * math.sqrt(dt))
            p = (math.exp((r - q) * dt) - 1 / u) / (u - 1 / u)
            S = spot * u ** np.arange(-steps, steps + 1, 2)
            V = np.maximum(K - S, 0)
            while V.size > 1:
                S = S[:-1] * u
                V = np.maximum(math.exp(-r * dt) * (p * V[1:] + (1 - p) * V[:-1]), K - S)
            total += (V.item() - mid) ** 2
        return total

    return objective, np.array([0.27, 0.015])


def cross_sectional_momentum(rng):
    panel = pd.DataFrame(
        {
            "month": np.repeat(np.arange(8), 6),
            "mom": rng.normal(size=48),
            "value": rng.normal(size=48),
            "ret": rng.normal(0, 0.05, 48),
        }
    )
    panel["ticker"] = np.tile(list("ABCDEF"), 8)

    def objective(x):
        df = panel.copy()
        df["score"] = np.tanh(x[0] * df["mom"] + x[1] * df["value"] + x[2] * df["mom"] * df["value"])
        df["w"] = df.groupby("month")["score"].transform(lambda s: (s - s.mean()) / s.abs().sum())
        weights = df.pivot(index="month", columns="ticker", values="w")
        turnover = weights.diff().abs().sum(axis=1)
        pnl = (df["w"] * df["ret"]).groupby(df["month"]).sum() - 0.001 * turnover
        return -pnl.mean() / pnl.std() + 0.1 * pnl.skew() ** 2

    return objective, np.array([0.6, 0.3, -0.2])


def tumour_growth_dosing_cycles(rng):
    visits = [0, 21, 42, 63]
    size = [50.0, 43.0, 40.0, 41.0]

    def objective(logp):
        growth, kill, resistance, ke = np.exp(logp)

        def rhs(t, y):
            return [
                -ke * y[0],
                growth * y[1] * np.log(200 / y[1]) - kill * np.exp(-resistance * t) * y[0] * y[1],
            ]

        state, predicted = np.array([0.0, size[0]]), []
        for start, stop in itertools.pairwise(visits):
            state[0] += 10.0
            state = integrate.solve_ivp(rhs, (start, stop), state, method="LSODA", rtol=1e-10, atol=1e-10).y[
                :, -1
            ]
            predicted.append(state[1])
        return np.sum(np.log(np.divide(predicted, size[1:])) ** 2)

    return objective, np.log([0.005, 0.006, 0.02, 0.2])


def bioequivalence_sample_size(rng):
    def power(n, cv, ratio):
        se = np.sqrt(2 * np.log1p(cv**2) / n)
        df = n - 2
        crit = stats.t.ppf(0.95, df)
        upper, lower = (np.log(ratio) - np.log([1.25, 0.8])) / se
        return stats.nct.cdf(-crit, df, upper) - stats.nct.cdf(crit, df, lower)

    def objective(x):
        n, assay_spend = x
        cv = np.sqrt(0.2**2 + 0.02 / assay_spend)
        assurance = np.average([power(n, cv, r) for r in (0.92, 0.95, 1.0)], weights=[1, 2, 1])
        return n * (1 + 0.1 * assay_spend) + 300 * (1 - assurance)

    return objective, np.array([30.0, 2.0])


def grating_coupler_apodisation(rng):
    wavelengths = np.linspace(1549, 1551, 15)

    def objective(x):
        kappas = 1e-6 * x[0] * np.blackman(10)[1:-1] ** x[1]
        periods = 535.0 + x[2] * np.linspace(-1, 1, 8) / 10
        F = np.broadcast_to(np.eye(2, dtype=complex), (len(wavelengths), 2, 2))
        for kappa, period in zip(kappas, periods):
            delta = 2 * np.pi * 1.4486 / wavelengths - np.pi / period
            g = np.sqrt(kappa**2 - delta**2 + 0j)
            c, s = np.cosh(g * 2e5), np.sinh(g * 2e5) / g
            F = (
                np.array(
                    [[c - 1j * delta * s, -1j * kappa * s], [1j * kappa * s, c + 1j * delta * s]]
                ).transpose(2, 0, 1)
                @ F
            )
        r = F[:, 1, 0] / F[:, 0, 0]
        delay = np.gradient(np.unwrap(np.angle(r)), wavelengths)
        return np.mean((abs(r) ** 2 - (abs(wavelengths - 1550) < 0.4)) ** 2) + 1e-3 * delay[5:10].std()

    return objective, np.array([1.5, 0.9, 0.5])


def aspheric_singlet_spot(rng):
    heights = np.linspace(0.5, 5, 6)

    def objective(x):
        c, conic, a4, focus = x[0] / 100, x[1], x[2] * 1e-5, x[3]
        sag = lambda h: c * h**2 / (1 + np.sqrt(1 - (1 + conic) * c**2 * h**2)) + a4 * h**4
        spots = []
        for field in np.radians([0, 2]):
            d = np.array([np.sin(field), np.cos(field)])
            for h in heights:
                s = optimize.newton(lambda s: s * d[1] - sag(h + s * d[0]), 0.0, tol=1e-12)
                y, z = np.array([h, 0]) + s * d
                n = np.array([-(sag(y + 1e-3) - sag(y - 1e-3)) / 2e-3, 1])
                n = n / np.hypot(*n)
                cosi = d @ n
                out = d / 1.5 + (np.sqrt(1 - (1 - cosi**2) / 2.25) - cosi / 1.5) * n
                spots.append(y + (focus - z) * out[0] / out[1])
        return 1e3 * np.reshape(spots, (2, -1)).var(axis=1).sum()

    return objective, np.array([5.0, -0.3, 0.5, 59.0])


def cable_robot_tensions(rng):
    anchors = np.array([[-2, 2], [2, 2], [2, -1], [-2, -1.0]])
    waypoints = [(0.0, 0.0), (0.8, 0.5), (-0.6, 0.9)]

    def objective(x):
        tops = anchors + np.pad(x.reshape(2, 2), ((0, 2), (0, 0)))
        worst = []
        for point in waypoints:
            u = tops - point
            A = (u / np.linalg.norm(u, axis=1, keepdims=True)).T
            mid = np.full(4, 40.0)
            tension = mid + np.linalg.lstsq(A, np.array([0, 50.0]) - A @ mid, rcond=None)[0]
            worst.append(special.logsumexp(np.abs(tension - mid) / 5))
        return np.mean(sorted(worst)[-2:]) + 0.2 * np.abs(x).sum()

    return objective, np.array([0.2, 0.1, -0.15, 0.3])


def delayed_teleoperation_tracking(rng):
    dt = 0.02
    t = np.arange(0, 0.8, dt)
    master = 0.2 * signal.chirp(t, 0.5, 0.8, 2.0, phi=-90)

    def objective(gains):
        kp, kd, lead = gains
        line = deque([0.0] * 3, maxlen=3)
        log = defaultdict(list)
        q = v = 0.0
        for target, rate in zip(master, np.gradient(master, dt)):
            force = 20 * math.tanh((kp * (line[0] - q) - kd * v) / 20)
            line.append(target + lead * rate)
            v += dt * (force - 0.5 * math.copysign(v * v, v))
            q += dt * v
            log["error"].append(target - q)
            log["force"].append(force)
        return 100 * np.mean(np.square(log["error"])) + 1e-3 * np.var(log["force"])

    return objective, np.array([60.0, 8.0, 0.1])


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


def drift_correction_phase(rng):
    scene = ndimage.gaussian_filter(rng.random((16, 16)), 1.5, mode="wrap")
    frames = [np.fft.fft2(np.roll(scene, k, axis=1) + rng.normal(0, 0.005, scene.shape)) for k in range(3)]

    def objective(x):
        shifts = np.vstack([[0, 0], x.reshape(2, 2)])
        aligned = np.array([np.fft.ifft2(ndimage.fourier_shift(F, s)).real for F, s in zip(frames, shifts)])
        gy, gx = np.gradient(aligned.mean(axis=0))
        return (
            1e3 * aligned.var(axis=0).mean()
            - np.mean(gx**2 + gy**2)
            + 0.01 * np.sum(np.diff(shifts, 2, axis=0) ** 2)
        )

    return objective, np.array([0.1, -0.8, -0.15, -1.7])


def diffusion_tensor_rician(rng):
    g = rng.normal(size=(15, 3))
    g /= np.linalg.norm(g, axis=1)[:, None]
    measured = np.abs(100 * np.exp(-(g**2) @ [1.5, 0.4, 0.3]) + rng.normal(0, 3, 15))

    def objective(x):
        axes = Rotation.from_rotvec(x[:3]).as_matrix()
        ev = np.exp(x[3:6])
        D = axes @ np.diag(ev) @ axes.T
        S = 100 * x[6] * np.exp(-np.einsum("ni,ij,nj->n", g, D, g, optimize=True))
        fa = np.sqrt(1.5) * np.linalg.norm(ev - ev.mean()) / np.linalg.norm(ev)
        return -stats.rice.logpdf(measured, S / x[7], scale=x[7]).sum() + fa**2

    return objective, np.array([0.1, -0.05, 0.08, 0.3, -0.8, -1.1, 0.98, 4.0])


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


def observer_pole_choice(rng):
    A = np.array([[0, 1, 0], [0, -0.5, 2], [0, -1, -3.0]])
    B, C = np.array([[0], [0], [1.0]]), np.array([[1.0, 0, 0]])

    def objective(x):
        wn, zeta, fast = x
        pair = -zeta * wn + 1j * wn * np.sqrt(1 - zeta**2)
        L = signal.place_poles(A.T, C.T, [pair, pair.conjugate(), -fast]).gain_matrix.T
        E = A - L @ C
        P = linalg.solve_continuous_lyapunov(E, -(B @ B.T + 1e-3 * L @ L.T))
        return np.trace(P) + 0.01 * np.linalg.norm(linalg.expm(0.5 * E), 2)

    return objective, np.array([3.0, 0.7, 4.0])


def glycol_loop_relative_gain(rng):
    w = np.geomspace(0.01, 1, 20)
    gains, lags = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[16.7, 21], [10.9, 14.4]])
    delays = np.array([[1, 3], [7, 3]])

    def objective(x):
        s = 1j * w[:, None, None]
        G = gains * np.exp(-delays * s) / (lags * s + 1)
        decoupler = np.array([[1, x[4]], [x[5], 1]])
        K = np.eye(2) * x[:2] * (1 + 1 / (x[2:4] * s))
        S = np.linalg.inv(np.eye(2) + G @ decoupler @ K)
        peak = np.linalg.svd(S, compute_uv=False)[:, 0]
        rga = G @ decoupler * np.linalg.inv(G @ decoupler).swapaxes(-1, -2)
        return np.max(peak * abs(0.5 + 0.03 / s.ravel())) + 0.01 * np.abs(rga - np.eye(2)).sum()

    return objective, np.array([0.3, -0.06, 9.0, 14.0, 1.2, 0.3])


def molmer_sorensen_segments(rng):
    modes = 2 * np.pi * np.array([2.95, 3.0, 3.04])
    eta = 0.07 * np.array([[0.41, 0.71, 0.58], [0.41, -0.71, 0.58]])
    t = np.linspace(0, 60, 61)

    def objective(x):
        rabi = interpolate.interp1d(np.linspace(0, 60, 5), x[:5], kind="quadratic")(t)
        drive = rabi * np.exp(1j * np.outer(modes - 2 * np.pi * x[5], t))
        alpha = integrate.cumulative_trapezoid(drive, t, axis=1, initial=0)
        area = np.trapezoid(np.imag(drive * alpha.conj()), t)
        chi = eta.prod(axis=0) @ area / 2
        return np.sum(np.abs(eta * alpha[:, -1]) ** 2) + np.sin(chi - np.pi / 4) ** 2

    return objective, np.array([0.3, 0.8, 1.0, 0.7, 0.35, 2.975])


def graph_state_magic(rng):
    n = 3
    H = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    walsh = linalg.hadamard(2**n)

    def objective(angles):
        psi = np.full([2] * n, 2 ** (-n / 2), dtype=complex)
        for q, (phi, lam) in enumerate(angles.reshape(n, 2)):
            where = [slice(None)] * n
            where[q] = where[(q + 1) % n] = 1
            psi[tuple(where)] *= np.exp(1j * phi)
            psi = np.moveaxis(np.tensordot(H @ np.diag([1, np.exp(1j * lam)]) @ H, psi, axes=(1, q)), 0, q)
        v, idx = psi.flatten(), np.arange(2**n)
        expectation = walsh @ (v.conj()[:, None] * v[np.bitwise_xor.outer(idx, idx)])
        schmidt = np.linalg.svd(psi.reshape(2, -1), compute_uv=False) ** 2
        return np.log2(np.sum(abs(expectation) ** 4) / 2**n) - stats.entropy(schmidt, base=2)

    return objective, np.array([2.0, 0.4, 1.3, 0.9, 2.6, -0.5])
