import emulation
import pytest


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu) if emulation.has_gpu() else "emulated"])
def cupy():
    return emulation.enable()
