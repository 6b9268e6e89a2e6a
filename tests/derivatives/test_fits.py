import importlib.util
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jitgrad


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    def run(name):
        """The example's module, and the rows of the table that it printed last."""
        spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[2] / f"examples/{name}.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "picture.png")])
        spec.loader.exec_module(module)
        with warnings.catch_warnings(action="error", category=jitgrad.PerformanceWarning):
            module.main()
        assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
        rows = re.findall(r"^[a-z][\w ]*?((?: +-?\d+\.\d{3})+)$", capsys.readouterr().out, re.M)
        return module, np.array([row.split() for row in rows], float).T

    return run


def test_standard_errors_match_the_curvature_of_the_plain_likelihood(run_example):
    module, (estimates, errors, robust_errors) = run_example("likelihood")
    diabetes, steps = module.load_diabetes(), np.diag(errors / 100)

    def loss(step):
        return module.loss(estimates + step, stats.zscore(diabetes.data), diabetes.target)

    curvature = [[loss(a + b) - loss(a - b) - loss(b - a) + loss(-a - b) for a in steps] for b in steps]
    assert_allclose(2 * np.sqrt(np.diag(steps @ np.linalg.inv(curvature) @ steps)), errors, rtol=0.02)
    assert max(abs(loss(a) - loss(-a)) for a in steps) < 1e-3
    assert_allclose(robust_errors, errors, rtol=0.25)


def test_the_chain_samples_a_nearly_normal_posterior(run_example):
    _, (mean, deviation, mode, normal_deviation) = run_example("hamiltonian")
    assert np.all(np.abs(mean - mode) < 0.5 * deviation)
    assert_allclose(deviation, normal_deviation, rtol=0.12)
