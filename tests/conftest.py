import gc
import math
import os
import tempfile

import emulation
import numpy as np
import pytest
from interpreting import interpret_programs

from jitgrad.backends import plan_cache
from jitgrad.backends.cpu import draft


def pytest_configure():
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for the workers, which have a core each


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would walk all the tests


@pytest.fixture(scope="session", autouse=True)
def _private_disk_cache():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        if "JITGRAD_CACHE_DIR" not in os.environ:
            patch.setenv("JITGRAD_CACHE_DIR", folder)
        # Tests change the scheduler's limits, which a stored plan would ignore, and outlast.
        patch.setattr(plan_cache, "SMALLEST_GRAPH", math.inf)
        patch.setattr(draft, "SMALLEST_TIERED", math.inf)  # or tests would not meet the final code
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


@pytest.fixture
def interpreted(monkeypatch):
    """Transformed functions take their usual path on the CPU, but their programs are interpreted."""
    interpret_programs(monkeypatch)
