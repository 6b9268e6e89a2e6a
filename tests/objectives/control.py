import math
from collections import deque
from types import SimpleNamespace

import numpy as np
import scipy.linalg as sla
import scipy.sparse as sps
from numpy import cos, log, pi, sin
from scipy import integrate, interpolate, linalg, ndimage, signal, stats
from scipy.sparse.linalg import spsolve

SETTINGS = {"dt": 0.05, "weights": {"tracking": 1.0, "effort": 0.01}}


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
        K = sps.coo_matrix((np.kron(k, KE.ravel()), (rows, cols)), shape=(ids.size, ids.size)).tocsc()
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


def virtual_reference_tuning(rng):
    u = rng.choice([-1.0, 1.0], 80)
    y = signal.lfilter([0, 0.2, 0.1], [1, -1.2, 0.45], u) + rng.normal(0, 0.01, 80)

    def objective(x):
        kp, ki, kd, pole, cutoff = x
        b, a = signal.butter(2, cutoff)
        uf, yf = signal.filtfilt(b, a, u), signal.filtfilt(b, a, y)
        reference = (yf[1:] - pole * yf[:-1]) / (1 - pole)
        e = reference - yf[:-1]
        u_hat = kp * e + ki * e.cumsum() + kd * np.diff(e, prepend=0)
        resid = signal.detrend(uf[:-1] - u_hat)
        xcorr = signal.correlate(resid, u[:-1], mode="same")[30:50] / len(u)
        return resid.var() + xcorr @ xcorr + (pole - 0.6) ** 2 + (cutoff - 0.4) ** 2

    return objective, np.array([0.5, 0.2, 0.4, 0.65, 0.35])


def delayed_loop_hankel_norm(rng):
    A = np.array([[0, 1, 0], [-2, -0.3, 1], [0, 0, -4.0]])
    B, C = np.array([[0], [0], [4.0]]), np.array([[1.0, 0, 0]])

    def objective(x):
        gain, zero, pole, delay = x
        s = np.poly1d([1, 0])
        num = (s + zero) * (1 - s * delay / 2) * gain
        den = (s + pole) * (1 + s * delay / 2)
        Ac, Bc, Cc, Dc = signal.tf2ss(num.coeffs, den.coeffs)
        Acl = np.block([[A - B @ Dc @ C, B @ Cc], [-Bc @ C, Ac]])
        Bcl, Ccl = np.vstack([B, np.zeros((2, 1))]), np.hstack([C, np.zeros((1, 2))])
        Wc = sla.solve_continuous_lyapunov(Acl, -Bcl @ Bcl.T)
        Wo = sla.solve_continuous_lyapunov(Acl.T, -Ccl.T @ Ccl)
        hankel = np.sqrt(np.sort(sla.eigvals(Wc @ Wo).real)[-1])
        return hankel + 0.01 * gain**2 + 0.02 / delay

    return objective, np.array([3.0, 0.5, 8.0, 0.1])


def floquet_vibrational_control(rng):
    steps = 12

    def objective(x):
        amp, omega, damping, second = x
        period = 2 * pi / omega
        monodromy = np.identity(2)
        times, dt = np.linspace(0, period, steps, endpoint=False, retstep=True)
        for t in times:
            forcing = amp * omega**2 * (cos(omega * t) + second * sin(2 * omega * t))
            A = [[0, 1], [9.81 - forcing, -damping]]
            Ad = signal.cont2discrete(
                (np.array(A), np.ones((2, 1)), np.eye(2), np.zeros((2, 1))), dt, method="bilinear"
            )[0]
            monodromy = Ad.dot(monodromy)
        P = linalg.solve_discrete_lyapunov(monodromy.T, np.eye(2))
        return log(np.linalg.eigvalsh(P).max()) + 0.01 * (amp * omega) ** 2 + damping**2

    return objective, np.array([0.2, 32.0, 0.8, 0.1])


def thermostat_feedforward_schedule(rng):
    t = np.linspace(0, 24, 49)
    outside = 5 + 4 * sin(2 * pi * (t - 9) / 24)
    tariff = np.where((t > 16) & (t < 20), 0.4, 0.15)
    house = signal.StateSpace([[-0.9, 0.7], [0.1, -0.12]], [[1.0, 0.2], [0, 0.02]], [[1, 0]], [[0, 0]])

    def objective(x):
        schedule = interpolate.make_interp_spline(np.linspace(0, 24, 7), x[:7], k=2)
        heat = np.logaddexp(0, schedule(t))
        _, room, states = signal.lsim(house, U=np.stack([heat, outside], axis=-1), T=t, X0=[x[7], 18.0])
        occupied = np.isin(t.astype(int), [6, 7, 8, 17, 18, 19, 20, 21])
        discomfort = np.sum(np.fmax(20.5 - room, 0) ** 2 * occupied)
        cop = 0.4 * 318 / (45 - outside)
        return 0.5 * np.sum(tariff * heat / cop) + 0.05 * discomfort + np.sum((states[-1] - states[0]) ** 2)

    return objective, np.array([3.0, 4.0, 3.2, 2.5, 3.8, 3.5, 3.0, 18.5])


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


def pid_with_dead_time(rng):
    t = np.linspace(0, 12, 40)

    def itae(gains):
        kp, ki, kd = gains
        s = np.poly1d([1, 0])
        num = np.poly1d([kd, kp, ki]) * (1 - 0.25 * s)
        den = s * (0.1 * s + 1) * (2 * s + 1) * (s + 1) * (1 + 0.25 * s)
        closed = signal.lti(num.coeffs, (num + den).coeffs)
        _, y = closed.step(T=t)
        w = np.geomspace(0.05, 20, 30)
        _, sensitivity = signal.freqs(den.c, (num + den).c, worN=w)
        overshoot = max(y.max() - 1, 0)
        return integrate.trapezoid(t * np.abs(1 - y), t) + 5 * overshoot + np.linalg.norm(sensitivity, np.inf)

    return itae, np.array([1.6, 0.8, 0.6])


def reactor_feed_profile(rng):
    plant = SimpleNamespace(k0=7.2e10, E=8750.0, dH=209.0, UA=2.09)
    grid = np.linspace(0, 1.5, 4)

    def cost(moves):
        coolant = interpolate.interp1d(grid, 295 + 5 * moves, fill_value="extrapolate")

        def model(state, t):
            ca, T = state
            rate = plant.k0 * math.exp(-plant.E / T) * ca
            out = np.zeros_like(state)
            out[0] = 1 - ca - rate
            out[1] = 350 - T + plant.dH * rate + plant.UA * (coolant(t) - T)
            return out

        states = integrate.odeint(model, [0.88, 320.0], np.linspace(0, 1.5, 10), rtol=1e-11, atol=1e-11)
        return np.sum((states[:, 1] - 323) ** 2) / 10 + np.sum(np.ediff1d(moves) ** 2)

    return cost, np.array([0.4, 0.1, 0.5, 0.2])


LARGE = (
    heat_sink_topology,
    kalman_tuning,
    regulator_design,
    pid_tuning,
    dead_time_control,
    armax_identification,
    loop_shaping,
    reactor_shooting,
)
