import functools

import numpy as np
from numpy import cos, exp, pi, sin, sqrt
from numpy.polynomial import legendre
from scipy import interpolate, ndimage, signal, special, stats
from scipy.spatial.transform import Rotation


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


def mri_bias_field(rng):
    yy, xx = np.mgrid[-1:1:20j, -1:1:20j]
    mask = xx**2 + yy**2 < 0.9
    image = np.where(np.hypot(xx, yy) < 0.5, 1.0, 0.6) * np.exp(0.2 * xx - 0.1 * yy**2) + rng.normal(
        0, 0.02, xx.shape
    )
    centres = np.linspace(0.3, 1.6, 24)

    def objective(c):
        coef = np.insert(c, 0, 0.0).reshape(3, 3)
        field = np.exp(np.polynomial.legendre.legval2d(xx, yy, coef))
        corrected = ndimage.gaussian_filter(image / field, 0.7)
        values = corrected[mask]
        values *= image[mask].mean() / values.mean()
        hist = np.exp(-0.5 * (np.subtract.outer(values, centres) / 0.05) ** 2).sum(0)
        hist /= hist.sum()
        return special.entr(hist).sum() + 0.01 * np.sum(ndimage.laplace(field) ** 2)

    return objective, rng.normal(0, 0.03, 8)


def fluorescence_lifetime(rng):
    t = np.arange(64) * 0.2
    irf = stats.norm.pdf(t, 1.5, 0.25)
    counts = rng.poisson(5 + 60 * np.convolve(irf, np.exp(-t / 0.8) + 0.5 * np.exp(-t / 3))[:64])

    def objective(p):
        taus, amps, shift, background = np.exp(p[:2]), np.exp(p[2:4]), p[4], p[5]
        shifted = ndimage.shift(irf, shift, order=3, mode="nearest")
        decay = (amps / (1 - np.exp(-12.8 / taus)) * np.exp(-t[:, None] / taus)).sum(axis=1)
        model = signal.fftconvolve(shifted, decay)[: len(t)] + background
        model = np.clip(model, 1e-9, None)
        return 2 * np.sum(special.xlogy(counts, counts / model) - counts + model) / (len(t) - len(p))

    return objective, np.array([-0.1, 1.0, 4.0, 3.3, 0.3, 4.0])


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


def registration_by_correlation(rng):
    fixed = ndimage.gaussian_filter(rng.random((16, 16)), 1.5)
    moving = ndimage.shift(
        ndimage.rotate(fixed, 5, reshape=False, mode="nearest"), (0.6, -0.4), mode="nearest"
    )

    def cost(p):
        angle, ty, tx, blur = p
        warped = ndimage.rotate(moving, angle, reshape=False, mode="reflect")
        warped = ndimage.shift(warped, (ty, tx), mode="reflect")
        warped = ndimage.gaussian_filter(warped, blur)
        inner = np.s_[3:-3, 3:-3]
        return 1 - stats.pearsonr(warped[inner].ravel(), fixed[inner].ravel())[0]

    return cost, np.array([-2.0, -0.2, 0.1, 0.7])


def blind_deconvolution_moffat(rng):
    counts = rng.poisson(20, (8, 8)).astype(np.uint16)
    yy, xx = np.ogrid[-2:3, -2:3]

    def objective(z):
        alpha, beta = z[:2]
        image = np.exp(z[2:]).reshape(counts.shape)
        psf = (1 + (xx**2 + yy**2) / alpha**2) ** -beta
        psf /= psf.sum()
        model = signal.convolve2d(image, psf, mode="same", boundary="symm") + 0.5
        gy, gx = ndimage.sobel(image, 0), ndimage.sobel(image, 1)
        tv = np.sqrt(gx**2 + gy**2 + 1e-2).sum()
        return special.kl_div(counts, model).sum() + 0.01 * tv - 0.1 * stats.entropy(image.flatten())

    return objective, np.r_[1.5, 2.5, 3 + 0.1 * rng.normal(size=64)]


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


LARGE = (
    polymer_force_field,
    deblurring,
    tomography,
    star_photometry,
    structural_similarity,
    mri_relaxometry,
    optical_flow,
    wavelet_inpainting,
)
