"""Awkward points, SciPy's objects from outside the trace, and what is refused."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, linalg, ndimage, signal, sparse, spatial, special, stats
from scipy.sparse.linalg import spsolve
from scipy.spatial import distance

import jitgrad
from jitgrad.tracer import TraceError

pytestmark = pytest.mark.filterwarnings("error")

PLANE = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])

AWKWARD = {
    "impossible event": (lambda x: special.logsumexp(x + np.array([-np.inf, 0.0])), [1.0, 2.0], [0, 1]),
    "weight of zero": (lambda b: special.logsumexp([0.0, np.log(3)], b=b), [0.0, 1.0], [1 / 3, 1]),
    "zero count": (
        lambda x: stats.poisson.logpmf(0, x[0]) + stats.binom.logpmf(0, 3, x[1]),
        [0.0, 0.0],
        [-1, -3],
    ),
    "central at first": (
        lambda x: stats.ncx2.logpdf(6.0, 2, x[0]) + stats.ncx2.sf(2.0, 2, x[1]),
        [0.0, 0.0],
        [1, 0.5 / np.e],
    ),
    "far tail": (lambda x: stats.norm.logcdf(x).sum(), [-1e6, 50.0], [1e6, 0]),
    "outside the support": (
        lambda x: stats.gamma.pdf(x[0], x[1]) + stats.lognorm.cdf(x[0], x[1]),
        [-1.0, 2.5],
        [0, 0],
    ),
    "invalid scale": (lambda x: stats.norm.logpdf(1.0, x[0], x[1]), [0.0, -1.0], [np.nan, np.nan]),
    "coincident points": (lambda x: distance.pdist(x[:, None]).sum(), [1.0, 1.0, 3.0], [-1, -1, 2]),
    "removable points": (
        lambda x: special.exprel(x[0]) + special.j1(x[1]) + special.i1e(x[2]),
        [0.0] * 3,
        [0.5] * 3,
    ),
    "poles of gamma": (lambda x: special.rgamma(x).sum(), [0.0, -2.0], [1, 2]),
    "repeated eigenvalues": (
        lambda x: linalg.sqrtm(np.diag(x)).sum() + linalg.expm(np.diag(x - 4)).sum(),
        [4.0, 4.0],
        [1.25] * 2,
    ),
    "masked future": (
        lambda x: signal.lfilter([1], [1, -0.5], np.sqrt(x))[1],
        [1.0, 1.0, 0.0],
        [0.25, 0.5, 0],
    ),
    "masked pixel": (
        lambda x: ndimage.uniform_filter1d(np.sqrt(x), 3)[0],
        [1.0, 1.0, 0.0],
        [1 / 3, 1 / 6, 0],
    ),
    "masked special": (
        lambda x: np.where(x > 0, special.gammainc(1.0, np.sqrt(x)), 0).sum(),
        [-1.0, 1.0],
        [0, 0.5 / np.e],
    ),
    "collinear data": (
        lambda x: interpolate.Akima1DInterpolator(np.arange(6.0), x[0] * np.arange(6.0) + x[1])(2.3),
        [0.0, 1.0],
        [2.3, 1],
    ),
    "singular normal": (
        lambda x: stats.multivariate_normal.logpdf([x[0], x[0], 0], cov=x[1] * PLANE, allow_singular=True),
        [3.0, 2.0],
        [-1.5, 9 / 8 - 1 / 2],
    ),
    "across the box": (
        lambda x: spatial.KDTree([[x[0]], [4.0]], boxsize=x[1]).query([9.0])[0],
        [0.5, 10.0],
        [1, 1],
    ),
    "series at zero": (
        lambda x: special.hyp2f1(*x) + special.hyp1f1(*x[1:]),
        [1.0, 2.0, 4.0, 0.0],
        [0, 0, 0, 1],
    ),
    "series that ends": (lambda x: special.hyp2f1(-1, *x), [2.0, 4.0, 3.0], [-3 / 4, 3 / 8, -1 / 2]),
    "Gauss's sum": (lambda x: special.hyp2f1(1, x[0], 3, 1.0), [0.5], [2 / 1.5**2]),
    "order at zero": (lambda x: special.jv(x[0], 0.0) + special.iv(x[0], 0.0), [1.5], [0]),
    "circular and hyperbolic ends": (
        lambda x: special.ellipj(0.7, x[0])[3] + special.ellipj(0.7, x[1])[3] + special.ellipk(x[2]),
        [0.0, 1.0, 0.0],
        [(np.sin(1.4) / 2 - 0.7) / 4, (0.7 / np.cosh(0.7) - np.sinh(0.7)) / 4, np.pi / 8],
    ),
    "zeta and spence": (
        lambda x: special.zeta(x[0]) + special.spence(x[1]),
        [0.0, 1.0],
        [-np.log(2 * np.pi) / 2, -1],
    ),
    "stored zero": (lambda x: sparse.csr_array(np.diag(x)).sum(), [0.0, 1.0], [1, 1]),
    "ends of a quantile": (lambda q: stats.uniform.ppf(q, 1, 3).sum(), [0.0, 1.0], [3, 3]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_gradient_at_an_awkward_point(name, interpreted):
    function, x, wanted = AWKWARD[name]
    assert_allclose(jitgrad.grad(function)(np.array(x)), wanted, rtol=1e-11)


def test_logsumexp_of_nothing_and_of_infinity(interpreted):
    rows = np.array([[-np.inf, -np.inf], [np.inf, 1.0], [np.nan, 0.0]])
    assert_allclose(jitgrad.jit(lambda x: special.logsumexp(x, axis=1))(rows), [-np.inf, np.inf, np.nan])


@pytest.mark.parametrize("shapes", [(3, 900), (0.5, 0.01), (400, 30), (4, 3, 700), (60, 200, 5)])
def test_noncentral_tails(shapes, interpreted):
    d = stats.ncx2 if len(shapes) == 2 else stats.ncf
    x = np.array([d.ppf(1e-20, *shapes), d.median(*shapes), d.isf(1e-12, *shapes)])

    def each(x):
        return d.pdf(x, *shapes), d.cdf(x, *shapes), d.sf(x, *shapes)

    assert_allclose(jitgrad.jit(each)(x), each(x), rtol=1e-9)


def test_slopes_of_the_noncentral_student(interpreted):
    x = np.array([[2, -1.5, 30, 9, 1.7, 40], [28, 1, 3, 2000, 0.6, 1.5], [3, 2, 25, 4, -1, 5.0]])
    found = jitgrad.grad(lambda x: stats.nct.logsf(*x).sum())(x)
    steps = 1e-5 * np.eye(3)[..., None] * x
    wanted = [(stats.nct.logsf(*(x + h)) - stats.nct.logsf(*(x - h))) / (2 * h.sum(0)) for h in steps]
    assert_allclose(found, wanted, rtol=1e-5)
    assert_allclose(jitgrad.jit(stats.nct.pdf)(*x), stats.nct.pdf(*x), rtol=1e-9)


def test_schur_has_no_slope_where_its_basis_is_picked_at_will(interpreted):
    a = np.array([[1.0, 2, 0], [-3, 1, 1], [1, 0, 2]])
    assert np.isnan(jitgrad.grad(lambda a: linalg.schur(a)[1][0, 1])(np.eye(2))).any()
    assert np.isnan(jitgrad.grad(lambda a: linalg.schur(a, "complex")[1][0, 1].real)(a)).any()

    def rebuilt(a):
        t, z = linalg.schur(a, "complex")
        return (z @ t @ z.conj().T).real

    for slopes in (
        jitgrad.jacobian(rebuilt)(a),
        [jitgrad.jvp(rebuilt, (a,), (e,))[1] for e in np.eye(9).reshape(9, 3, 3)],
    ):
        assert_allclose(np.reshape(slopes, (9, 9)), np.eye(9), atol=1e-12)


def test_values_at_infinity_and_for_negative_widths(interpreted):
    def each(x):
        families = [stats.wald, stats.foldnorm, stats.foldcauchy, stats.skewnorm, stats.rayleigh]
        logarithms = [d.logpdf(x, *[0] * d.numargs) for d in families]
        return (
            *logarithms,
            stats.yulesimon.logpmf(x, 0.5),
            special.voigt_profile(x, [[1], [-1]], [[[2]], [[-9]]]),
        )

    x = np.array([-np.inf, 1.0, 20.0, np.inf])
    with np.errstate(all="ignore"):
        for found, wanted in zip(jitgrad.jit(each)(x), each(x), strict=True):
            assert_allclose(found, wanted, rtol=1e-11)


def test_light_tail_of_the_skew_normal(interpreted):
    exact = mpmath.quad(lambda t: 2e45 * mpmath.npdf(t) * mpmath.ncdf(5 * t), np.linspace(-5, -3, 41)) / 1e45
    assert_allclose(jitgrad.jit(lambda x: stats.skewnorm.cdf(x, 5))(-3.0), float(exact), rtol=1e-10)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_sparse_matrix_from_outside_is_never_stale(format, device):
    matrix = sparse.csr_array([[2.0, 0, 1], [0, 3, 0], [4, 0, 5]]).asformat(format)
    x, slope = np.arange(3.0), jitgrad.grad(lambda x: np.sum((matrix @ x) ** 2), device=device)
    for _ in range(2):
        assert_allclose(slope(x), 2 * matrix.T @ (matrix @ x))
        matrix.data *= 2
        places = getattr(matrix, {"coo": "col", "dia": "offsets"}.get(format, "indices"))
        places[0] = -1 if format == "dia" else 1


def test_sparse_matrix_from_outside_is_not_changed_silently(interpreted):
    matrix = sparse.csr_array(np.eye(2))

    def overwrites(x, column):
        matrix[0, column] = x
        return matrix.sum()

    assert (jitgrad.grad(overwrites)(2.0, 0), matrix[0, 0]) == (1, 2)
    with pytest.raises(TraceError, match="copy"):
        jitgrad.grad(overwrites)(2.0, 1)


def test_objects_from_outside_are_never_stale(interpreted):
    knots, heights, centre = np.arange(5.0), np.array([1.0, 3, 2, 5, 4]), np.array([0.5, 1.0])
    prior, joint = stats.gamma(centre, scale=2.0), stats.multivariate_normal([0.0, 1.0], [[2, 1], [1, 3]])
    cubic, table = interpolate.CubicSpline(knots, heights), interpolate.interp1d(knots, heights)
    curve = interpolate.interp1d(knots, heights, "quadratic")
    smooth = interpolate.UnivariateSpline(knots, heights, s=1)
    grid = interpolate.RegularGridInterpolator((knots, knots[::-1]), np.outer(heights, heights))

    def loss(x):
        densities = prior.logpdf(x).sum() + joint.logpdf(x) + prior.mean().sum() + cubic.solve(3.5)[0]
        return densities + np.sum(cubic(x) + table(x) * curve(x) + grid(x) + smooth(x))

    x, compiled = np.array([0.7, 2.2]), jitgrad.value_and_grad(loss)
    for _ in range(2):
        value, slope = compiled(x)
        assert_allclose(value, loss(x))
        assert_allclose(slope, [(loss(x + h) - loss(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)], rtol=1e-6)
        for array in (centre, joint.mean, cubic.c, table.y, grid.values, smooth.get_coeffs()):
            array += 1


def test_linear_system_from_outside_is_never_stale(interpreted):
    plant, times = signal.StateSpace([[-1.0]], [[1.0]], [[1.0]], [[0.0]]), np.arange(4.0)

    def loss(u):
        return signal.lsim(plant, u, times)[1].sum()

    def replacing(u):
        plant.A = -u[:1, None]
        return loss(u)

    compiled = jitgrad.grad(loss)
    for change in (lambda: None, lambda: plant.A.fill(-2), lambda: setattr(plant, "B", [[3.0]])):
        change()
        assert_allclose(compiled(times), [loss(u) for u in np.eye(4)])
    expected = [(replacing(times + step) - replacing(times - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    assert_allclose(jitgrad.grad(replacing)(times), expected, rtol=1e-6)
    assert plant.A.tolist() == [[0.0]]


def test_cubic_grid_is_the_tensor_product_spline(interpreted):
    rng = np.random.default_rng(0)
    grid, values, points = (
        np.sort(rng.normal(size=(2, 5))),
        rng.normal(size=(5, 5, 2)),
        rng.normal(size=(3, 2)),
    )
    # SciPy's own solves for the coefficients only to about five digits.
    wanted = [
        interpolate.CubicSpline(grid[1], interpolate.CubicSpline(grid[0], values)(a))(b) for a, b in points
    ]
    found = jitgrad.jit(lambda v: interpolate.interpn(grid, v, points, "cubic", False, None))(values)
    assert_allclose(found, wanted, rtol=1e-9)


def test_a_moment_of_a_frozen_distribution(interpreted):
    assert_allclose(jitgrad.grad(lambda mean: stats.norm(mean).moment(3))(1.5), 3 * 1.5**2 + 3)


def test_distances_need_no_array_of_pairs():
    points = np.random.default_rng(0).normal(size=(3000, 3))
    energy = jitgrad.grad(lambda x: np.exp(-distance.cdist(x, x)).sum() + np.exp(-distance.pdist(x)).sum())
    assert jitgrad.explain(energy, points).scratch_bytes < len(points) ** 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: special.hyp2f1(x[0], 1 - x[0], 2, 1 - 1e-9), "converges too slowly"),
        (lambda x: linalg.schur(np.diag(x), sort=np.isreal)[0].sum(), "sort"),
        (lambda x: special.gammaln(x[0]) + special.xlogy(2, 1j * x[0]).real, "complex"),
        (lambda x: special.hankel1(x[0], 2j).real, "order"),
        (lambda x: stats.vonmises.cdf(0.1, x[0]), "no traced version"),
        (lambda x: linalg.qr(np.diag(x), pivoting=True)[1].sum(), "pivoting"),
        (lambda x: distance.pdist(x[:, None], "dice").sum(), "metric"),
    ],
)
def test_what_is_not_supported_is_refused(function, reason, interpreted):
    with pytest.raises(TraceError, match=reason):
        jitgrad.grad(function)(np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: linalg.cho_factor(np.diag(x))[0].sum(), np.linalg.LinAlgError),
        (lambda x: linalg.solve_banded((0, 0), x[None] + 1, np.ones(2)).sum(), np.linalg.LinAlgError),
        (lambda x: linalg.solve(np.eye(2), np.sqrt(x)).sum(), ValueError),
        (lambda x: stats.multivariate_normal.logpdf([0, 0], cov=np.diag(x)), np.linalg.LinAlgError),
        (lambda x: interpolate.interp1d([0, 3], [1, 2])(x).sum(), ValueError),
        (lambda x: spsolve(sparse.coo_array((x, ([0, 1], x.astype(int) - 1)), (2, 2)), x).sum(), ValueError),
    ],
)
def test_errors_are_raised_on_a_cached_call(function, error, interpreted):
    slope = jitgrad.grad(function)
    assert np.isfinite(slope(np.array([1.0, 2.0]))).all()
    with pytest.raises(error):
        slope(np.array([-1.0, 2.0]))
