import cmath
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial, hermite_e, legendre
from scipy import (
    constants,
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    special,
    stats,
)
from scipy.sparse.linalg import eigsh, expm_multiply
from scipy.spatial import distance
from scipy.spatial.transform import Rotation, Slerp


def random_intercept_logit(rng):
    data = pd.DataFrame(
        {"clinic": np.repeat(list("abcde"), 6), "x": rng.normal(size=30), "y": rng.integers(0, 2, 30)}
    )
    nodes, weights = hermite_e.hermegauss(5)

    def nll(par):
        b0, b1, log_sd = par
        d = data.assign(eta=lambda f: b0 + b1 * f["x"])
        columns = {}
        for k, z in enumerate(nodes):
            d["ll"] = stats.bernoulli.logpmf(d["y"], special.expit(d["eta"] + np.exp(log_sd) * z))
            columns[k] = d.groupby("clinic")["ll"].sum()
        table = pd.DataFrame(columns)
        return -special.logsumexp(table.values, b=weights / weights.sum(), axis=1).sum()

    return nll, np.array([0.1, 0.4, -0.3])


def flood_gev_with_censoring(rng):
    peaks = stats.genextreme.rvs(-0.1, 100, 20, size=30, random_state=rng)
    year = np.linspace(-1, 1, 30)

    def neg_log_posterior(p):
        mu = np.polyval(p[:2], year) * 100
        scale, shape = np.exp(p[2]), p[3]
        dist = stats.genextreme(-shape, loc=mu, scale=scale)
        ll = np.where(peaks < 90, dist.logcdf(90), dist.logpdf(peaks))
        if not np.all(np.isfinite(ll)):
            return np.inf
        prior = stats.beta(6, 9, loc=-0.5).logpdf(shape)
        q100 = stats.genextreme.isf(0.01, -shape, mu[-1], scale)
        return -(ll.sum() + prior + stats.lognorm.logpdf(q100, 0.3, scale=220))

    return neg_log_posterior, np.array([0.02, 1.0, 3.0, 0.08])


def heston_by_quadrature(rng):
    S0, r, T = 1.0, 0.01, 1.0
    market = [(0.9, 0.145), (1.05, 0.058)]

    def cf(u, v0, kappa, theta, xi, rho):
        b = kappa - 1j * rho * xi * u
        d = cmath.sqrt(b * b + xi**2 * (u * u + 1j * u))
        g = (b - d) / (b + d)
        e = cmath.exp(-d * T)
        C = kappa * theta / xi**2 * ((b - d) * T - 2 * cmath.log((1 - g * e) / (1 - g)))
        return cmath.exp(C + v0 * (b - d) / xi**2 * (1 - e) / (1 - g * e))

    def sse(p):
        errors = []
        for K, quote in market:
            k = np.log(S0 / K) + r * T
            value, _ = integrate.quad(
                lambda u: (np.exp(1j * u * k) * cf(u - 0.5j, *p)).real / (u * u + 0.25), 0, 100, limit=200
            )
            errors.append(S0 - np.sqrt(S0 * K) * np.exp(-r * T / 2) / np.pi * value - quote)
        feller = max(0, p[3] ** 2 - 2 * p[1] * p[2])
        return 1e4 * math.fsum(e * e for e in errors) + feller**2

    return sse, np.array([0.04, 1.5, 0.05, 0.5, -0.6])


def forward_curve_from_bonds(rng):
    pillars = np.array([0, 1, 2, 5, 10.0])
    bonds = pd.DataFrame(
        {"maturity": [1, 3, 5, 8], "coupon": [2.0, 2.5, 3.0, 3.5], "price": [99.6, 99.1, 99.4, 100.2]}
    )

    def objective(fwd_percent):
        forward = interpolate.PchipInterpolator(pillars, fwd_percent / 100)
        integral = forward.antiderivative()

        def price(row):
            times = np.arange(0.5, row.maturity + 0.25, 0.5)
            discount = np.exp(-integral(times))
            return row.coupon / 2 * discount.sum() + 100 * discount[-1]

        model = bonds.apply(price, axis=1)
        rough = np.trapezoid(forward.derivative(2)(np.linspace(0.1, 9.9, 20)) ** 2, dx=0.5)
        return np.average((model - bonds.price) ** 2, weights=1 / bonds.maturity) + 1e3 * rough

    return objective, np.array([2.0, 2.6, 3.0, 3.6, 3.9])


def transit_absorption_effect(rng):
    t = np.linspace(0, 12, 49)
    t_obs = [0.5, 1.1, 2, 4.2, 8, 11]
    effect_obs = np.array([5, 22, 48, 55, 36, 22.0])

    def objective(x):
        p = dict(zip(["n", "mtt", "ke", "ke0", "ec50", "hill"], np.exp(x)))
        rate = 100 * stats.gamma.pdf(t, a=p["n"] + 1, scale=p["mtt"] / (p["n"] + 1))
        dt = t[1] - t[0]
        plasma = np.convolve(rate, np.exp(-p["ke"] * t))[: len(t)] * dt / 20
        decay = np.exp(-p["ke0"] * dt)
        site = signal.lfilter([1 - decay], [1, -decay], plasma)
        ce = interpolate.interp1d(t, site, kind="cubic")(t_obs)
        effect = 100 * ce ** p["hill"] / (p["ec50"] ** p["hill"] + ce ** p["hill"])
        auc = integrate.cumulative_trapezoid(plasma, t, initial=0)[-1]
        return stats.chisquare(effect_obs, effect, sum_check=False).statistic + 0.01 * (auc - 22) ** 2

    return objective, np.log([2.5, 1.0, 0.2, 1.1, 2.2, 1.4])


def loewe_drug_synergy(rng):
    doses = list(itertools.product([0.3, 2.0], [0.5, 4.0]))
    inhibition = np.array([0.31, 0.66, 0.70, 0.85])

    def predict(a, b, ic_a, ic_b, m_a, m_b, alpha):
        def greco(logit):
            da = a / (ic_a * np.exp(logit / m_a))
            db = b / (ic_b * np.exp(logit / m_b))
            return da + db + alpha * np.sqrt(da * db) - 1

        return special.expit(optimize.fsolve(greco, 0.0, xtol=1e-12)[0])

    def nll(x):
        mean = np.fromiter((predict(a, b, *x[:5]) for a, b in doses), float)
        phi = np.exp(x[5])
        return -np.sum(stats.beta.logpdf(inhibition, mean * phi, (1 - mean) * phi))

    return nll, np.array([1.2, 2.5, 1.1, 0.9, 0.3, 3.0])


def zernike_phase_retrieval(rng):
    y, x = np.mgrid[-1:1:12j, -1:1:12j]
    rho, phi = np.hypot(x, y), np.arctan2(y, x)
    pupil = rho <= 1
    modes = np.array([2 * rho**2 - 1, rho**2 * np.cos(2 * phi), (3 * rho**3 - 2 * rho) * np.sin(phi)])

    def psf(c, shift):
        field = np.zeros(pupil.shape, dtype=complex)
        field[pupil] = np.exp(1j * np.einsum("k,kij->ij", c, modes)[pupil])
        image = np.abs(fft.fftshift(fft.fft2(np.pad(field, 6), norm="ortho"))) ** 2
        return fft.ifft2(ndimage.fourier_shift(fft.fft2(image), shift)).real

    measured = psf([0.6, -0.3, 0.2], (0.2, -0.1))

    def error(p):
        model = psf(p[:3], p[3:])
        design = np.c_[model.ravel(), np.ones(model.size)]
        _, residual, *_ = np.linalg.lstsq(design, measured.ravel(), rcond=None)
        return residual[0]

    return error, np.array([0.3, -0.1, 0.05, 0.05, 0.1])


def ellipsometry_film(rng):
    energy = np.linspace(1.6, 3.2, 8)
    lam = constants.h * constants.c / (energy * constants.e) * 1e9
    psi_m, delta_m = np.linspace(30, 55, 8), np.linspace(80, 100, 8)

    def mse(p):
        thickness, A, B, k, angle = p
        n = [np.ones_like(lam), A + B * 1e4 / lam**2 + 1j * k, np.full(8, 3.9 + 0.02j)]
        cos = [np.emath.sqrt(1 - (np.sin(np.radians(angle)) / ni) ** 2) for ni in n]
        rs = [
            (n[i] * cos[i] - n[i + 1] * cos[i + 1]) / (n[i] * cos[i] + n[i + 1] * cos[i + 1]) for i in (0, 1)
        ]
        rp = [
            (n[i + 1] * cos[i] - n[i] * cos[i + 1]) / (n[i + 1] * cos[i] + n[i] * cos[i + 1]) for i in (0, 1)
        ]
        phase = np.exp(4j * np.pi * thickness * n[1] * cos[1] / lam)
        Rs, Rp = ((r[0] + r[1] * phase) / (1 + r[0] * r[1] * phase) for r in (rs, rp))
        psi = np.rad2deg(np.arctan(np.absolute(Rp / Rs)))
        delta = np.unwrap(-np.angle(Rp / Rs, deg=True), period=360) % 360
        return np.sqrt(np.mean(np.hstack([psi - psi_m, delta - delta_m]) ** 2))

    return mse, np.array([70.0, 1.45, 0.4, 0.01, 70.0])


def redundant_arm_posture(rng):
    class Link:
        def __init__(self, d, a, alpha):
            self.d, self.a, self.alpha = d, a, alpha

        def transform(self, q):
            c, s, ca, sa = np.cos(q), np.sin(q), np.cos(self.alpha), np.sin(self.alpha)
            return np.array(
                [
                    [c, -s * ca, s * sa, self.a * c],
                    [s, c * ca, -c * sa, self.a * s],
                    [0, sa, ca, self.d],
                    [0, 0, 0, 1],
                ]
            )

    links = [Link(0.3, 0, np.pi / 2), Link(0, 0.4, 0), Link(0, 0.3, -np.pi / 2), Link(0.1, 0.15, 0)]
    goal = Rotation.from_euler("xyz", [10, -30, 45], degrees=True)

    def cost(q):
        frames = list(
            itertools.accumulate(
                (link.transform(a) for link, a in zip(links, q)), np.matmul, initial=np.eye(4)
            )
        )
        tip = frames[-1][:3, 3]
        J = np.column_stack([np.cross(T[:3, 2], tip - T[:3, 3]) for T in frames[:-1]])
        turn = (goal.inv() * Rotation.from_matrix(frames[-1][:3, :3])).as_rotvec()
        return (
            distance.euclidean(tip, [0.5, 0.2, 0.6])
            + 0.1 * turn.dot(turn)
            + 0.01 * np.linalg.cond(J)
            - np.prod(linalg.svdvals(J))
        )

    return cost, np.array([0.2, 0.9, -0.8, 0.4])


def imu_camera_time_offset(rng):
    t_imu = np.linspace(0, 1, 8)
    gyro = rng.normal(0.5, 0.3, (7, 3))
    t_cam = np.array([0.2, 0.47, 0.77])
    seen = Rotation.from_rotvec(np.outer(t_cam, [0.5, 0.45, 0.55]))

    def cost(x):
        offset, bias, mount = x[0], x[1:4], Rotation.from_quat([*x[4:], 1.0])
        attitude = [Rotation.identity()]
        for w, dt in zip(gyro, np.diff(t_imu)):
            attitude.append(attitude[-1] * Rotation.from_rotvec((w - bias) * dt))
        at_frames = Slerp(t_imu, Rotation.concatenate(attitude))(t_cam + offset)
        residual = (seen.inv() * at_frames * mount).as_rotvec()
        return np.log1p(np.sum(residual**2, axis=1) / 0.01).sum() + bias @ bias

    return cost, np.array([0.01, 0.02, -0.01, 0.03, 0.02, 0.01, -0.03])


def butane_force_field(rng):
    start = np.array([[0, 1.45, 0.1], [0, 0, 0], [1.45, -0.5, 0], [1.9, -1.2, 1.25]])
    torsion = Polynomial([9.28, 12.16, -13.12, -3.06, 26.24, -31.5])

    def unit(v):
        return v / math.sqrt(np.inner(v, v))

    def energy(flat):
        xyz = flat.reshape(-1, 3)
        terms = {"bond": 0.0, "angle": 0.0}
        for p, q in itertools.pairwise(xyz):
            terms["bond"] += 1100 * (math.dist(p, q) - 1.53) ** 2
        for i in (1, 2):
            theta = math.acos(np.clip(unit(xyz[i - 1] - xyz[i]) @ unit(xyz[i + 1] - xyz[i]), -1, 1))
            terms["angle"] += 0.08 * (math.degrees(theta) - 112) ** 2
        b1, b2, b3 = np.diff(xyz, axis=0)
        n1, n2 = np.cross(b1, b2), np.cross(b2, b3)
        phi = math.atan2(np.dot(np.cross(n1, n2), unit(b2)), np.dot(n1, n2))
        terms["torsion"] = torsion(math.cos(phi - math.pi))
        _, rmsd = Rotation.align_vectors(start - start.mean(0), xyz - xyz.mean(0))
        return sum(terms.values()) + 5 * rmsd**2

    return energy, start.ravel() + 0.08 * np.sin(np.arange(12))


def morse_vibrational_levels(rng):
    r = np.linspace(0.8, 2.4, 40)
    h = r[1] - r[0]
    observed = np.array([2886.0, 5668.0, 8347.0])
    kinetic = 17.2 / h**2

    def chi2(p):
        De, a, re = p * [1e4, 1, 1]
        V = De * np.expm1(-a * (r - re)) ** 2
        E, psi = linalg.eigh_tridiagonal(
            2 * kinetic + V, -kinetic * np.ones(len(r) - 1), select="i", select_range=(0, 3)
        )
        B = 17.2 * (psi**2 / r[:, None] ** 2).sum(axis=0)
        slope, intercept = np.polyfit(np.arange(4) + 0.5, B, 1)
        return np.sum(((E[1:] - E[0] - observed) / 100) ** 2) + (intercept - 10.59) ** 2 + (slope + 0.3) ** 2

    return chi2, np.array([3.8, 1.85, 1.28])


def mutual_information_alignment(rng):
    ct = ndimage.gaussian_filter(rng.random((14, 14)), 1.2)
    ct = (ct - ct.min()) / np.ptp(ct)
    mri = np.cos(2 * ct) ** 2
    centres = np.linspace(0, 1, 6)

    def negative_mi(p):
        matrix = np.eye(2) + p[:4].reshape(2, 2)
        centre = (np.array(ct.shape) - 1) / 2
        moved = ndimage.affine_transform(
            mri, matrix, offset=centre - matrix @ centre + p[4:], order=3, mode="mirror"
        )
        wa = special.softmax(-(np.subtract.outer(ct.ravel(), centres) ** 2) / 0.02, axis=1)
        wb = special.softmax(-(np.subtract.outer(moved.ravel(), centres) ** 2) / 0.02, axis=1)
        joint = wa.T @ wb / ct.size
        independent = joint.sum(1, keepdims=True) * joint.sum(0, keepdims=True)
        nz = joint > 0
        return -np.sum(joint[nz] * np.log2(joint[nz] / independent[nz])) + np.log(np.linalg.det(matrix)) ** 2

    return negative_mi, np.array([0.03, -0.02, 0.04, 0.01, 0.3, -0.4])


def flat_field_ssim(rng):
    reference = rng.uniform(0.3, 0.8, (12, 12, 3)).astype(np.float32)
    u = np.linspace(-1, 1, 12)
    photo = reference**1.2 * (1 - 0.2 * np.add.outer(u**2, u**2))[..., np.newaxis]

    def loss(p):
        gain = legendre.leggrid2d(u, u, p[:9].reshape(3, 3))
        corrected = np.power(photo * np.atleast_3d(gain), p[9])
        a, b = (np.dot(im[..., :3], [0.299, 0.587, 0.114]) for im in (corrected, reference))
        ma, mb = ndimage.uniform_filter(a, 5), ndimage.uniform_filter(b, 5)
        va, vb = ndimage.uniform_filter(a * a, 5) - ma**2, ndimage.uniform_filter(b * b, 5) - mb**2
        cov = ndimage.uniform_filter(a * b, 5) - ma * mb
        ssim = (2 * ma * mb + 1e-4) * (2 * cov + 9e-4) / ((ma**2 + mb**2 + 1e-4) * (va + vb + 9e-4))
        return (
            1 - ssim.mean() + (np.percentile(corrected, 95) - 0.78) ** 2 + 0.01 * ndimage.laplace(gain).var()
        )

    return loss, np.array([1.1, 0.01, 0.05, -0.02, 0.01, 0.0, 0.06, 0.01, 0.02, 0.9])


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


def transmon_drag_pulse(rng):
    a = sparse.diags(np.sqrt([1.0, 2.0]), 1, format="csr")
    H0 = -0.9 * (a.T @ a.T @ a @ a)
    times = np.linspace(-2, 2, 7)

    def gate_error(p):
        amplitude, width, drag, detuning = p
        envelope = amplitude * signal.windows.gaussian(len(times), std=width)
        drive = envelope + 1j * drag * np.gradient(envelope, times)
        U = np.eye(3, 2, dtype=complex)
        for omega in drive:
            H = H0 + detuning * (a.T @ a) + 0.5 * (omega * a.T + np.conj(omega) * a)
            U = expm_multiply(-1j * H * (times[1] - times[0]), U)
        M = np.array([[0, 1], [1, 0]]) @ U[:2]
        return 1 - (np.trace(M @ M.conj().T).real + abs(M.trace()) ** 2) / 6

    return gate_error, np.array([1.0, 1.5, 0.2, 0.05])


def born_machine(rng):
    target = np.array([4, 1, 1, 2, 2, 1, 1, 4]) / 16
    cnot = np.eye(4)[[0, 1, 3, 2]]
    ladder = np.kron(np.eye(2), cnot) @ np.kron(cnot, np.eye(2))

    def u3(theta, phi, lam):
        c, s = np.cos(theta / 2), np.sin(theta / 2)
        return np.array([[c, -cmath.rect(s, lam)], [cmath.rect(s, phi), np.e ** (1j * (phi + lam)) * c]])

    def loss(weights):
        layers = []
        for layer in np.reshape(weights, (2, 3, 3)):
            gates = list(map(lambda w: u3(*w), layer))  # noqa: C417
            layers += [np.kron(gates[0], gates[1])]
            layers[-1] = ladder @ np.kron(layers[-1], gates[2])
        state = np.linalg.multi_dot(layers[::-1] + [np.eye(8)[0]])
        probs = (state * state.conj()).real
        return distance.jensenshannon(probs, target, base=2) ** 2 + 0.1 * stats.wasserstein_distance(
            range(8), range(8), probs, target
        )

    return loss, rng.uniform(0.2, 2.5, 18)
