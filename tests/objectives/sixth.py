import cmath
import itertools
import math

import numpy as np
import pandas as pd
import scipy.linalg as sla
from scipy import integrate, interpolate, ndimage, optimize, signal, special, stats
from scipy.spatial import distance
from scipy.spatial.transform import Rotation, Slerp


def polychoric_correlation(rng):
    table = np.array([[22, 10, 3], [9, 25, 12], [2, 11, 26]])

    def objective(par):
        rho = np.tanh(par[0])
        rows = np.concatenate(([-8.0], par[1:3], [8.0]))
        cols = np.concatenate(([-8.0], par[3:5], [8.0]))
        mvn = stats.multivariate_normal(mean=[0, 0], cov=[[1, rho], [rho, 1]])
        F = np.array([[mvn.cdf([r, c]) for c in cols] for r in rows])
        cells = np.diff(np.diff(F, axis=0), axis=1)
        return -np.sum(table * np.log(np.maximum(cells, 1e-12)))

    return objective, np.array([0.5, -0.5, 0.4, -0.6, 0.45])


def frailty_interval_censored(rng):
    n = 48
    data = pd.DataFrame({"clinic": rng.choice(list("ABCDEF"), n), "treated": rng.integers(0, 2, n)})
    data["left"] = np.floor(rng.weibull(1.4, n) * 4) + 0.5
    data["right"] = data["left"] + 1
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)

    def objective(theta):
        shape, scale, sd = np.exp(theta[:3])
        d = data.assign(eta=theta[3] * data["treated"])
        per_node = []
        for z in nodes:
            dist = stats.weibull_min(shape, scale=scale * np.exp(-(d["eta"] + sd * z) / shape))
            d["ll"] = np.log(dist.sf(d["left"]) - dist.sf(d["right"]))
            per_node.append(d.groupby("clinic")["ll"].sum())
        by_clinic = pd.concat(per_node, axis=1)
        return -special.logsumexp(by_clinic.values, b=weights / weights.sum(), axis=1).sum()

    return objective, np.array([0.3, 1.5, -1.2, 0.1])


def cev_smile(rng):
    S, r = 100.0, 0.02
    quotes = [(90, 0.5, 12.9), (100, 0.5, 6.3), (110, 0.5, 2.4), (95, 1.0, 11.9), (105, 1.0, 6.7)]

    def price(K, T, sigma, beta):
        delta = sigma * S ** (1 - beta)
        v = delta**2 / (2 * r * (beta - 1)) * math.expm1(2 * r * (beta - 1) * T)
        a = (K * math.exp(-r * T)) ** (2 * (1 - beta)) / ((1 - beta) ** 2 * v)
        b = 1 / (1 - beta)
        c = S ** (2 * (1 - beta)) / ((1 - beta) ** 2 * v)
        return S * stats.ncx2.sf(a, b + 2, c) - K * math.exp(-r * T) * stats.ncx2.cdf(c, b, a)

    def objective(x):
        assert 0 < x[1] < 1, "beta out of range"
        return math.fsum((price(K, T, *x) / mid - 1) ** 2 for K, T, mid in quotes)

    return objective, np.array([0.22, 0.4])


def vol_target_overlay(rng):
    days = pd.bdate_range("2021-01-04", periods=90)
    rets = pd.DataFrame(rng.normal(4e-4, 0.01, (90, 3)), index=days, columns=["eq", "bond", "gold"])

    def objective(x):
        w = pd.Series(special.softmax(x[:3]), index=rets.columns)
        base = rets.mul(w, axis=1).sum(axis=1)
        vol = base.pow(2).ewm(halflife=x[3]).mean().pow(0.5) * np.sqrt(252)
        leverage = (x[4] / vol).clip(upper=2.0).shift(1).fillna(1.0)
        net = leverage * base - 2e-4 * leverage.diff().abs().fillna(0)
        wealth = (1 + net).cumprod()
        ulcer = np.sqrt(((wealth / wealth.cummax() - 1) ** 2).mean())
        monthly = net.resample("ME").sum()
        return -monthly.mean() / monthly.std() + 10 * ulcer

    return objective, np.array([0.2, 0.1, -0.3, 10.0, 0.1])


def loewe_synergy_surface(rng):
    A, B = (g.ravel() for g in np.meshgrid([0.3, 1.0, 3.0], [0.5, 2.0, 8.0]))
    effect = (A + B / 2) / (1 + A + B / 2) + rng.normal(0, 0.02, A.size)

    def greco(E, a, b, ic_a, ic_b, ma, mb, alpha):
        odds = E / (1 - E)
        ta, tb = a / (ic_a * odds ** (1 / ma)), b / (ic_b * odds ** (1 / mb))
        return ta + tb + alpha * a * b / (ic_a * ic_b * odds ** (0.5 / ma + 0.5 / mb)) - 1

    def objective(p):
        pred = np.zeros_like(effect)
        for i in range(len(A)):
            sol = optimize.root_scalar(greco, args=(A[i], B[i], *p), bracket=[1e-6, 1 - 1e-6], xtol=1e-14)
            pred[i] = sol.root
        return special.huber(0.03, pred - effect).sum() * 1e3

    return objective, np.array([1.1, 1.8, 1.1, 0.9, 0.2])


def infusion_steady_state_target(rng):
    CL, V1, Q, V2, tau, mic = 4.5, 18.0, 6.0, 30.0, 8.0, 8.0
    K = np.array([[-(CL + Q) / V1, Q / V2], [Q / V1, -Q / V2]])

    def objective(x):
        dose, duration = 1000 * x[0], x[1]
        rate = np.array([dose / duration, 0.0])
        gain = sla.solve(K, (sla.expm(K * duration) - np.eye(2)) @ rate)
        trough = sla.solve(np.eye(2) - sla.expm(K * tau), sla.expm(K * (tau - duration)) @ gain)
        opts = dict(rtol=1e-10, atol=1e-10, dense_output=True)
        on = integrate.solve_ivp(lambda t, y: K @ y + rate, (0, duration), trough, **opts)
        peak = on.y[0, -1] / V1
        kill, _ = integrate.fixed_quad(lambda t: 1 / (1 + (mic * V1 / on.sol(t)[0]) ** 2), 0, duration, n=6)
        return -kill + 0.01 * (peak - 30) ** 2 + 0.05 * (trough[0] / V1 - 12) ** 2

    return objective, np.array([0.8, 2.0])


def ellipsometry_lorentz_film(rng):
    energy = np.linspace(1.5, 4.0, 12)
    psi_obs, delta_obs = 25 + 4 * np.sin(energy), 100 - 12 * energy
    theta = math.radians(70)

    def objective(p):
        d, eps_inf, f, E0, gamma = p
        chi2 = 0.0
        for E, psi, delta in zip(energy, psi_obs, delta_obs):
            N = [1.0, cmath.sqrt(eps_inf + f / complex(E0**2 - E**2, -gamma * E)), 3.9 + 0.05j]
            c = [np.emath.sqrt(1 - (math.sin(theta) / n) ** 2) for n in N]
            rs = [(N[i] * c[i] - N[i + 1] * c[i + 1]) / (N[i] * c[i] + N[i + 1] * c[i + 1]) for i in (0, 1)]
            rp = [(N[i + 1] * c[i] - N[i] * c[i + 1]) / (N[i + 1] * c[i] + N[i] * c[i + 1]) for i in (0, 1)]
            ph = cmath.exp(4j * math.pi * d * N[1] * c[1] * E / 1239.84)
            Rp, Rs = ((r[0] + r[1] * ph) / (1 + r[0] * r[1] * ph) for r in (rp, rs))
            size, angle = cmath.polar(Rp / Rs)
            chi2 += (math.degrees(math.atan(size)) - psi) ** 2 + (abs(math.degrees(angle)) - delta) ** 2
        return chi2 / 1e3

    return objective, np.array([20.0, 2.0, 12.0, 5.0, 0.4])


def fibre_mode_matching(rng):
    r = np.linspace(0.01, 15, 80)
    lam, n_clad = 1.55, 1.444

    def objective(x):
        a, dn = x[0], x[1] * 1e-3
        V = 2 * np.pi * a / lam * np.sqrt((n_clad + dn) ** 2 - n_clad**2)

        def dispersion(u):
            w = np.sqrt(V**2 - u**2)
            return u * special.jv(1, u) / special.jv(0, u) - w * special.kv(1, w) / special.kv(0, w)

        (u,) = optimize.fsolve(dispersion, 1.5, xtol=1e-12)
        w = np.sqrt(V**2 - u**2)
        mode = np.piecewise(
            r,
            [r < a],
            [
                lambda s: special.j0(u * s / a) / special.j0(u),
                lambda s: special.k0(w * s / a) / special.k0(w),
            ],
        )
        beam = np.exp(-((r / x[2]) ** 2))
        inner = lambda f, g: integrate.trapezoid(f * g * r, r)
        return -10 * np.log10(inner(mode, beam) ** 2 / inner(mode, mode) / inner(beam, beam)) + (V - 2.2) ** 2

    return objective, np.array([4.1, 5.2, 4.6])


def camera_imu_time_offset(rng):
    t_imu = np.linspace(0, 2, 21)
    imu = Rotation.from_rotvec(np.c_[np.sin(t_imu), 0.5 * t_imu, 0.3 * np.cos(2 * t_imu)])
    slerp = Slerp(t_imu, imu)
    t_cam = np.linspace(0.23, 1.71, 8)
    cam = slerp(t_cam + 0.02) * Rotation.from_rotvec(rng.normal([0.1, -0.2, 0.3], 0.01, (8, 3)))

    def objective(x):
        mount = Rotation.from_quat(x[:4])
        predicted = slerp(t_cam + x[4]) * mount
        moves = predicted[:-1].inv() * predicted[1:]
        seen = cam[:-1].inv() * cam[1:]
        err = (moves.inv() * seen).as_rotvec()
        return 1e3 * np.log1p(np.einsum("ij,ij->i", err, err) / 0.01).sum() + (x[:4] @ x[:4] - 1) ** 2

    return objective, np.array([0.02, -0.05, 0.1, 0.98, 0.013])


def racing_line_lap_time(rng):
    s = np.linspace(0, 2 * np.pi, 11)
    centre = np.c_[30 * np.cos(s) + 4 * np.cos(2 * s), 18 * np.sin(s)]
    centre[-1] = centre[0]
    normal = centre / np.linalg.norm(centre, axis=1)[:, None]
    u = np.linspace(0, 2 * np.pi, 40, endpoint=False)

    def objective(offsets):
        pts = centre + np.append(offsets, offsets[0])[:, None] * normal
        path = interpolate.CubicSpline(s, pts, bc_type="periodic")
        (dx, dy), (ddx, ddy) = path(u, 1).T, path(u, 2).T
        speed = np.hypot(dx, dy)
        kappa = np.abs(dx * ddy - dy * ddx) / speed**3
        ds = speed * (u[1] - u[0])
        v = np.minimum(np.sqrt(9.0 / kappa), 25.0)
        for i in range(1, len(v)):
            v[i] = min(v[i], math.sqrt(v[i - 1] ** 2 + 2 * 3.0 * ds[i]))
        for i in reversed(range(len(v) - 1)):
            v[i] = min(v[i], math.sqrt(v[i + 1] ** 2 + 2 * 6.0 * ds[i]))
        return (ds / v).sum() + 0.01 * (offsets**4).sum()

    return objective, 0.5 * np.sin(np.arange(10.0) + 0.3)


def saxs_rigid_body(rng):
    core, arm = rng.normal(0, 5, (8, 3)), rng.normal(0, 4, (6, 3))
    q = np.linspace(0.02, 0.4, 15)
    observed = 190 * np.exp(-(q**2) * 40) + 14
    sigma = 0.03 * observed

    def objective(x):
        moved = Rotation.from_euler("ZYZ", x[:3]).apply(arm - arm.mean(0)) + x[3:]
        beads = np.vstack((core, moved))
        d = distance.pdist(beads)
        I = len(beads) + 2 * np.sinc(np.multiply.outer(q, d) / np.pi).sum(-1)
        scale, offset = np.polyfit(I, observed, 1, w=1 / sigma)
        chi2 = np.mean(((scale * I + offset - observed) / sigma) ** 2)
        gaps = distance.cdist(core, moved)
        clash = np.sum((6.0 - gaps[gaps < 6.0]) ** 2)
        rg = np.sqrt(np.trace(np.cov(beads, rowvar=False, bias=True)))
        return chi2 + 0.1 * clash + (rg - 11) ** 2

    return objective, np.array([0.3, 0.8, -0.4, 9.0, 2.0, -1.0])


def even_tempered_helium(rng):
    def objective(x):
        alpha = np.geomspace(np.exp(x[0]), np.exp(x[1]), 4)
        p = alpha[:, None] + alpha
        S = (np.pi / p) ** 1.5
        h = 3 * np.outer(alpha, alpha) / p * S - 4 * np.pi / p
        eri = np.zeros((4,) * 4)
        for i, j, k, l in itertools.product(range(4), repeat=4):
            eri[i, j, k, l] = 2 * np.pi**2.5 / (p[i, j] * p[k, l] * np.sqrt(p[i, j] + p[k, l]))
        X = sla.fractional_matrix_power(S, -0.5)
        D, E_old = np.zeros_like(S), 0.0
        for _ in range(50):
            F = h + np.einsum("ijkl,kl", eri, D)
            _, C = np.linalg.eigh(X @ F @ X)
            c = X @ C[:, 0]
            D = np.outer(c, c)
            E = 2 * np.sum(D * h) + np.tensordot(D, np.tensordot(eri, D))
            if abs(E - E_old) < 1e-13:
                break
            E_old = E
        return E

    return objective, np.array([-1.0, 3.2])


def ct_centre_of_rotation(rng):
    n = 16
    angles = np.linspace(0, np.pi, 10, endpoint=False)
    det = np.arange(n) - n / 2 + 0.5
    sino = np.exp(-((det - 0.6 - 2 * np.cos(angles)[:, None]) ** 2) / 6)
    X, Y = np.meshgrid(det[3:-3], det[3:-3])

    def objective(p):
        centre, hardening, cutoff = p
        freq = np.fft.rfftfreq(2 * n)
        corrected = np.pad(sino + hardening * sino**2, ((0, 0), (0, n)))
        filtered = np.fft.irfft(np.fft.rfft(corrected) * freq * np.exp(-((freq / cutoff) ** 2)))[:, :n]
        recon = np.zeros(X.shape)
        for row, th in zip(filtered, angles):
            recon += np.interp(X * np.cos(th) + Y * np.sin(th) + centre, det, row, left=0, right=0)
        edges = np.hypot(ndimage.sobel(recon, 0), ndimage.sobel(recon, 1))
        return -stats.kurtosis(recon, axis=None) + edges.mean() + np.sum(np.minimum(recon, 0) ** 2)

    return objective, np.array([0.37, 0.1, 0.3])


def stain_unmixing_ssim(rng):
    truth = ndimage.gaussian_filter(rng.random((12, 12, 2)), (1, 1, 0))
    rgb = (255 * np.exp(-truth @ [[0.65, 0.7, 0.29], [0.07, 0.99, 0.11]])).astype(np.uint8)
    nuclei = truth[..., 0]

    def objective(x):
        stains = x.reshape(2, 3).copy()
        stains /= np.sqrt((stains**2).sum(1))[:, None]
        M = np.vstack([stains, np.cross(*stains)])
        od = -np.log((rgb.astype(float) + 1) / 256)
        h, e, rest = np.moveaxis(od.dot(np.linalg.pinv(M)), -1, 0)
        blur = lambda im: ndimage.uniform_filter(im, size=5)
        mh, mn = blur(h), blur(nuclei)
        vh, vn, cov = blur(h * h) - mh**2, blur(nuclei**2) - mn**2, blur(h * nuclei) - mh * mn
        ssim = (2 * mh * mn + 1e-4) * (2 * cov + 9e-4) / ((mh**2 + mn**2 + 1e-4) * (vh + vn + 9e-4))
        r, _ = stats.pearsonr(h.flatten(), e.flatten())
        return 1 - ssim[2:-2, 2:-2].mean() + r**2 + np.percentile(np.abs(rest), 95)

    return objective, np.array([0.6, 0.75, 0.35, 0.15, 0.9, 0.2])


def shear_frame_model_updating(rng):
    masses = np.array([2.0, 2.0, 1.8, 1.5])
    f_test = np.array([1.7, 4.7, 7.0])
    shapes_test = np.sin(np.outer(np.arange(1, 5), [1, 3, 5]) * np.pi / 9)

    def objective(theta):
        k = 1800 * theta
        K = np.zeros((5, 5))
        for e, ke in enumerate(k):
            K[np.ix_([e, e + 1], [e, e + 1])] += ke * np.array([[1, -1], [-1, 1]])
        K = np.delete(np.delete(K, 0, 0), 0, 1)
        lam, phi = sla.eig(K, np.diag(masses))
        order = lam.real.argsort()[:3]
        f, phi = np.sqrt(lam.real[order]) / (2 * np.pi), phi[:, order]
        mac = np.abs(phi.T @ shapes_test) ** 2 / np.outer((phi**2).sum(0), (shapes_test**2).sum(0))
        return np.sum((f / f_test - 1) ** 2) + np.sum(1 - np.diag(mac)) + 0.01 * np.sum((theta - 1) ** 2)

    return objective, np.array([1.05, 0.9, 1.1, 0.95])


def concrete_section_reliability(rng):
    class Section:
        fc, fy, Es = 30.0, 500.0, 200e3

        def __init__(self, b, h, As):
            self.b, self.h, self.As = b, h, As
            self.y = np.linspace(0, h, 31)

        def forces(self, x):
            eps = 0.0035 * (x - self.y) / x
            stress = np.select(
                [eps <= 0, eps < 0.002], [0.0, self.fc * (1 - (1 - eps / 0.002) ** 2)], self.fc
            )
            steel = self.As * np.clip(self.Es * 0.0035 * (0.9 * self.h - x) / x, -self.fy, self.fy)
            N = self.b * np.trapezoid(stress, self.y) - steel
            return N, steel * 0.9 * self.h - self.b * np.trapezoid(stress * self.y, self.y)

    def objective(v):
        sec = Section(*(v * [100, 100, 1000]))
        depth = optimize.bisect(lambda x: sec.forces(x)[0], 5.0, sec.h, xtol=1e-12)
        capacity = sec.forces(depth)[1] / 1e6
        beta = -stats.norm.ppf(stats.gumbel_r.sf(capacity, loc=150, scale=25))
        return v[0] * v[1] * 0.1 + 0.8 * v[2] + 5 * (beta - 3.8) ** 2

    return objective, np.array([3.0, 5.5, 1.5])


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


def displaced_kerr_cat(rng):
    N = 10
    a = np.diag(np.sqrt(np.arange(1, N)), k=1)
    n = np.arange(N)
    cat = 1.2**n / np.sqrt(special.factorial(n)) * (1 + (-1) ** n)
    cat /= np.linalg.norm(cat)

    def objective(x):
        alphas = x[:6].view(complex)
        psi = np.eye(N, dtype=complex)[0]
        for alpha, chi in zip(alphas, x[6:]):
            psi = sla.expm(alpha * a.T - np.conj(alpha) * a).dot(psi)
            psi *= np.exp(-1j * chi * n * (n - 1))
        tail = np.sum(np.abs(psi[-2:]) ** 2)
        return -np.log(np.abs(np.inner(cat, psi)) ** 2) + 10 * tail

    return objective, np.array([0.6, 0.1, -0.3, 0.4, 0.2, -0.2, 0.5, 0.3, 0.8])


def variational_gibbs_state(rng):
    n, beta = 3, 0.8
    bits = np.array(list(itertools.product([0, 1], repeat=n)))
    H = np.diag(-np.sum((1 - 2 * bits[:, 1:]) * (1 - 2 * bits[:, :-1]), axis=1)).astype(float)
    for i, q in itertools.product(range(2**n), range(n)):
        H[i ^ (1 << q), i] -= 0.7

    def givens(U, q, angle):
        idx = np.arange(2**n)
        lo = idx[(idx >> q) & 1 == 0]
        hi = lo | (1 << q)
        c, s = math.cos(angle / 2), math.sin(angle / 2)
        U[lo], U[hi] = c * U[lo] - s * U[hi], s * U[lo] + c * U[hi]

    def objective(params):
        it = iter(params[n:].tolist())
        p1 = special.expit(params[:n])
        U = np.eye(2**n)
        for layer in range(2):
            for q in range(n):
                givens(U, q, next(it))
            U[[3, 6]] *= -1
        rho = U * np.where(bits, p1, 1 - p1).prod(1) @ U.T
        return np.trace(rho @ H) + np.trace(rho @ sla.logm(rho)).real / beta

    return objective, np.array([-0.5, -1.0, 0.3, 0.4, 0.9, 0.2, -0.3, 0.6, 0.5])
