"""The library calls that the CPU runs without Python, and the cases that it hands back."""

import numpy as np
import pytest
import scipy.linalg

import jitgrad
from jitgrad.backends.cpu.dense import routines

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _every_call_is_native(monkeypatch):
    def is_native(call):
        assert original(call), call.invocation.routine.name
        return True

    original = routines.is_native
    monkeypatch.setattr(routines, "is_native", is_native)


def normal(*shape, dtype=float):
    parts = rng.normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_close(got, wanted, ulps=20):
    size = np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).max()
    np.testing.assert_allclose(
        got, wanted, rtol=0, atol=ulps * np.finfo(wanted.dtype).eps * size, strict=True
    )


def check(function, *cases, ulps=20):
    compiled = jitgrad.jit(function)
    for args in cases:
        with np.errstate(all="ignore"):
            for got, wanted in zip(compiled(*args), function(*args), strict=True):
                assert_close(got, wanted, ulps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_fourier_transforms(dtype):
    def transforms(z, long):
        real = [np.fft.rfft(z.real), np.fft.irfft(z[:, :17]), np.fft.rfft(z.imag, axis=0)]
        return [np.fft.fft(z), np.fft.ifft(z[::-1], axis=0), np.fft.fft2(z), np.fft.ifft(long), *real]

    check(transforms, (normal(16, 128, dtype=dtype), normal(1 << 14, dtype=dtype)))


def test_a_transform_of_infinity_is_numpys():
    spoilt = np.where(np.arange(32) == 3, np.inf, normal(32))
    check(lambda x: [np.fft.rfft(x).real, np.fft.rfft(x).imag], [spoilt], [normal(32)])


@pytest.mark.parametrize(
    ("size", "dtype"), [(2, float), (3, np.float32), (4, complex), (7, float), (16, complex)]
)
def test_exponentials(size, dtype):
    def value_and_slope(a, direction):
        return jitgrad.jvp(lambda a: scipy.linalg.expm(a), (a,), (direction,))

    direction = normal(3, size, size, dtype=dtype)
    for scale in (0, 1e-9, 0.3, 20 / size):
        a = normal(3, size, size, dtype=dtype).mT * scale
        found = value_and_slope(a, direction)
        for k in range(3):
            wide = (x[k].astype(np.promote_types(dtype, float)) for x in (a, direction))
            for got, wanted in zip(found, scipy.linalg.expm_frechet(*wide), strict=True):
                assert_close(got[k], wanted.astype(dtype), 500)


def test_exponentials_of_stiff_and_spoilt_matrices():
    compiled = jitgrad.jit(lambda a: scipy.linalg.expm(a))
    for a in ([[-100.0, 0], [100, -1]], [[1, 1e12], [0, -1.0]]):
        np.testing.assert_allclose(compiled(np.array(a)), scipy.linalg.expm(np.array(a)), rtol=1e-13)
    assert np.isnan(compiled(np.array([[1, np.nan], [0, 1]]))).all()


@pytest.mark.parametrize(("below", "above"), [(1, 1), (0, 2), (3, 0), (4, 2)])
def test_banded_systems(below, above):
    def solved(bands, b):
        return [scipy.linalg.solve_banded((below, above), bands, x) for x in (b, b[:, 1], b[:, ::-1])]

    bands = normal(below + above + 1, 14)
    bands[above] += 3 * (not below or not above)
    check(solved, (bands, normal(14, 3)), ulps=2000)
    check(solved, (bands[:, :3], normal(3, 2)), ulps=2000)
    with pytest.raises(np.linalg.LinAlgError):
        jitgrad.jit(solved)(0 * bands, normal(14, 3))

    b, weights = normal(14, 3), normal(14, 3)
    slopes = jitgrad.grad(lambda b: np.sum(solved(bands, b)[0] * weights))(b)
    inverse = scipy.linalg.solve_banded((below, above), bands, np.eye(14))
    np.testing.assert_allclose(slopes, inverse.T @ weights, rtol=1e-9)


@pytest.mark.parametrize("shape", [(1, 1), (2, 4), (40, 3), (2, 7, 7)])
def test_pseudo_inverses(shape):
    a = normal(*shape)
    repeated = np.ones(shape) * a[..., :1]
    cases = [[x] for x in (a, repeated, 0 * a, a * 1e-200, a * 1e200, a.astype(np.float32))]
    check(lambda a: [np.linalg.pinv(a)], *cases, ulps=2000)


def test_running_sums_and_places():
    def found(x):
        return np.cumsum(x, 0), np.cumsum(x[:, ::-1], 1), (x > 0).cumsum(), x[x > 1][1:], x[x < 9][::-1]

    compiled = jitgrad.jit(found)
    for x in (normal(15, 20), np.full((15, 20), -0.0)):
        for got, wanted in zip(compiled(x), found(x), strict=True):
            assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
