import os
import tempfile

import emulation
import numpy as np
import pytest

from jitgrad.backends.program import Program
from jitgrad.ir.interpreter import interpret
from jitgrad.runtime import programs


@pytest.fixture(scope="session", autouse=True)
def _private_disk_cache():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        if "JITGRAD_CACHE_DIR" not in os.environ:
            patch.setenv("JITGRAD_CACHE_DIR", folder)
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu] if emulation.has_gpu() else [])])
def device(request):
    """Each device's name. Without a GPU, "cuda" runs its kernels' source on the host."""
    if request.param == "cuda":
        emulation.enable()
    return request.param


@pytest.fixture
def put(device):
    """Copies data to an array on the device."""
    return np.array if device == "cpu" else lambda data: emulation.enable().asarray(np.array(data))


def _interpreting_program(graph, strides, device):
    def accepts(x, binder, steps):
        if not isinstance(x, np.ndarray if binder.shape else np.ndarray | np.generic | float | int | complex):
            return False
        x = np.asarray(x)
        return (x.shape, x.dtype, x.strides) == (
            binder.shape,
            binder.dtype,
            tuple(s * x.itemsize for s in steps),
        )

    def run(*inputs):
        return interpret(graph, inputs) if all(map(accepts, inputs, graph.inputs, strides)) else None

    return Program(run, None, {})


@pytest.fixture
def interpreted(monkeypatch):
    """Transformed functions take their usual path on the CPU, but their programs are interpreted."""
    monkeypatch.setattr(programs, "compile_graph", _interpreting_program)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
