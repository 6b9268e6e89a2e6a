import numpy as np
import pytest
from generated import Generator
from running import assert_matches_interpreter, pretend_inputs_are_large


def check(seed, device, monkeypatch, loops=0):
    if seed % 3:
        pretend_inputs_are_large(monkeypatch)
    dtype, tolerance = (np.float32, 2e-3) if seed % 4 == 0 else (np.float64, 1e-9)
    program = Generator(seed, dtype, loops)
    assert_matches_interpreter(program.graph, program.arrays, device, tolerance)


def seeds(start, stop):
    """The second half is left to the slow tests."""
    middle = (start + stop) // 2
    return [*range(start, middle), *(pytest.param(x, marks=pytest.mark.slow) for x in range(middle, stop))]


@pytest.mark.parametrize("seed", seeds(0, 40))
def test_both_back_ends_match_the_interpreter(seed, device, monkeypatch):
    check(seed, device, monkeypatch)


@pytest.mark.parametrize("seed", seeds(40, 200))
def test_more_programs_on_the_cpu(seed, monkeypatch):
    check(seed, "cpu", monkeypatch)


@pytest.mark.parametrize("seed", seeds(1000, 1015))
def test_loops_on_both_back_ends(seed, device, monkeypatch):
    check(seed, device, monkeypatch, loops=2)


@pytest.mark.parametrize("seed", seeds(1015, 1060))
def test_more_loops_on_the_cpu(seed, monkeypatch):
    check(seed, "cpu", monkeypatch, loops=2)
