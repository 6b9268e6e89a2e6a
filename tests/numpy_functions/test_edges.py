"""Derivatives at awkward points, masks through library routines, and NumPy's errors."""

import numpy as np
import pytest
import scipy.linalg
from snippets import ARRAYS, as_loss, assert_slopes_match_differences, function_of, lines, results

import jitgrad
from jitgrad import grad
from jitgrad.ir.routines import spectral
from jitgrad.ir.routines.matrices import attempt

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

la = np.linalg
WEIGHTS = ARRAYS["b5"]
ROTATION = la.qr(ARRAYS["a5"]).Q


def assert_two_orders_match_differences(loss, x):
    assert_slopes_match_differences(loss, [x])
    assert_slopes_match_differences(as_loss(grad(loss), [x]), [x])


@pytest.mark.parametrize("order", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("nullity", [1, 2])
def test_singular_determinant(order, nullity):
    a = np.random.default_rng(order).integers(-3, 4, (order, order)).astype(float)
    a[:nullity] = 0
    assert_two_orders_match_differences(la.det, a)
    assert_slopes_match_differences(lambda a: la.det(a).sum(), [np.stack([a, a + np.eye(order)])])


def test_small_determinant_keeps_its_accuracy_near_rank_one():
    q = la.qr(ARRAYS["a3"]).Q
    a = (q * [1, 1e-9, 1e-9]) @ q.T
    np.testing.assert_allclose(jitgrad.jit(la.det)(a), 1e-18, rtol=1e-5)


@pytest.mark.parametrize("length", [6, 30])
def test_cumprod_with_zeros(length):
    x = np.linspace(0.5, 1.5, length)
    x[[2, 4]] = 0
    assert_two_orders_match_differences(lambda x: np.sum(np.cumprod(x) * np.arange(length)), x)


def _of_symmetric(f, a):
    w, v = la.eigh((a + a.T) / 2)
    return (v * f(w)) @ v.T


def _by_eig(a):
    w, v = la.eig(a)
    return ((v * np.exp(w)) @ la.inv(v)).real


def _by_svd(a):
    u, s, vh = la.svd(a)
    return (u * s**3) @ vh


SPECTRAL_FUNCTIONS = {
    "exp": lambda a: _of_symmetric(np.exp, a),
    "log": lambda a: _of_symmetric(np.log1p, a),
    "nested": lambda a: _of_symmetric(np.sqrt, _of_symmetric(np.exp, a)),
    "svd": _by_svd,
}
REPEATED_SPECTRA = {
    "identity": np.eye(5),
    "rotated": (ROTATION * [1, 1, 2, 2, 2]) @ ROTATION.T,
    "zero": np.zeros((5, 5)),
    "rank_one": np.outer(ROTATION[0], ROTATION[0]),
}


@pytest.mark.parametrize("spectrum", REPEATED_SPECTRA)
@pytest.mark.parametrize("name", SPECTRAL_FUNCTIONS)
def test_spectral_function_at_repeated_eigenvalues(name, spectrum):
    function, a = SPECTRAL_FUNCTIONS[name], REPEATED_SPECTRA[spectrum]
    assert_slopes_match_differences(lambda a: np.sum(WEIGHTS * function(a)), [a])
    np.testing.assert_allclose(jitgrad.jit(function)(a), function(a), rtol=0, atol=1e-14)


def test_general_eigenvectors_at_repeated_eigenvalues():
    a = np.diag([1.0, 1, 2, 2, 3])
    found = grad(lambda a: np.sum(WEIGHTS * _by_eig(a)))(a)
    np.testing.assert_allclose(found, scipy.linalg.expm_frechet(a.T, WEIGHTS)[1], rtol=1e-6)


def test_single_precision_spectral_function_at_repeated_eigenvalues():
    found = grad(lambda a: np.sum(WEIGHTS.astype("f4") * _of_symmetric(np.exp, a)))(np.eye(5, dtype="f4"))
    np.testing.assert_allclose(found, np.e * (WEIGHTS + WEIGHTS.T) / 2, rtol=1e-2)


def test_function_of_repeated_eigenvalues_alone_is_exact_and_has_a_second_derivative():
    def log_det(a):
        return np.sum(np.log(la.eigvalsh((a + a.T) / 2)))

    np.testing.assert_allclose(grad(log_det)(2 * np.eye(5)), np.eye(5) / 2, rtol=0, atol=1e-15)
    assert_two_orders_match_differences(log_det, 2 * np.eye(5))


def test_simple_eigenvector_beside_repeated_ones():
    def loss(a):
        return np.sum(WEIGHTS[0] * la.eigh(a).eigenvectors[:, -1] ** 2)

    assert_two_orders_match_differences(loss, REPEATED_SPECTRA["rank_one"])


def test_second_derivative_through_repeated_eigenvectors_is_nan_not_wrong():
    gradient = grad(lambda a: np.sum(WEIGHTS * _of_symmetric(np.exp, a)))
    assert np.isnan(grad(lambda a: np.sum(WEIGHTS * gradient(a)))(np.eye(5))).any()


def test_chained_decompositions_run_once_each(monkeypatch):
    def loss(a):
        for _ in range(6):
            a = _of_symmetric(np.tanh, a)
        return np.sum(WEIGHTS * a)

    gradient, runs = grad(loss), []
    gradient(WEIGHTS)
    monkeypatch.setattr(spectral, "attempt", lambda *args: runs.append(attempt(*args)))
    gradient(WEIGHTS)
    assert len(runs) == 6


@pytest.mark.parametrize(
    "function",
    [
        la.norm,
        np.std,
        lambda x: la.norm(x, 3),
        lambda x: la.norm(x, 1),
        lambda x: np.nanstd(x, ddof=1),
        lambda x: la.norm(x.reshape(2, 2)),
        lambda x: la.norm(x * 1j),
    ],
)
def test_norms_have_slope_zero_at_zero(function):
    np.testing.assert_array_equal(grad(function)(np.zeros(4)), np.zeros(4))


def test_sinc_is_smooth_at_zero():
    assert grad(np.sinc)(0.0) == 0
    np.testing.assert_allclose(grad(grad(np.sinc))(0.0), -(np.pi**2) / 3, rtol=1e-14)


@pytest.mark.parametrize("padding", [0, 20])
def test_ties_share_the_gradient(padding):
    x = np.r_[2.0, 1.0, 2.0, 3.0, 2.0, np.full(padding, 9.0)]
    np.testing.assert_allclose(grad(lambda x: np.sort(x)[1])(x)[:5], [1 / 3, 0, 1 / 3, 0, 1 / 3])
    running = grad(lambda x: np.minimum.accumulate(x[[0, 2, 4, *range(5, len(x))]]).sum())(x)
    np.testing.assert_allclose(running[[0, 2, 4]] - (1 + padding) / 3, [1.5, 0.5, 0], atol=1e-14)
    x[5 : 5 + padding // 2] = -9
    np.testing.assert_allclose(grad(np.median)(x)[:5], [1 / 3, 0, 1 / 3, 0, 1 / 3])


@pytest.mark.parametrize("length", [5, 60])
@pytest.mark.parametrize(
    "unspoilt",
    [
        lambda y: np.cumsum(y)[:-1],
        lambda y: np.cumprod(y)[:-1],
        lambda y: np.maximum.accumulate(y)[:-1],
        lambda y: np.sort(y)[:-1],
        np.nanmedian,
        lambda y: np.nanquantile(y, 0.3),
        np.nanstd,
        np.nancumsum,
        lambda y: np.convolve(y, y[:-2], "valid")[:-1],
        lambda y: np.interp(0.5, np.arange(len(y)), y),
        lambda y: np.pad(y, 2, "reflect")[:3],
        lambda y: np.bincount(np.arange(len(y)) // 2, y)[0],
        lambda y: abs(np.fft.rfft(np.stack([y[:-1], y[1:]]))[0]),
        lambda y: la.det(np.stack([y[:-1], y[1:]])[:, -1:, None] * np.eye(5))[0],
        lambda y: la.inv(np.stack([y[:-1], y[1:]])[:, -1:, None] * np.eye(3))[0],
        lambda y: np.polynomial.polynomial.polyder(y)[:-1],
    ],
)
def test_what_is_left_out_cannot_poison_the_gradient(unspoilt, length):
    x = np.r_[np.random.default_rng(0).uniform(0.8, 1.2, length), -1.0]

    def loss(x):
        return np.sum(unspoilt(np.sqrt(x)))

    assert grad(loss)(x)[-1] == 0
    assert_slopes_match_differences(loss, [x])


ERRORS = lines("""
    np.sum(m, 2); np.sum(m, (0, 0)); np.max(v[:0]); np.max(v, where=mask); np.argmax(v[:0]); np.mean(m, -3)
    np.nanargmax(odd[4:5]); np.average(m, weights=v); np.average(v, weights=0 * v); np.cumsum(m, 2); j**j
    np.std(v, ddof=1, correction=1); np.subtract.reduce(m, None); np.add.reduceat(v, [9]); np.add.at(v, j, 1)
    m.reshape(4, 4); m.T.reshape(-1, copy=False); np.transpose(m, (0, 0)); np.squeeze(m, 0); np.split(v, 2)
    np.broadcast_to(v, (3,)); np.diagonal(v); windows(v, 6); np.moveaxis(m, 0, 2); np.where(mask, u, v)
    np.concatenate([m, v]); np.concatenate([m, a3]); np.stack([u, v]); np.concatenate([v, w], dtype=int)
    np.block([[v], w]); np.repeat(v, -1); np.repeat(v, [1, 2]); np.tile(v, -1); np.diag(t); np.delete(v, 7)
    np.take(v, j); np.take(v, w); np.take_along_axis(m, i, 1); np.choose(i, m); np.unravel_index(j, (2, 3))
    np.pad(v, -1); np.pad(v, 1, 'edge', constant_values=1); np.pad(v, 1.5); np.pad(v, 1, 'other'); v.item()
    np.zeros(-1); np.linspace(s, 1, -1); v.astype(int, casting='safe'); np.asarray_chkfinite(odd)
    np.full(2, v); m @ m; v @ s
    np.dot(m, u); np.tensordot(m, m, 1); np.cross(v, w); np.vdot(u, v); np.inner(u, v); t @ many5
    np.einsum('ij,jk', m, m); np.einsum('i', m); np.einsum('ij->k', m); np.einsum('ii', m)
    np.einsum('i,i', v)
    la.inv(m); la.inv(0 * a3); la.inv(0 * a5); la.solve(0 * a4, a4); la.solve(a3, v); la.det(v); la.eigh(m)
    la.cholesky(-pd3); la.cholesky(-pd5); la.cholesky(-pds5); la.eig(holes[:, :3]); la.svd(holes); la.qr(v)
    la.norm(t, 2); la.norm(v, 'fro'); la.norm(m, 3); la.lstsq(m, v); la.matrix_power(m, 2); la.eigh(a3, 'X')
    np.fft.fft(v, 0); np.fft.fft(v, axis=1); np.fft.rfft(z); np.fft.fft(v, norm='x'); np.fft.irfft(v[:1])
    np.sort(m, 2); np.sort(v, kind='other'); np.partition(v, 9); np.searchsorted(m, s); np.digitize(v, w)
    np.quantile(v, 1 + s); np.percentile(v, 5, method='x'); np.quantile(v, s, weights=p); np.median(m, 2)
    np.bincount(j); np.bincount(v); np.bincount(i, u); np.histogram(holes); np.histogram(v, w); np.cov(t)
    np.diff(v, -1); np.gradient(m, u); np.gradient(v[:1]); np.interp(s, u, v); np.convolve(m, v)
    np.convolve(v, u, 'other'); np.polyfit(u, v, 1); np.vander(m); P.chebyshev.chebder(v, -1); np.poly(m)
""")


@pytest.mark.parametrize("case", [case for line in ERRORS for case in line.split("; ")])
def test_numpys_errors_are_raised(case):
    function, args = function_of(case)
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)) as expected:
        results(function, args)
    with pytest.raises(expected.type) as raised:
        results(jitgrad.jit(function), args)
    assert not isinstance(raised.value, jitgrad.TraceError)


def test_error_of_value_is_raised_on_a_cached_call():
    factor = jitgrad.jit(la.cholesky)
    for a in (ARRAYS["pd3"], ARRAYS["pd5"]):
        factor(a)
        with pytest.raises(la.LinAlgError, match="positive definite"):
            factor(-a)


@pytest.mark.parametrize(
    "case",
    [
        "la.qr(m, 'raw')[0]",
        "np.histogram(v, 'auto', weights=None)[1]",
        "np.pad(v, 1, lambda *_: None)",
        "v.view(np.complex64)",
        "np.max(z)",
        "np.maximum.reduceat(z, [0, 2])",
        "np.roots(v - v[0])",
        "np.mean(v, dtype=int) * s",
        "np.clip(v, 0, 1, where=mask, out=w)",
    ],
)
def test_unsupported_argument_is_refused(case):
    function, args = function_of(case)
    with pytest.raises(TypeError, match="cannot differentiate through"):
        grad(
            as_loss(function, args), [place for place, x in enumerate(args) if np.asarray(x).dtype == float]
        )(*args)


def test_a_write_through_overlapping_windows_is_refused():
    function, args = function_of("y = 2 * v; windows(y, 2, writeable=True)[1, 1] = 0; y.sum()")
    with pytest.raises(TypeError, match="overlapping elements"):
        grad(function)(*args)
