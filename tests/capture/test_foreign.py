"""Telling libraries from the user's code."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import optree
import pytest

import jitgrad


@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
def test_a_pybind11_function_runs_on_plain_data():
    def loss(x):
        (weights,), _ = optree._C.flatten({"weights": np.arange(3.0)})
        return x @ weights

    assert jitgrad.grad(loss)(np.ones(3)).tolist() == [0, 1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a symbolic link")
def test_a_library_is_known_outside_site_packages(tmp_path):
    (tmp_path / "optree").symlink_to(Path(optree.__file__).parent)
    code = f"""
import warnings, jitgrad, optree
warnings.simplefilter("error")
assert optree.__file__.startswith({str(tmp_path)!r})
print(*jitgrad.grad(lambda x: sum(optree.tree_leaves([x, [x * x]])))(3.0).flat)
"""
    path = os.pathsep.join([str(tmp_path), str(Path(jitgrad.__file__).parents[1])])
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path})
    assert float(output) == 7
