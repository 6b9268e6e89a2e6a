import importlib.util
import os
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import ranks

import jitgrad
from jitgrad.frontend.trees import leaves_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs the mpich extra")

# This launcher forks its ranks and talks to them through socket pairs. They talk through shared memory.
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec.gforker")
ONE_MACHINE = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm", "JITGRAD_NUM_THREADS": "1"}


def run(*arguments):
    command = [MPIEXEC, "-n", "2", sys.executable, ranks.__file__, *arguments]
    environment = os.environ | ONE_MACHINE | {"MPIEXEC_TIMEOUT": "100"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)


def test_two_ranks_match_one_process(tmp_path):
    job = run("agree", tmp_path)
    assert job.returncode == 0, job.stderr
    params = ranks.start()
    value, gradient = jitgrad.value_and_grad(ranks.loss)(params, ranks.X, ranks.Y)
    optimiser = ranks.new_optimiser(params)
    values = [optimiser.step(ranks.loss, ranks.X, ranks.Y) for _ in range(10)]
    results = [pickle.loads((tmp_path / rank).read_bytes()) for rank in "01"]
    for result, rows in zip(results, (5, 6), strict=True):
        expected = ((value, rows), gradient), values, params
        for a, b in zip(leaves_of(result), leaves_of(expected), strict=True):
            assert (type(a), np.asarray(a).dtype) == (type(b), np.asarray(b).dtype)
            np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=1e-6)
        np.testing.assert_allclose(result[0][1]["w"], gradient["w"], rtol=1e-13)
    np.testing.assert_array_equal(results[0][2]["w"], results[1][2]["w"])
    assert params["idle"].tolist() == [1, 1] != params["rare"].tolist()


def test_gradients_are_summed_in_gpu_memory_where_all_ranks_can(tmp_path):
    job = run("on_gpus", tmp_path)
    assert job.returncode == 0, job.stderr
    a, b = ranks.MIXED
    errors = a * ranks.X + b
    expected = np.sum(abs(errors) ** 2), np.sum(2 * errors.real * ranks.X, 0), np.sum(2 * errors)
    results = pickle.loads((tmp_path / "1").read_bytes())
    for way, (found, visits_host, waits) in results.items():
        for x, y, dtype in zip(found, expected, "dfD", strict=True):
            np.testing.assert_allclose([x.real, abs(x.imag)], [y.real, abs(y.imag)], rtol=1e-6)
            assert x.dtype == dtype
        assert visits_host == (way in ("host", "mixed"))
        assert waits == (way != "NCCL")


@pytest.mark.parametrize(
    ("scenario", "message"),
    [("bad_index", "IndexError"), ("raises", "no shard here"), ("exits", "rank 1 has left")],
)
def test_a_fault_on_one_rank_ends_the_job(scenario, message):
    job = run(scenario)
    assert job.returncode != 0
    assert message in job.stderr
    assert "carried on" not in job.stdout
