"""Arrays with units or labels, as data, as intermediates and as the differentiated argument."""

import os
import subprocess
import sys

import numpy as np
import pytest

import jitgrad

X, DATA = np.array([0.7, 1.3, 2.1]), np.array([2.0, -1.0, 0.5])


def of_pint():
    units = pytest.importorskip("pint").get_application_registry()
    return lambda x: units.Quantity(x, "km"), lambda q: q.magnitude, lambda q: q.units


def of_astropy():
    units = pytest.importorskip("astropy.units")
    return lambda x: x * units.km, lambda q: q.value, lambda q: q.unit


def of_xarray():
    xr = pytest.importorskip("xarray")
    return (
        lambda x: xr.DataArray(x, dims="site", coords={"site": [10, 20, 30]}),
        lambda a: a.data,
        lambda a: (a.dims, list(a.site.values)),
    )


def of_series():
    pd = pytest.importorskip("pandas")
    return lambda x: pd.Series(x, index=list("abc")), lambda s: s.to_numpy(), lambda s: list(s.index)


def of_frames():
    pd = pytest.importorskip("pandas")
    return (
        lambda x: pd.DataFrame({"mass": x}, index=list("abc")),
        lambda frame: frame["mass"].to_numpy(),
        lambda frame: (list(frame.index), list(frame.columns)),
    )


def of_masked_arrays():
    return np.ma.array, np.ma.getdata, lambda a: a.shape


@pytest.fixture(params=[of_pint, of_astropy, of_xarray, of_series, of_frames, of_masked_arrays])
def kind(request):
    """How to label an array, how to get the numbers back, and how to read the labels."""
    return request.param()


def test_as_data_and_as_an_intermediate(kind):
    label, numbers, _ = kind
    data = label(DATA.copy())
    slope = jitgrad.grad(lambda x: np.sum(numbers((label(x) - data) ** 2)))
    for x in (X, 2 * X):
        np.testing.assert_allclose(slope(x), 2 * (x - DATA))
    data *= 3
    np.testing.assert_allclose(slope(X), 2 * (X - 3 * DATA))


def test_the_gradient_keeps_the_labels_of_its_argument(kind):
    label, numbers, labels = kind
    data = label(DATA)
    slope = jitgrad.grad(lambda x: np.sum(numbers((x - data) ** 2)))
    for x in (X, 2 * X):
        gradient = slope(label(x))
        assert type(gradient) is type(data) and labels(gradient) == labels(data)
        np.testing.assert_allclose(numbers(gradient), 2 * (x - DATA))


def test_the_array_api():
    def f(x):
        xp = x.__array_namespace__()
        return xp.sum(x.to_device(x.device) * xp.ones(3, device=x.device) * xp.asarray(x, device=x.device))

    np.testing.assert_allclose(jitgrad.grad(f)(X), 2 * X)


IN_ARRAY_API_MODE = """
import numpy as np, jitgrad
from scipy import fft, integrate, optimize, signal, special, stats

def f(x):
    return (
        special.logsumexp(x) + special.erf(x).sum() + stats.skew(x) + stats.zscore(x)[0] + optimize.rosen(x)
        + abs(fft.rfft(x)).sum() + integrate.trapezoid(x) + signal.fftconvolve(x, x)[2] + stats.gstd(x)
    )

x = np.array([0.7, 1.3, 2.1, 0.4])
slopes = [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
np.testing.assert_allclose(jitgrad.grad(f)(x), slopes, rtol=1e-6)
"""


@pytest.mark.slow
def test_scipy_in_its_array_api_mode(tmp_path):
    (script := tmp_path / "script.py").write_text(IN_ARRAY_API_MODE)
    subprocess.run([sys.executable, script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)
