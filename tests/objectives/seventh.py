import copy
import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy as sp
import scipy.fft
from numpy import cos, exp, log, pi, sin, sqrt
from scipy import integrate, interpolate, linalg, ndimage, signal, sparse, special, stats
from scipy.spatial.transform import Rotation as R


def wind_direction_copula(rng):
    direction = rng.vonmises(0.6, 2.0, 50)
    speed = rng.gamma(4.0, 1.5 + 0.3 * cos(direction))

    def objective(p):
        mu, kappa, shape, scale, rho, nu = p[0], exp(p[1]), exp(p[2]), exp(p[3]), np.tanh(p[4]), 2 + exp(p[5])
        marginals = [stats.vonmises(kappa, loc=mu), stats.gamma(shape, scale=scale)]
        ll = sum(m.logpdf(x).sum() for m, x in zip(marginals, (direction, speed)))
        u = np.column_stack([stats.rankdata(direction) / 51, marginals[1].cdf(speed)])
        z = stats.t.ppf(u, nu)
        joint = stats.multivariate_t(shape=[[1, rho], [rho, 1]], df=nu)
        ll += np.sum(joint.logpdf(z) - stats.t.logpdf(z, df=nu).sum(axis=1))
        return -ll

    return objective, np.array([0.5, 0.6, 1.3, 0.5, 0.1, 1.4])


def graded_response_items(rng):
    answers = rng.integers(0, 4, (30, 3))
    patterns, freq = np.unique(answers, axis=0, return_counts=True)
    ability, w = special.roots_hermitenorm(11)

    def objective(par):
        par = np.reshape(par, (3, 4), order="F")
        slope = par[:, 0]
        cuts = np.cumsum(np.hstack([par[:, [1]], exp(par[:, 2:])]), axis=1)
        above = stats.logistic.cdf(slope[:, None, None] * (ability - cuts[..., None]))
        above = np.pad(above, [(0, 0), (1, 1), (0, 0)], constant_values=[(0, 0), (1, 0), (0, 0)])
        prob = -np.diff(above, axis=1)
        like = np.take_along_axis(prob, patterns.T[:, :, None], axis=1).prod(axis=0)
        prior = stats.lognorm.logpdf(slope, 0.5).sum()
        return -(freq @ log(like @ w / sqrt(2 * pi))) - prior

    return objective, np.array([1.0, 0.8, 1.2, -1.0, -0.9, -1.1, 0.0, 0.1, -0.1, 0.05, -0.05, 0.2])


def variance_gamma_fft(rng):
    S0, r, T, N, eta, damp = 100.0, 0.01, 0.5, 256, 0.25, 1.5
    strikes = np.array([85, 95, 100, 105, 115])
    market = np.array([16.6, 8.7, 5.6, 3.3, 0.95])

    def objective(params):
        sigma, nu, theta = map(float, params)
        omega = log(1 - theta * nu - sigma**2 * nu / 2) / nu
        cf = lambda u: (
            exp(1j * u * (r + omega) * T)
            * np.power(1 - 1j * u * theta * nu + sigma**2 * nu * u**2 / 2, -T / nu)
        )
        v = eta * np.arange(N)
        k = 2 * pi / (N * eta) * (np.arange(N) - N / 2)
        psi = exp(-r * T) * cf(v - (damp + 1) * 1j) / (damp**2 + damp - v**2 + 1j * (2 * damp + 1) * v)
        psi[0] /= 2
        calls = S0 * exp(-damp * k) / pi * sp.fft.fft(exp(-1j * v * k[0]) * psi * eta).real
        near = np.abs(k) < 0.6
        spline = interpolate.splrep(k[near], calls[near], s=0)
        return sqrt(np.mean((interpolate.splev(log(strikes / S0), spline) - market) ** 2))

    return objective, np.array([0.2, 0.3, -0.12])


def mortgage_pool_prepayment(rng):
    pools = pd.DataFrame({"coupon": [0.045, 0.055, 0.065], "age": [6, 20, 40], "price": [99.2, 101.0, 102.1]})
    months = np.arange(1, 61)

    def objective(x):
        base, refi, steep, spread = x
        errors = {}
        for pool in pools.itertuples():
            c = pool.coupon / 12
            cpr = np.minimum((pool.age + months) / 30, 1) * (
                base + refi * np.arctan(steep * (pool.coupon - 0.05))
            )
            cf = pd.DataFrame({"smm": 1 - (1 - cpr) ** (1 / 12)}, index=months)
            cf["sched"] = ((1 + c) ** 60 - (1 + c) ** months) / ((1 + c) ** 60 - 1)
            cf["balance"] = 100 * cf.sched * (1 - cf.smm).cumprod()
            cf["opening"] = cf.balance.shift(fill_value=100.0)
            cf["cash"] = cf.opening * (1 + c) - cf.balance
            errors[pool.Index] = cf.cash.dot((1 + (0.04 + spread) / 12) ** -cf.index.to_numpy()) - pool.price
        return pd.Series(errors).pow(2).sum()

    return objective, np.array([0.1, 0.05, 80.0, 0.008])


def ivivc_weibull_release(rng):
    t = np.linspace(0, 24, 49)
    t_obs = np.array([1, 2, 4, 6, 8, 12, 24.0])
    c_obs = np.array([0.4, 0.9, 1.4, 1.5, 1.3, 0.8, np.nan])
    lloq = 0.2

    def objective(p):
        td, b, n_transit, ke, cv = exp(p)
        released = -np.expm1(-((t[1:] / td) ** b))
        rate = np.diff(released, prepend=0.0)
        gut = special.gammainc(n_transit, 2.0 * t[1:])
        conc = 3.0 * np.convolve(rate, gut * exp(-ke * t[1:]))[:48]
        pred = interpolate.PchipInterpolator(t, np.r_[0, conc])(t_obs)
        sd = np.hypot(0.05, cv * pred)
        blq = np.isnan(c_obs)
        ll = np.nansum(-0.5 * ((c_obs - pred) / sd) ** 2) - log(sd[~blq]).sum()
        return -2 * (ll + stats.norm.logcdf(lloq, pred[blq], sd[blq]).sum())

    return objective, log([3.5, 1.3, 2.2, 0.13, 0.15])


def receptor_binding_titration(rng):
    ligand = np.logspace(-2, 1.5, 9)
    signal_obs = 0.1 + 0.8 * ligand / (ligand + 1.5)
    protein, probe, Kprobe = 1.0, 0.2, 0.3

    def objective(x):
        Kd = 10 ** x[0]
        active = x[1] * protein
        bound = []
        for L in ligand:
            a = Kprobe + Kd + probe + L - active
            b = Kd * (probe - active) + Kprobe * (L - active) + Kprobe * Kd
            roots = np.roots([1, a, b, -Kprobe * Kd * active])
            free = roots[np.isreal(roots)].real.max()
            bound.append(free / (Kprobe + free))
        fit = stats.linregress(bound, signal_obs)
        resid = signal_obs - (fit.intercept + fit.slope * np.asarray(bound))
        return 100 * resid.dot(resid) + (x[1] - 1) ** 2

    return objective, np.array([-0.6, 0.9])


def ring_cavity_waist(rng):
    lam = 1.064e-3
    layout = [
        {"kind": "space", "d": 50.0},
        {"kind": "mirror", "R": 100.0},
        {"kind": "space", "d": 400.0},
        {"kind": "mirror", "R": 100.0},
        {"kind": "space", "d": 50.0},
    ]

    def abcd(el, tilt):
        if el["kind"] == "space":
            return np.array([[1, el["d"]], [0, 1]])
        return np.array([[1, 0], [-2 / (el["R"] * tilt), 1]])

    def objective(x):
        system = copy.deepcopy(layout)
        system[0]["d"] = system[-1]["d"] = x[0]
        system[2]["d"] = x[1]
        waists = []
        for tilt in (cos(np.radians(x[2])), 1 / cos(np.radians(x[2]))):
            (A, B), (C, D) = functools.reduce(np.matmul, [abcd(el, tilt) for el in system[::-1]])
            if abs(A + D) >= 2:
                return 1e3 + abs(A + D)
            q = max(np.roots([C, D - A, -B]), key=lambda z: z.imag)
            waists.append(sqrt(-lam / (pi * (1 / q).imag)))
        return 1e4 * ((np.mean(waists) - 0.04) ** 2 + (waists[0] - waists[1]) ** 2)

    return objective, np.array([57.0, 400.0, 6.0])


def apodised_coronagraph(rng):
    r = (np.arange(40) + 0.5) / 40
    rho = np.linspace(0, 10, 50)
    dark = (rho > 3.5) & (rho < 9)
    knots = np.r_[[0] * 3, np.linspace(0, 1, 4), [1] * 3]

    def objective(x):
        apod = interpolate.BSpline(knots, special.expit(x[:6]), 3)(r)
        spherical = x[6] * special.eval_legendre(2, 2 * r**2 - 1)
        pupil = apod * exp(2j * pi * spherical)
        contrast = 0
        for scale in (0.95, 1.0, 1.05):
            field = special.jn(0, pi * np.outer(rho, r) / scale) @ (pupil * r)
            psf = (field * field.conj()).real
            contrast += np.mean(psf / psf[0], where=dark)
        throughput = integrate.cumulative_trapezoid(apod**2 * r, r, initial=0)[-1]
        return np.log10(contrast) - 2 * throughput

    return objective, np.array([2.0, 1.7, 0.8, -0.3, -1.5, -2.5, 0.01])


def hopper_periodic_gait(rng):
    m, g, L0 = 10.0, 9.81, 0.5

    def objective(x):
        k, angle, vx = 1000 * x[0], x[1], x[2]
        apex = 0.56
        y0 = [-L0 * sin(angle), L0 * cos(angle), vx, -sqrt(2 * g * (apex - L0 * cos(angle)))]

        def stance(t, s):
            length = np.linalg.norm(s[:2])
            return np.concatenate([s[2:], k / m * (L0 / length - 1) * s[:2] - [0, g]])

        def liftoff(t, s):
            return s[0] ** 2 + s[1] ** 2 - L0**2

        liftoff.terminal, liftoff.direction = True, 1
        sol = integrate.solve_ivp(stance, [0, 1], y0, events=liftoff, method="DOP853", rtol=1e-11, atol=1e-11)
        _, height, u, w = sol.y_events[0][0]
        return 100 * (height + w**2 / (2 * g) - apex) ** 2 + (u - 2) ** 2 + sol.t_events[0][0]

    return objective, np.array([4.0, 0.3, 1.9])


def grasp_quality(rng):
    axes = np.array([0.06, 0.04, 0.03])
    mu = 0.5

    def objective(x):
        wrenches, points = [], []
        for az, el in zip(x[0::2], x[1::2]):
            p = axes * [cos(az) * cos(el), sin(az) * cos(el), sin(el)]
            n = -p / axes**2
            n /= linalg.norm(n)
            t1, t2 = linalg.null_space(n[None, :]).T
            for f in (n, mu * t1, mu * t2):
                wrenches.append(np.r_[f, np.cross(p, f) / axes.max()])
            points.append(p)
        G = np.transpose(wrenches)
        crowding = sum(1e-4 / np.sum((a - b) ** 2) for a, b in itertools.combinations(points, 2))
        return -linalg.svdvals(G)[-1] - 0.1 * sqrt(linalg.det(G @ G.T)) + crowding

    return objective, np.array([0.2, 0.1, 2.2, -0.3, 4.1, 0.4])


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


def speckle_strain_correlation(rng):
    before = ndimage.gaussian_filter(rng.random((24, 24)), 1.2)
    after = ndimage.shift(before, (0.4, -0.7), mode="reflect")
    surface = interpolate.RectBivariateSpline(np.arange(24), np.arange(24), after)
    rows, cols = np.indices((11, 11)) - 5
    window = np.outer(np.hanning(11), np.hanning(11))

    def objective(p):
        u, v, ux, uy, vx, vy = p
        warped = surface.ev(12 + rows + u + ux * rows + uy * cols, 12 + cols + v + vx * rows + vy * cols)
        f = stats.zscore(before[7:18, 7:18], axis=None)
        g = stats.zscore(warped, axis=None)
        strain = np.array([[ux, (uy + vx) / 2], [(uy + vx) / 2, vy]])
        return np.average((f - g) ** 2, weights=window) + np.linalg.norm(strain, "fro") ** 2

    return objective, np.array([0.2, -0.4, 0.01, -0.02, 0.015, 0.005])


def cryo_em_defocus(rng):
    n = 24
    ky, kx = np.meshgrid(*[np.fft.fftshift(np.fft.fftfreq(n, 6.0))] * 2, indexing="ij")
    k2, azimuth = kx**2 + ky**2, np.arctan2(ky, kx)
    power = sin(pi * 0.02 * 1.5e4 * k2 + 0.07) ** 2 + 0.1 * rng.random((n, n))
    shell = np.rint(sqrt(k2) * n * 6).astype(int)

    def objective(x):
        df = 1e4 * (x[0] + x[1] * cos(2 * (azimuth - x[2])))
        ctf2 = sin(pi * 0.02 * df * k2 + np.arcsin(0.07)) ** 2 * exp(-100 * x[3] * k2 / 2)
        ctf2 -= signal.convolve2d(ctf2, np.ones((5, 5)) / 25, mode="same", boundary="symm")
        data = power - ndimage.uniform_filter(power, 5)
        band = np.logical_and(shell > 2, shell < 11)
        score = np.corrcoef(ctf2[band], data[band])[0, 1]
        radial = ndimage.mean((ctf2 - data) ** 2, labels=shell, index=np.arange(3, 11))
        return -score + np.median(radial)

    return objective, np.array([1.4, 0.08, 0.5, 0.6])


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


def signal_processing_phases(rng):
    xs = cos((2 * np.arange(1, 7) - 1) * pi / 24)
    target = np.polynomial.Chebyshev([0, 0.5, 0, -0.2, 0, 0.05])

    def response(phases, x):
        W = np.array([[x, 1j * sqrt(1 - x**2)], [1j * sqrt(1 - x**2), x]])
        U = np.diag(exp([1j * phases[0], -1j * phases[0]]))
        for phi in phases[1:]:
            U = U @ W @ np.diag(exp(1j * phi * np.array([1, -1])))
        return U[0, 0]

    def objective(half):
        phases = np.concatenate([half, np.flip(half)])
        phases[[0, -1]] += pi / 4
        got = np.vectorize(lambda x: response(phases, x))(xs)
        wrapped = np.angle(exp(1j * half))
        return 0.5 * np.sum(np.abs(got.real - target(xs)) ** 2) + 1e-3 * np.sum(wrapped**2)

    return objective, np.array([0.1, -0.2, 0.3])


def readout_aware_tomography(rng):
    paulis = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    bases = [np.linalg.eigh(P)[1] for P in paulis]
    counts = {(i, j): rng.multinomial(200, [0.4, 0.1, 0.15, 0.35]) for i in range(3) for j in range(3)}
    bell = np.array([1, 0, 0, 1]) / sqrt(2)
    prior = 0.8 * np.outer(bell, bell) + 0.05 * np.eye(4)

    def objective(t):
        T = np.diag(t[:4]).astype(complex)
        T[np.tril_indices(4, -1)] = t[4:10] + 1j * t[10:16]
        rho = T @ T.conj().T
        rho /= np.trace(rho)
        flip = linalg.toeplitz([1 - t[16], t[16]])
        nll = 0.0
        for (i, j), n in counts.items():
            U = np.kron(bases[i], bases[j])
            p = np.kron(flip, flip) @ np.real(np.diagonal(U.conj().T @ rho @ U))
            nll -= stats.multinomial.logpmf(n, n.sum(), p / p.sum())
        root = linalg.sqrtm(rho)
        return nll - 10 * np.trace(linalg.sqrtm(root @ prior @ root)).real ** 2

    return objective, np.r_[0.7, 0.4, 0.45, 0.5, rng.normal(0, 0.1, 12), 0.03]
