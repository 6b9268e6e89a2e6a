import cmath
import copy
import functools
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.fft
import scipy.linalg
from numpy import cos, exp, pi, sqrt
from numpy.polynomial import Chebyshev
from scipy import constants, fft, integrate, interpolate, ndimage, optimize, special, stats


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


def mie_particle_sizing(rng):
    wavelengths = np.linspace(0.4, 0.8, 6)
    measured = np.array([3.4, 3.0, 2.5, 2.0, 1.6, 1.3])
    n = np.arange(1, 12)

    def riccati(z):
        j, dj = special.spherical_jn(n, z), special.spherical_jn(n, z, derivative=True)
        y, dy = special.spherical_yn(n, z), special.spherical_yn(n, z, derivative=True)
        return z * j, j + z * dj, z * (j + 1j * y), (j + 1j * y) + z * (dj + 1j * dy)

    def qext(m, x):
        psi, dpsi, xi, dxi = riccati(x)
        psim, dpsim, _, _ = riccati(m * x)
        a = (m * psim * dpsi - psi * dpsim) / (m * psim * dxi - xi * dpsim)
        b = (psim * dpsi - m * psi * dpsim) / (psim * dxi - m * xi * dpsim)
        return 2 / x**2 * np.sum((2 * n + 1) * (a + b).real)

    def objective(p):
        radius, A, B = p
        model = [qext(A + B / lam**2, 2 * np.pi * radius / lam) for lam in wavelengths]
        return np.linalg.norm(model - measured) ** 2

    return objective, np.array([0.22, 1.5, 0.006])


def pulse_compressor_phase(rng):
    N = 128
    t = np.linspace(-400, 400, N, endpoint=False)
    w = 2 * np.pi * np.fft.fftfreq(N, t[1] - t[0])
    field0 = 1 / np.cosh(t / 40) + 0j

    def objective(x):
        power, gdd, tod = x
        A = np.sqrt(power) * field0
        for _ in range(8):
            A *= np.exp(0.3j * abs(A) ** 2)
            A = np.fft.ifft(np.fft.fft(A) * np.exp(0.5j * 40 * w**2))
        phase = sum(c * w**k / math.factorial(k) for k, c in enumerate([100 * gdd, 1000 * tod], start=2))
        intensity = np.abs(np.fft.ifft(np.fft.fft(A) * np.exp(1j * phase))) ** 2
        centre = np.average(t, weights=intensity)
        rms = np.sqrt(np.average((t - centre) ** 2, weights=intensity))
        return rms - 10 * intensity.max() / integrate.simpson(intensity, x=t)

    return objective, np.array([1.1, -4.0, 0.5])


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


LARGE = (
    population_emax,
    antireflection_coating,
    doublet_ray_trace,
    mie_scattering,
    fibre_propagation,
    laser_cavity,
    ellipsometry,
    waveguide_mode,
)
