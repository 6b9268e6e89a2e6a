"""Lines of SciPy as users write them, over the arrays of the NumPy cases."""

# A case is one line, however long.
# ruff: noqa: E501

import numpy as np
from numpy_functions import snippets
from numpy_functions.snippets import lines
from scipy import (
    fft,
    fftpack,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from scipy.sparse import csgraph
from scipy.sparse import linalg as spla
from scipy.spatial import distance

SCOPE = {
    **{module.__name__.rpartition(".")[2]: module for module in (fft, fftpack, integrate, linalg, ndimage, optimize, signal, sparse, spatial, stats, csgraph, distance)},
    **{"sp": special, "ip": interpolate, "spla": spla},
    "R": spatial.transform.Rotation,
    "TURN": spatial.transform.Rotation.from_rotvec([0.3, -1, 2]),
    "Slerp": spatial.transform.Slerp,
    "SWEEP": spatial.transform.Slerp([0, 0.5, 2], spatial.transform.Rotation.from_rotvec(np.eye(3))),
    "SHEET": interpolate.RectBivariateSpline(np.arange(5), np.arange(5), np.random.default_rng(6).normal(size=(5, 5)), s=9),
    "MESH": interpolate.LinearNDInterpolator(snippets.ARRAYS["wide"].T, np.arange(40.0)),
    "CLOUD": stats.gaussian_kde([0, 1, 3.5]),
    "TORUS": spatial.KDTree(np.random.default_rng(4).uniform(size=(30, 3)), boxsize=1),
    "TREE": spatial.KDTree(np.random.default_rng(4).normal(size=(30, 3))),
    "RADIAL": interpolate.RBFInterpolator(np.random.default_rng(5).normal(size=(8, 2)), np.arange(8.0)),
    "PLANT": signal.StateSpace([[0, 1], [-2, -0.5]], [[0], [1.0]], [[1.0, 0]], [[0.0]]),
    "A3": snippets.ARRAYS["a3"].copy(),
    "TIMES": np.linspace(0, 3, 20),
    "ROWS": np.array([0, 2, 1, 2, 2]),
    "COLUMNS": np.array([3, 0, 1, 4, 0]),
    "WALK": np.cumsum(np.random.default_rng(3).normal(size=(16, 17)), axis=0),
}  # fmt: skip


def function_of(case):
    function, args = snippets.function_of(case)
    function.__globals__.update(SCOPE)
    return function, args


def each(template, names):
    return [template.replace("@@", name) for name in names.split()]


SPECIAL = [
    *each("sp.@@(3 * v), sp.@@(9 * w)", "gammaln gammasgn gamma rgamma digamma erf erfc ndtr log_ndtr expit log_expit softplus exprel expm1 cbrt exp2 cosm1 sinc j0 j1 i0e i1e dawsn"),
    *each("sp.@@(p)", "erfinv erfcinv ndtri logit entr log1p exp10 i0 i1 erfi ellipk ellipe loggamma"),
    *each("sp.@@(p), sp.@@(9 * p)", "erfcx y0 y1 k0 k1 k0e k1e exp1 expi"),
    *each("sp.@@(p, 4 * p[::-1] + s), sp.@@(9 * p, s)", "beta betaln xlogy xlog1py rel_entr kl_div huber pseudo_huber boxcox boxcox1p inv_boxcox inv_boxcox1p gammainc gammaincc chdtr chdtrc poch binom kv kve owens_t stdtr"),
    *each("sp.@@(5 * s + v, p)", "gammaincinv gammainccinv stdtrit"),
    *each("sp.@@(3 + v, s, p)", "betainc betaincc betaincinv"),
    *each("sp.@@(0, 4 * p), sp.@@(1, p), sp.@@(2.5, 4 * p), sp.@@(-3, p), sp.@@(i, p)", "jv yv iv ive kv kve"),
    *each("sp.@@(i, 3 * p), sp.@@(3, p)", "kn yn pdtr pdtrc polygamma spherical_jn spherical_yn eval_legendre eval_sh_legendre eval_chebyt eval_chebyu eval_hermite eval_hermitenorm eval_laguerre"),
    *each("sp.@@(2 * z)", "erf erfc erfcx erfi dawsn ndtr log_ndtr exp1 expi gamma loggamma digamma expm1 log1p fresnel sici airy"),
    *each("sp.@@(i, 2 * z), sp.@@(1.5, z)", "jv yv iv kv jve yve ive kve hankel1 hankel2 hankel1e hankel2e"),
    *each("sp.@@(i, 2 * z), sp.@@(i, z, True), sp.@@(i, 3 * p), sp.@@(0, s, derivative=True)", "spherical_jn spherical_yn spherical_in spherical_kn"),
    *lines("""
        sp.hankel1(0, 3 * p), sp.jve(1, v), sp.yve(1, p), sp.hyp1f1(0.5, 2, z), sp.hyp2f1(0.5, 1, 2.5, z / 2), sp.eval_legendre(i, z), sp.eval_genlaguerre(2, s, z)
        sp.spence(4 * p), sp.zeta(3 * v), sp.zeta(1 + p, s), sp.zeta(2, p - 2), sp.zetac(3 * v), sp.ndtri_exp(-p), sp.betainccinv(3 + v, s, p)
        sp.ellipj(3 * v, p), sp.ellipkinc(4 * v, p), sp.ellipeinc(4 * v, -p), sp.ellipkm1(p), sp.elliprc(s, v), sp.elliprd(p, s, 2), sp.elliprf(0, p, s), sp.elliprg(p, s, 2), sp.elliprj(p, 0, 2, s)
        sp.jv(2 * v, 4 * p), sp.yv(2 * v, 4 * p), sp.iv(2 * v, p), sp.ive(2 * v, 90 * p), sp.hyp1f1(v, p, 3 * w), sp.hyp2f1(v, s, 1 + p, -(w**2))
        sp.wrightomega(3 * v), sp.lambertw(-p / 3, -1), sp.expn(i, p), sp.hyp0f1(2.5, v), sp.hyperu(1.5, 2.5, p), sp.fdtri(3, 4 * s, p), sp.tandg(40 * v)
        sp.fresnel(v), sp.sici(np.r_[p, s - 0.69]), sp.airy(v)
        sp.eval_gegenbauer(4, s, v), sp.eval_genlaguerre(i, s, v), sp.eval_jacobi(i, s, p, v), sp.polygamma(2, p - 2), sp.spherical_jn(i, v, True)
        sp.wofz(z), sp.voigt_profile(v, p, s), sp.lambertw(p), sp.hyp1f1(0.5, 2, v), sp.hyp2f1(0.5, 1, 2.5, p), sp.multigammaln(3 + p, 3)
        sp.comb(5 + v, i), sp.comb(j, 2), sp.comb(i, 2, repetition=True), sp.perm(6 + p, i), sp.factorial(j // 4), sp.factorial(p), sp.boxcox(p, s - 0.7)
        sp.logsumexp(m), sp.logsumexp(t, (0, 2), keepdims=True), sp.logsumexp(m, 1, b=p), sp.logsumexp(m, 0, n, return_sign=True), sp.logsumexp([s, 2]), sp.logsumexp(s)
        sp.softmax(m), sp.softmax(m, axis=0), sp.log_softmax(t, -1), sp.logsumexp(np.where(mask, v, -np.inf)), sp.logsumexp(m * 900, axis=-1)
    """),
]  # fmt: skip

# The shape parameters of each family.
CONTINUOUS = {
    **dict.fromkeys(["norm", "cauchy", "laplace", "logistic", "uniform", "expon", "rayleigh", "gumbel_l", "gumbel_r", "halfnorm", "halfcauchy"], ""),
    **dict.fromkeys(["t", "gennorm", "weibull_min", "gompertz", "pareto", "lomax", "fisk", "lognorm", "invgamma", "invgauss", "gamma", "chi2", "exponnorm", "vonmises"], "3 * p,"),
    **dict.fromkeys(["genpareto", "genextreme"], "np.r_[u / 3, s - 0.7, 0.4],"),
    **{"triang": "p,", "skewnorm": "3 * w,", "beta": "3 * p, 1 + s,", "f": "5 * p, 4 * s,", "truncnorm": "w - 1, w + 2 * p,"},
}  # fmt: skip
DISCRETE = {"poisson": "4 * p", "bernoulli": "p", "binom": "3, p", "betabinom": "4, p, s", "nbinom": "3 * s, p", "geom": "p"}  # fmt: skip
WITH_MOMENTS = (
    "norm",
    "t",
    "laplace",
    "logistic",
    "uniform",
    "expon",
    "weibull_min",
    "rayleigh",
    "gumbel_r",
    "lognorm",
    "invgamma",
    "gamma",
    "chi2",
    "beta",
    "halfnorm",
    "truncnorm",
)
WITHOUT_CDF = ("vonmises", "betabinom")
WITHOUT_PPF = ("vonmises", "gennorm", "triang", "invgauss", "f", "skewnorm", "exponnorm")


def _methods(name, densities):
    return [*densities, *(() if name in WITHOUT_CDF else ("cdf", "sf", "logcdf", "logsf"))]


def _continuous(name, shapes):
    calls = [f"d.{method}(m, {shapes} u[0] - 1, 2 * s)" for method in _methods(name, ("pdf", "logpdf"))]
    if name not in WITHOUT_PPF:
        calls += [
            f"d.ppf(p[::-1], {shapes} s), d.isf([[0], [s], [2]], {shapes} scale=s), d.median({shapes} loc=s), d.interval(s, {shapes})"
        ]
    return f"d = stats.{name}; {', '.join(calls)}, d({shapes} scale=s).logpdf(x=v), d.freeze({shapes}).pdf(v)"


def _discrete(name, shapes):
    calls = [
        f"d.{method}(i[:, None] - [[[0]], [[0.5]], [[1]]], {shapes})"
        for method in _methods(name, ("pmf", "logpmf"))
    ]
    return f"d = stats.{name}; {', '.join(calls)}, d({shapes}, loc=1).pmf(k=i), d.freeze({shapes}).logpmf(1)"


STATS = [
    *(_continuous(*family) for family in CONTINUOUS.items()),
    *(_discrete(*family) for family in DISCRETE.items()),
    *(
        f"p = p.astype(float); d = stats.{name}({CONTINUOUS[name]} s, p); d.mean(), d.var(), d.std()"
        for name in WITH_MOMENTS
    ),
    *(
        f"d = stats.{name}({DISCRETE[name]}); d.mean(), d.var(), d.std()"
        for name in DISCRETE
        if name != "betabinom"
    ),
    *lines("""
        stats.truncnorm.logpdf(p, -v[0] ** 2 / s, (np.inf - v[0]) / s, v[0] ** 2 - 1, s), stats.t.logcdf(v, np.inf, s), stats.norm.cdf([-np.inf, np.inf], s, s), stats.gamma.pdf([0, 1], 3 * s, scale=s)
        stats.norm.logpdf(v, 0, w), stats.gamma.logpdf(p, v), stats.binom.pmf(1, 3, v), stats.uniform.pdf(holes, -s, 2), stats.t.cdf(s - 0.7, 5 * p)
        d = stats.multivariate_normal; d.logpdf(m, v, pd5), d.pdf(w, v, p), d.logpdf(v, s, 2), d(v, pd5, allow_singular=True).logpdf(t), d(mean=u, cov=s).entropy(), d(u).mean
        d = stats.multivariate_t; d.logpdf(m, v, pd5, 4 * s), d(v, df=3).pdf(w)
        d = stats.dirichlet; d.logpdf(sp.softmax(v), p), d(3 * p).pdf(sp.softmax(m, 1).T[:4])
        d = stats.multinomial; d.logpmf(k, 4, sp.softmax(v)), d(6, sp.softmax(v)).pmf(k), stats.dirichlet_multinomial.logpmf(k, p, 4), stats.dirichlet_multinomial(p, 6).pmf(k)
        stats.entropy(p), stats.entropy(m**2, p, base=2, axis=1), stats.zscore(m, 1, ddof=1), stats.gmean(p, weights=w**2), stats.skew(m, 1), stats.kurtosis(v), stats.skew(v, bias=False), stats.kurtosis(m, None, False, False), stats.boxcox(p, s)
    """),
]

LINALG = lines("""
    linalg.cholesky(pd5), linalg.cholesky(pd3, lower=True), linalg.cho_factor(pd5)[0], linalg.cho_solve(linalg.cho_factor(pd5), v), linalg.cho_solve(linalg.cho_factor(pd5, lower=True), m.T)
    f = linalg.lu_factor(a5); f, linalg.lu_solve(f, v), linalg.lu_solve(f, m.T, trans=1), linalg.lu_solve(linalg.lu_factor(z3), u, 2)
    linalg.lu(a5), linalg.lu(a3, permute_l=True), linalg.lu(a5, p_indices=True)
    linalg.qr(m), linalg.qr(m.T, mode='economic'), linalg.qr(a5, mode='r'), linalg.svdvals(m), [abs(x) for x in linalg.svd(m, full_matrices=False)]
    linalg.solve(a5, v), linalg.solve(a5, m.T, transposed=True), linalg.solve(pd5, v, assume_a='pos'), linalg.solve(a5, v, lower=True, assume_a='sym'), linalg.solve(a5, v, assume_a='tridiagonal'), linalg.solve(a3, u, assume_a='upper triangular')
    linalg.solve_triangular(pd5, v), linalg.solve_triangular(pd5, m.T, 'T', lower=True), linalg.solve_triangular(z3, u, 2, unit_diagonal=True)
    linalg.solve_banded((1, 1), m, v), linalg.solve_banded((2, 0), m, n.T), linalg.solve_banded((1, 3), a5, z), linalg.solve_toeplitz((v, w), p)
    linalg.solveh_banded([v, w, 9 + p], m.T), linalg.solveh_banded([9 + p, v], w, lower=True)
    linalg.inv(a5), linalg.det(a5), linalg.pinv(m, return_rank=True), linalg.pinv(m, atol=1e-9), linalg.pinvh(a5), linalg.lstsq(m.T, v), linalg.lstsq(m.T, n.T), linalg.norm(m), linalg.norm(m, 1, axis=0)
    W, V = linalg.eigh(a5); W, V**2, linalg.eigvalsh(a5, lower=False, subset_by_index=[1, 2]), linalg.eigh(a5, eigvals_only=True, subset_by_value=(0, 9))
    W, V = linalg.eigh(a5, pd5); W, V**2, linalg.eigh(a5, pd5, type=2)[1] ** 2, linalg.eigh(a5, pd5, type=3)[1] ** 2, linalg.eigh_tridiagonal(v, w[1:], select='i', select_range=(0, 1))[1] ** 2
    (linalg.eigvals(a5) ** 3).sum(), (abs(linalg.eig(a3)[1]) ** 4).sum()
    linalg.expm(a3), linalg.expm(a4), linalg.expm(z3), linalg.expm(s * np.eye(2)), linalg.sqrtm(pd5), linalg.sqrtm(z3), linalg.logm(pd5), linalg.sqrtm(s * np.eye(3))
    [f(a3) for f in (linalg.cosm, linalg.sinm, linalg.tanm, linalg.coshm, linalg.sinhm, linalg.tanhm)], linalg.polar(m), linalg.polar(z3, 'left'), linalg.orthogonal_procrustes(m.T, n.T), linalg.eigvalsh_tridiagonal(v, w[1:])
    linalg.solve_sylvester(a3, a5, m), linalg.solve_continuous_lyapunov(a3, b3), linalg.solve_discrete_lyapunov(a3 / 4, b3), linalg.solve_discrete_lyapunov(a5 / 5, b5, 'bilinear')
    linalg.solve_continuous_are(a3, b3[:, :2], np.diag(p[:3]), np.diag(p[3:])), linalg.solve_discrete_are(a3, b3[:, :2], m @ m.T, np.diag(p[3:]))
    linalg.toeplitz(v), linalg.toeplitz(z, u), linalg.hankel(u), linalg.hankel(u, v), linalg.circulant(v), linalg.block_diag(m, s, u), linalg.khatri_rao(m, a5)
""")

FORTRAN = [
    f"x, A, B, H = {operands}; blas = lambda name: linalg.get_blas_funcs(name, dtype='{dtype}'); lapack = lambda name: linalg.get_lapack_funcs(name, dtype='{dtype}'); {case}"
    for dtype, operands in [("d", "v, a5, m, pd5"), ("D", "z, z5, zm, z5 @ z5.T.conj() + pd5")]
    for case in lines("""
        y = x[::-1].copy(); blas('dotu')(x, y), blas('nrm2')(x), blas('axpy')(x, y, a=s), blas('scal')(s, y) is y, y, blas('geru' if np.iscomplexobj(x) else 'ger')(s, x, y, a=A)
        C = np.asfortranarray(B * 2); blas('gemm')(s, B, A, 2, C, trans_b=2, overwrite_c=True), C, blas('gemm')(1, B, B, trans_a=1), blas('gemv')(s, B, x[:3], 2, x, trans=2)
        blas('symm')(s, A, B, side=1), blas('syrk')(s, B, trans=1, lower=1), blas('trsm')(s, H, B, side=1, trans_a=2), blas('trsm')(s, A, B.T, lower=1, diag=1)
        L = lapack('potrf')(H, lower=1)[0]; L, lapack('potrf')(H, clean=0), lapack('potrs')(L, B.T, lower=1), lapack('trtrs')(H, x, trans=1)
    """)
]
SINGLE_FORTRAN = [
    case.replace("dtype='d'", "dtype='f'").replace("dtype='D'", "dtype='F'") for case in FORTRAN
]
_A = "A = sparse.@@((v, (ROWS, COLUMNS)), shape=(3, 5)); "
SPARSE = [
    *each(_A + "A.data.copy(), A.nnz, A @ w, u @ A, A.dot(a5), A.T @ u, A.toarray(), np.asarray(A.sum(0)), A.sum(), np.asarray(A.mean(axis=1)), A.diagonal(1), np.asarray(A.todense())", "csr_matrix csc_array coo_matrix coo_array csr_array csc_matrix"),
    *each(_A + "[X.toarray() for X in (A + s * A, A.T @ A, A.multiply(A), A.multiply(w), A.power(3), abs(A), -A / s, A[1:, ::2], A[[2, 0], :], sparse.tril(A), sparse.triu(A, 1))], np.asarray(m - A), A[2, 0]", "csr_matrix csc_array"),
    *each("K = sparse.@@((4, 4)); K[0, 0] = s; K[np.ix_([0, 2, 3], [0, 2, 3])] += a3; K[1, 1] += 2; K[0, 0] += s; K[3, :] = 0; K[3, 3] = 1; K.toarray(), spla.spsolve(K.tocsr(), v[:4])", "lil_matrix lil_array dok_matrix dok_array"),
    *each("sparse.@@((m, [-1, 0, 2]), shape=(4, 5)) @ w", "dia_matrix dia_array"),
    *lines("""
        A = sparse.csr_matrix((v, COLUMNS, [0, 2, 2, 5])); A * w, (A * A.T).toarray(), sparse.csr_array(m).toarray(), sparse.issparse(A), isinstance(A, sparse.csr_matrix), A.indices, A.indptr, A.T.tocsr().indptr
        A = sparse.diags([v[1:], 4 + w, s], [-1, 0, 2]).tocsc(); spla.spsolve(A, p), spla.spsolve(A, m.T), spla.splu(A).solve(p, 'T'), spla.factorized(A)(w), (A**2).toarray()
        [X.toarray() for X in (sparse.diags_array(v), s * sparse.eye(3, 4, 1), sparse.eye_array(2) * s, sparse.identity(2), sparse.spdiags(m, [0, 1, -2], 5, 4), sparse.kron(sparse.diags(u), a2), sparse.kronsum(sparse.diags(u), a2))]
        D = sparse.diags(u); [X.toarray() for X in (sparse.bmat([[D, None], [D, sparse.csr_matrix(m)]]), sparse.block_array([[D], [D]]), sparse.hstack([D, D]), sparse.vstack([D, D]), sparse.block_diag([D, a2]))]
        A = sparse.diags(v).tolil(); A.setdiag(u, 1); B = A.tocsr(); B.data *= w[0]; B *= s; B.toarray(), B.trace()
    """),
]  # fmt: skip

DISTANCES = [
    *each("distance.cdist(m**2, a5**2, '@@'), distance.pdist(m**2, '@@'), distance.@@(p, w**2)", "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation braycurtis canberra hamming jensenshannon"),
    *lines("""
        distance.cdist(m, m), distance.cdist(m, n, w=p), distance.pdist(a5, 'minkowski', p=3 * s), distance.squareform(distance.pdist(a5)), distance.squareform(distance.cdist(m, m)), spatial.distance_matrix(m, n)
        distance.cdist(m, n, 'seuclidean'), distance.pdist(m.T, 'mahalanobis'), distance.cdist(m, n, 'mahalanobis', VI=pd5), distance.mahalanobis(v, w, pd5), distance.seuclidean(v, w, p), distance.correlation(v, w, p)
    """),
]  # fmt: skip

SIGNAL = [
    *each("[signal.@@(x, y, mode) for mode in ('full', 'same', 'valid') for x, y in ((long, v[:4]), (u, v), (a5, zm[:2, :3]))]", "convolve correlate fftconvolve oaconvolve"),
    *each("[signal.@@(a5, m[:2, :3], mode, edge, s) for mode in ('full', 'same', 'valid') for edge in ('fill', 'wrap', 'symm')]", "convolve2d correlate2d"),
    *lines("""
        signal.convolve(np.tile(long, 3), np.tile(long2, 2), 'same', 'direct'), signal.convolve(long, v, method='fft'), signal.fftconvolve(m, n[:1, :3], 'same', axes=1), signal.convolve(i, j)
        signal.lfilter(u, [2, s, p[0]], long), signal.lfilter([1], [1, -s], m, axis=0), signal.lfilter(v, 2, wide), signal.lfilter(u, [1, s], m, zi=n[:, :2]), signal.lfilter_zi(u, [1, s])
        signal.filtfilt(u, [2, s], long), signal.filtfilt(u, [2, s], wide.T, 0, 'even', 4), signal.filtfilt([1, 1], [2, s], v, padtype=None)
        S = signal.butter(4, 0.3, output='sos'); signal.sosfilt(S, long), signal.sosfilt(S, v, zi=a2), signal.sosfiltfilt(S, wide)
        signal.savgol_filter(long, 7, 2), signal.savgol_filter(wide.T, 6, 3, 1, s, 0, 'mirror'), signal.detrend(m), signal.detrend(m, 0, 'constant'), signal.hilbert(v), signal.hilbert(m, 4, 0)
    """),
]  # fmt: skip

NDIMAGE = [
    *each("o = dict(mode='@@', cval=s); ndimage.correlate1d(m, v[:4], 0, origin=1, **o), ndimage.convolve1d(m, w[:4], **o), ndimage.convolve(a5, m[:2, :3], origin=(0, 1), **o), ndimage.correlate(t, a2, axes=(0, 2), **o)", "reflect constant nearest mirror wrap"),
    *each("[ndimage.map_coordinates(WALK * s + long[:17], 8 + 12 * t, order=order, mode='@@', cval=s) for order in (0, 1, 2, 3)]", "constant grid-constant nearest reflect mirror wrap grid-wrap"),
    *lines("""
        ndimage.gaussian_filter(m, (s, 0.4), order=(0, 1)), ndimage.gaussian_filter1d(long, 16 * s, order=2), ndimage.gaussian_laplace(m, 0.5), ndimage.gaussian_gradient_magnitude(m, s, mode='nearest')
        ndimage.uniform_filter(m, (2, 3)), ndimage.uniform_filter1d(v, 4, output=np.float64), ndimage.sobel(m), ndimage.prewitt(m, 0), ndimage.laplace(t, mode='wrap'), ndimage.center_of_mass(m**2)
        ndimage.shift(a5, u[:2]), ndimage.shift(long, s, order=5), ndimage.zoom(m, 1.5), ndimage.zoom(m, (2, 0.6), order=1, mode='nearest', grid_mode=True), ndimage.spline_filter(m), ndimage.spline_filter1d(long, 2)
        ndimage.rotate(m, 40 * s), ndimage.rotate(t, 200 * s, (1, 2), False, order=1), ndimage.rotate(m, 90, order=1), ndimage.affine_transform(a5, a2, u[:2], (3, 4), mode='mirror')
    """),
]  # fmt: skip

INTERPOLATE = [
    *each("ip.interp1d(grid[::-1], m, '@@', fill_value='extrapolate')(n), ip.interp1d(grid, m.T, '@@', 0, bounds_error=False, fill_value=(s, 2))(w)", "linear nearest nearest-up previous next slinear quadratic cubic"),
    *each("f = ip.CubicSpline(grid, np.c_[m[:, :4], m[:, :1]], 1, @@); f(n), f(w, 1), f.derivative(2)(s), f.antiderivative()(w), f.integrate(-s, 3), f(w, extrapolate=False)", "'not-a-knot' 'natural' 'periodic' ((1,u),(2,u))"),
    *each("g = (grid, np.arange(4.0, 0, -1)); ip.RegularGridInterpolator(g, a5[:, :4], '@@', False, s)((m, 2 + v)), ip.interpn(g[:1], m.T, w, '@@', False, None)", "linear nearest"),
    *lines("""
        ip.CubicSpline(grid[:2], v[:2])(w), ip.CubicSpline(grid[:3], u)(w), ip.CubicHermiteSpline(grid, v, w)(m), ip.PchipInterpolator(grid, m, axis=1)(w)
        ip.make_interp_spline(grid, v)(m), ip.make_interp_spline(grid, m.T, k=1)(w), ip.make_interp_spline(grid, v, bc_type=([(1, s)], 'natural')).derivative()(w)
        f = ip.BSpline(np.r_[-3, -3, -3, -3, s, 3, 3, 3, 3], v, 3); f(m), f(w, 2), f.derivative()(w), f.antiderivative()(w), f.integrate(-s, 4, False)
        ip.splev(w, ip.splrep(grid, v)), ip.splrep(grid, v, k=2)[:2], [ip.splev(3 * w, ip.splrep(grid, v), nu, ext) for nu in (0, 1) for ext in (1, 3)]
        f = ip.InterpolatedUnivariateSpline(grid, v, ext='const'); f(3 * w), f.derivative()(w), f.integral(-s, 9), ip.UnivariateSpline(grid, v, k=4, s=0)(w)
        X, Y = np.arange(17.0), np.sin(np.arange(17.0)); ip.UnivariateSpline(X, Y)(p), ip.PPoly.from_bernstein_basis(ip.BPoly(np.c_[Y], [0, 1]))(p), ip.make_smoothing_spline(X, Y, lam=1.0)(p)
    """),
]  # fmt: skip

TRANSFORMS = [
    *each("fft.@@(m, 6, 0, 'ortho', workers=2)", "fft ifft rfft irfft hfft ihfft"),
    *each("fft.@@(t, (2, 4))", "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    *each("[fft.@@(m, kind, norm=norm) for kind in (1, 2, 3, 4) for norm in (None, 'ortho', 'forward')], fft.@@(m, n=4, axis=0), fft.@@n(t, s=(2, 6))", "dct idct dst idst"),
    *lines("""
        fft.fftshift(m), fft.ifftshift(m, 1), fft.fftfreq(5, s), fft.rfftfreq(4, s)
        integrate.trapezoid(m, grid), integrate.cumulative_trapezoid(m, dx=s, axis=0), integrate.cumulative_trapezoid(m, grid, initial=0)
        integrate.simpson(m, x=grid), integrate.simpson(m[:, :4], grid[:4]), integrate.simpson(long, dx=s), integrate.simpson(t, axis=0)
    """),
]  # fmt: skip

BORROWED = {
    **dict.fromkeys(["arcsine", "halflogistic", "hypsecant", "levy", "maxwell", "moyal", "semicircular", "wald"], ""),
    **dict.fromkeys(["foldcauchy", "foldnorm", "nakagami", "skewcauchy", "rice", "wrapcauchy"], "p,"),
    **dict.fromkeys(["johnsonsb", "johnsonsu", "loguniform"], "p, 1 + s,"),
    **dict.fromkeys(["chi", "fatiguelife", "genlogistic", "laplace_asymmetric", "loglaplace", "truncexpon", "weibull_max"], "3 * p,"),
    **dict.fromkeys(["burr12", "exponweib"], "p, 1 + s,"),
    "norminvgauss": "1 + p, s,",
    **{"nct": "5 * p, w,", "ncx2": "3 * p, 2 * s,", "ncf": "3 * p, 4 + s, 2 * s,"},
}  # fmt: skip
WITHOUT_CDF += ("rice", "wrapcauchy", "norminvgauss", "betanbinom", "logser", "yulesimon")
WITHOUT_PPF += tuple(BORROWED)
OTHER_FAMILIES = [
    *(_continuous(*family) for family in BORROWED.items()),
    *(_discrete(*family) for family in {"planck": "p", "yulesimon": "3 * p", "logser": "p", "betanbinom": "3, 2 + p, s"}.items()),
]  # fmt: skip

SYSTEMS = lines("""
    ip.Akima1DInterpolator(grid, v)(p), ip.Akima1DInterpolator(grid + p / 9, m, 1, method='makima', extrapolate=True)(w, 1), ip.Akima1DInterpolator([0, 1], u[:2])(p), ip.Akima1DInterpolator([0, 1, 3], u)(p)
    m, u, v = (x.astype(float) for x in (m, u, v)); c = m.T @ m; stats.multivariate_normal.logpdf(u @ m + v, v, c, allow_singular=True), stats.multivariate_normal(cov=c, allow_singular=True).pdf(np.r_[a3 @ m, [w]])
    ip.pchip_interpolate(grid, v, w, 1), ip.splint(0, s, ip.splrep(grid, v))
    signal.welch(long, 2, nperseg=16), signal.welch(wide.T, window=p, noverlap=1, nfft=7, detrend='linear', scaling='spectrum', axis=0), signal.periodogram(long, s)
    [solve(sparse.csr_array(pd5), v, rtol=1e-14) for solve in (spla.cg, spla.bicgstab)], spla.gmres(pd5, v, w, rtol=1e-13)
    [solve(spla.aslinearoperator(pd5 + pd5.T), v, rtol=1e-14)[0] for solve in (spla.bicg, spla.cgs, spla.gcrotmk, spla.lgmres, spla.minres, spla.qmr, spla.tfqmr)]
    spla.gmres(pd5, v, rtol=1e-13, M=spla.LinearOperator((5, 5), spla.spilu(sparse.csc_array(pd5)).solve))[0]
    A = sparse.csr_matrix(a3); (A.todense() * A.sum(1)).A, (A.todense() * A).A, (A * A.todense()).A
    signal.freqz(v, [2, s], 16), signal.freqz(long, worN=64, fs=3), signal.freqz(long, u, 9, True), signal.freqz(u, 1, p), signal.freqz(long, worN=40, include_nyquist=True)
    signal.freqs(u, v, p), signal.sosfreqz([[*u, 1, s, 0.2]] * 2, 8), signal.freqz_sos([*u, 1, s, 0.2], p, fs=4)
    G = signal.TransferFunction([0, s, 1], p[:4]); G.num, G.den, signal.step(G, T=TIMES), G.impulse(T=TIMES), G.bode(p), signal.tf2ss(u, p[:3])
    S = (-pd3[0], u[:, None], m[:1, :3], s); signal.lsim(signal.StateSpace(*S), long[:20], TIMES + 1, u), signal.freqresp(signal.lti(*S), p), signal.cont2discrete(S, s)
    signal.lsim((u, p[:3]), long[:20], TIMES, interp=False), signal.impulse((s, p[:3]), T=TIMES), signal.bode((u, p), 3 * p)
    G = signal.lti(u, p[:4]); np.sort(G.poles), np.sort(G.zeros), G.to_ss().A, G.to_zpk().gain, G.to_ss().inputs, signal.normalize(u, p), signal.tf2zpk(u, v[:3])
    Z = signal.ZerosPolesGain([-s], [-1 + s * 1j, -1 - s * 1j], u[0]); Z.to_tf().den, Z.step(T=TIMES), Z.freqresp(p), signal.zpk2tf([], u, s), signal.zpk2ss([s], u, 2), signal.freqs_zpk([], u, s, p), signal.freqz_zpk(z, u, s, 4)
    signal.ss2tf(a3, m, b3[:2], n[:2], 1), signal.ss2zpk(a2, u[:2, None], [[1, s]], 2), np.sort(signal.lti(a3, m, b3[:1], n[:1]).poles), signal.ss2tf(np.eye(3, k=1) * s + (a3 - A3), m, b3, n)
    [signal.cont2discrete((a3, m, b3, 0 * np.ones((3, 5))), s, how, p[0]) for how in ('foh', 'impulse', 'gbt', 'tustin', 'euler', 'backward_diff')]
    signal.cont2discrete(([s], [1, 0, 0]), p[0]), signal.cont2discrete(([s], -p[:2], 2), s, 'bilinear'), signal.bilinear(u, p, s), signal.lti(u, p).to_discrete(s).den
    G = signal.dlti(u, [2, s, p[0]], dt=0.1); G.step(n=7), signal.dimpulse(G, u[:2], n=4), signal.dlsim(G, v), G.output(v, np.arange(5) / 7), G.freqresp(n=4), G.bode(p), signal.dfreqresp(([s], u, 2, 1), p), signal.dbode((u, p, s), n=3)
    signal.dlsim((a3, m, b3, n, s), a5, x0=u), signal.dstep(signal.StateSpace(a3, m, b3, n, dt=2), n=3)
    S = signal.StateSpace(a2, u[:2, None], [[1, s]], s); J = (2 * S * PLANT - PLANT / s + 1) * u[0]; J.A, J.B, J.C, J.D, signal.lsim(PLANT, long[:20], TIMES), PLANT.poles
    spla.expm_multiply(sparse.diags(3 * v) + 1j * sparse.csr_array(a5), w), spla.expm_multiply(a5, m.T)
    signal.lfilter(np.tile(long2, 2), 1, np.tile(long, 12)), np.convolve(np.tile(long, 9), long2), np.correlate(long2 * 1j, np.tile(long, 9), 'same')
""")

GEOMETRY = [
    *each("r = R.from_euler('@@', m.T); r.as_quat(), r.as_euler('@@'), R.from_rotvec(u).as_euler('@@', True)", "xyz ZYX zxz XZX yxz XYX"),
    *lines("""
        r = R.from_rotvec(3 * m.T); r.as_matrix(), r.as_rotvec(), r.apply(u), r.apply(n.T, inverse=True), r.magnitude(), r[1].as_quat(True, scalar_first=True), len(r)
        r = R.from_quat(v[:4], scalar_first=True); (r * TURN.inv() * R.identity()).as_quat(), r.apply(m.T), R.from_euler('z', s, degrees=True).as_matrix()
        R.from_rotvec(u - u.round(1) * 0.999).as_rotvec(), R.from_rotvec(u * 1e-4).as_rotvec(True), R.from_matrix(R.from_rotvec(3 * m.T).as_matrix()).as_quat()
        r = R.concatenate([R.from_mrp(m.T), TURN]); (r**0.75).as_quat(), (r**-1).as_quat(), r.as_mrp(), r[:5].mean(p).as_matrix(), R.from_matrix(pd5[:3, :3] + a3).as_quat()
        Slerp(grid, R.from_rotvec(m.T))(grid[0] + p).as_quat(), SWEEP(s).as_rotvec()
        tree = spatial.KDTree(wide.T % 1, boxsize=[1 + s, 0]); tree.query(m[:2].T, 2), sorted(tree.query_pairs(0.4)), tree.boxsize, TORUS.query(m.T)
        spatial.KDTree(big[0].T[:, :3]).query(m.T, 3), spatial.cKDTree(m.T).query(n.T, p=1, distance_upper_bound=2), TREE.query(m.T), spatial.cKDTree.query(TREE, n.T, 2)
        tree = spatial.KDTree(wide.T); wide.T[tree.query_pairs(s, output_type='ndarray')], sorted(tree.query_pairs(0.3)), tree.query_ball_point(u[:2], s)
    """),
]  # fmt: skip

CHOICES = [
    *each("signal.windows.@@(7, s), signal.windows.@@(8, 2 * s, sym=False), signal.get_window(('@@', s), 9)", "gaussian kaiser tukey general_hamming"),
    *each("signal.@@(3, 0.4 * s), signal.@@(3, 40 * s, 'high', fs=100, output='sos')", "butter bessel"),
    *lines("""
        signal.cheby1(3, 1, [0.2 * s, s], 'bandpass'), signal.cheby2(3, 40, [0.2, s], 'stop', output='sos'), signal.ellip(4, 1, 40, s, 'highpass', analog=True)
        W = signal.windows; W.general_gaussian(7, s, 3 * s), W.exponential(6, tau=s), W.exponential(6, s, 2, False), W.general_cosine(6, u), W.taylor(9, 4, 40 * s), W.taylor(8, 3, 30 * s, False, False), signal.welch(long, window=('tukey', s), nperseg=16)
        signal.firwin(8, s), signal.firwin(9, s, pass_zero=False, window=('kaiser', 4 * s)), signal.firwin(9, np.sort(p)[:3], pass_zero='bandpass', fs=3 * s), signal.firwin(7, [0.2, s], scale=False)
        signal.iirfilter(3, [0.2 * s, s], output='sos'), signal.cheby2(3, 30, s, 'high'), signal.butter(2, [s, 3], 'bandstop', True)
        signal.find_peaks(long, height=(0, 2), threshold=0.1, distance=3), signal.find_peaks(long, prominence=s, width=1, wlen=9)
        signal.peak_widths(long, signal.find_peaks(long)[0], s), signal.peak_prominences(long, signal.find_peaks(long)[0])
        ndimage.maximum_filter(a5, 2), ndimage.minimum_filter(m, (1, 3), mode='constant', cval=s), ndimage.median_filter(a5, footprint=[[1, 0, 1], [1, 1, 0]], mode='wrap')
        signal.medfilt(long, 5), ndimage.rank_filter(m, -2, 2), ndimage.maximum_filter1d(m, 2), ndimage.minimum_filter1d(m, 3, 0), signal.spectrogram(long, nperseg=16)[2]
        F = ip.LinearNDInterpolator(wide.T, long[:40]); F(m[:2].T), F(s, 0), F((m, n)), F([s, 0]), MESH(m / 3, s), stats.lognorm(s).stats('mvs'), stats.gamma(s).entropy()
        h, g = spatial.ConvexHull(wide.T), spatial.ConvexHull(big[0, :3].T); h.volume, h.area, h.vertices, g.volume, g.area, g.simplices
        ip.griddata(wide.T, long[:40], 2 * m[:2].T, fill_value=s), ip.griddata(tuple(wide), long[:40], (m, n), 'nearest')
        ip.RBFInterpolator(m.T, n.T)(a3), ip.RBFInterpolator(wide.T[:9], long[:9], kernel='multiquadric', epsilon=s, smoothing=p[0])(a2), RADIAL(a2)
        d = stats.multivariate_normal; d.cdf(m[:2].T, u[:2], m[:2] @ m[:2].T), d([0, s], [[1, -s], [-s, 2]]).cdf([[np.inf, 0], [0, s]]), d.logcdf(u, s, 2), d.cdf(u[:2], cov=[[1, 0.3 + s * 0.999], [0.3 + s * 0.999, 1]], lower_limit=v[:2])
        linalg.eigvals(a5, b5), linalg.eig(a5 + a5.T, pd5), abs(linalg.eig(a3, b3)[1]), linalg.fractional_matrix_power(pd5, s), linalg.fractional_matrix_power(a3, -2), linalg.fractional_matrix_power(z3, 0.3), linalg.expm_frechet(a3, b3)
        r, gap = R.align_vectors(m.T, n.T, p); r.as_quat(), gap
        F = ip.RectBivariateSpline(grid, np.arange(5), a5, ky=2); F(np.sort(u), 3 * np.sort(p)), F.ev(m, s, dx=1), F.integral(0, s, -1, 2), SHEET.ev(4 * m, 9 * p), ip.RectBivariateSpline(TIMES[:16], TIMES[:17], WALK).ev(s, p, dy=2)
        [f(m, k[0], [2, 0, 2]) for f in (ndimage.sum, ndimage.mean, ndimage.standard_deviation, ndimage.minimum)], ndimage.sum_labels(m, mask), ndimage.variance(m, i, 0), ndimage.maximum(m, i, [9, 0]), ndimage.center_of_mass(m, i, [0, 3])
        N = linalg.null_space(m); N @ N.T, linalg.null_space(np.outer(u, u[:2])) ** 2, linalg.orth(m.T) ** 2, signal.iirnotch(s, 3 * s, 8), signal.iirpeak(s, 4), [f(2, x, 2) for f in (sp.jvp, sp.yvp, sp.ivp, sp.kvp, sp.h1vp, sp.h2vp) for x in (3 * p, z)]
        [f(m**2) for f in (stats.hmean, stats.sem, stats.variation, stats.iqr, stats.circmean, stats.circvar)], stats.circstd(v, 4, -1), stats.moment(m, 3, 1), stats.median_abs_deviation(v, scale='normal'), stats.trim_mean(m, 0.2, None), stats.wasserstein_distance(u, v, None, p)
        K = stats.gaussian_kde(v, 'silverman'); K(u), K.integrate_box_1d(-np.inf, s), stats.gaussian_kde(m[:2], s, p).logpdf(a2), stats.gaussian_kde(m).pdf(u), CLOUD(v)
        sp.sph_harm_y(3, np.arange(-3, 4)[:, None], 2 * v, w), sp.sph_harm_y(0, 0, v, s), sp.lpmv([[0], [1], [-1], [2]], 4, p), ndimage.fourier_shift(zm, u[:2]), ndimage.fourier_gaussian(m, s, 8), signal.place_poles(a3, u[:, None], [-s, -1 + s * 1j, -1 - s * 1j]).gain_matrix
        stats.ttest_1samp(v, 0).confidence_interval(), stats.zscore(holes[0], nan_policy='omit'), signal.filtfilt([1], [1, s / 2], long[:9], method='gust')
        sp.fdtr(3, 4 * s, p), sp.fdtrc(s, 5, p), sp.gdtr(s, 2, p), sp.gdtrc(2, s, p), sp.chdtri(3 * s, p), sp.sindg(200 * v), sp.cosdg(200 * v)
        line = stats.linregress(v, w); tuple(line), line.intercept_stderr, tuple(stats.pearsonr(long, long2))
        [tuple(r) for r in (stats.chisquare(m**2), stats.chisquare(p, 1 + n**2, 1, -1, sum_check=False), stats.f_oneway(v, w, u), stats.jarque_bera(long), stats.jarque_bera(m, axis=1))]
        [tuple(stats.power_divergence(p, np.roll(p, 1), lambda_=power)) for power in (None, 0, -1, 0.3, 'freeman-tukey')]
        [tuple(r) for r in (stats.ttest_1samp(m, s, 1), stats.ttest_rel(m, n, alternative='less'), stats.ttest_ind(v, u), stats.ttest_ind(m, wide[:1], axis=1, equal_var=False, alternative='greater'))]
        stats.energy_distance(v, u, p), stats.yeojohnson(v, s), stats.yeojohnson(v, s - 0.7), stats.sem(m, 1, keepdims=True), stats.iqr(t, keepdims=True), stats.entropy(m**2, keepdims=True)
        distance.jensenshannon(p, w**2, 2), distance.jensenshannon(m**2, n**2, 3 * s), distance.jensenshannon(m**2, n**2, axis=1, keepdims=True)
        csgraph.laplacian(sparse.csr_array(a5**2), True).toarray(), csgraph.laplacian(a3, return_diag=True, use_out_degree=True)
        spla.eigsh(sparse.csr_array(a5 + a5.T), 2, return_eigenvectors=False), abs(spla.eigsh(a5 + a5.T, 2, pd5 + pd5.T, 0.1)[1]), spla.eigsh(a5 + a5.T, 3, which='SA')[0]
        linalg.eigh(a5, subset_by_index=(1, 3)), linalg.eigh(a5, pd5), linalg.eigh(a5, driver='ev'), linalg.eigh_tridiagonal(v, w[1:], select='i', select_range=(0, 2))
        linalg.schur(a5), linalg.schur(a3 + a3.T), linalg.schur(a5, sort='lhp'), [abs(x)[0] for x in linalg.schur(a3, 'complex')]
        linalg.leslie(v, w[1:]), linalg.companion(v), m[optimize.linear_sum_assignment(m)], optimize.linear_sum_assignment(a5, True)
    """),
]  # fmt: skip

CASES = [
    *FORTRAN,
    *each("fftpack.@@(z, 4), fftpack.@@2(m), fftpack.@@n(t, axes=[0, 2])", "fft ifft"),
    *each("fftpack.@@(v), fftpack.@@(m, 3, axis=0, norm='ortho'), fftpack.@@(v, 1)", "dct idct dst idst"),
    *CHOICES,
    *OTHER_FAMILIES,
    *SYSTEMS,
    *GEOMETRY,
    *SPECIAL,
    *STATS,
    *LINALG,
    *SPARSE,
    *DISTANCES,
    *SIGNAL,
    *NDIMAGE,
    *INTERPOLATE,
    *TRANSFORMS,
]
