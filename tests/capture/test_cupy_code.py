"""Functions that are written for CuPy. With no GPU these run on the emulator's stand-in for it."""

import importlib

import emulation
import numpy as np
import pytest
from scipy import special

import jitgrad

X = np.array([0.5, 1.5, 2.0])


@pytest.fixture
def cupy():
    return emulation.enable()


def test_functions_are_known_by_their_place(cupy):
    gpu_special = importlib.import_module("cupyx.scipy.special")

    def with_cupy(x):
        return cupy.linalg.solve(cupy.diag(x), x**3) @ cupy.exp(x) + gpu_special.gammainc(2.0, x).sum()

    def with_numpy(x):
        return x**2 @ np.exp(x) + special.gammainc(2.0, x).sum()

    found = jitgrad.grad(with_cupy)(cupy.asarray(X))
    np.testing.assert_allclose(found.get(), jitgrad.grad(with_numpy)(X), rtol=1e-12)


def test_an_array_says_where_it_is(cupy):
    def describe(x, y):
        arrays = (x, 2 * x[1:], y, y + 1, cupy.asarray(y), cupy.zeros(2))
        if isinstance(x, cupy.ndarray):
            assert x.device.id == 0 and hasattr(x, "get")
            arrays += (x.get(), np.sin(x.get()) + 1, cupy.asnumpy(x))
        return "".join("g" if isinstance(z, cupy.ndarray) else "h" for z in arrays)

    compiled = jitgrad.jit(describe)
    assert [compiled(x, X) for x in (cupy.asarray(X), X, cupy.asarray(X))] == [
        "gghhgghhh",
        "hhhhgg",
        "gghhgghhh",
    ]


def test_what_is_fetched_is_returned_on_the_host(cupy):
    there, here = jitgrad.jit(lambda x: (2 * x, (2 * x).get()))(cupy.asarray(X))
    assert isinstance(there, cupy.ndarray) and type(here) is np.ndarray and here.tolist() == [1, 3, 4]
