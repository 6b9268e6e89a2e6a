"""The benchmarks claim a lead only for a right answer."""

import pickle
import sys

import numpy as np
import pytest

from bench import gpu
from bench.results import Comparison, Measurement, summary, table
from bench.workload import select

RIGHT = [np.ones(1), np.arange(3.0)]


def compare(ours, other_peer="missing"):
    peers = {"slow": Measurement(8.0, 1.0, RIGHT), "fast": Measurement(6.0, 1.0, RIGHT), "other": other_peer}
    return Comparison(select("gradients", "garch")[0], {"jitgrad": ours, **peers}, 1e-9)


def test_the_lead_is_over_the_fastest_peer():
    rows = [compare(Measurement(seconds, 0.1, RIGHT)) for seconds in (3.0, 0.75)] + [compare("missing")]
    assert [line.split("|")[-2].strip() for line in table(rows).splitlines()[2:]] == [
        "2.00x",
        "8.00x",
        "missing",
    ]
    assert summary(rows) == "Compared 2 of 3 workloads. Lead: geometric mean 4.00x, worst 2.00x."


@pytest.mark.parametrize("gradient", [np.arange(3.0) + 1e-6, np.zeros(3), np.full(3, np.nan), np.arange(2.0)])
def test_a_wrong_answer_has_no_lead(gradient):
    row = compare(Measurement(1.0, 0.1, [np.ones(1), gradient]))
    assert (row.lead, row.verdict) == (None, "wrong")


def test_a_failed_peer_leaves_no_lead():
    row = compare(Measurement(1.0, 0.1, RIGHT), "failed")
    assert (row.lead, row.verdict) == (None, "failed")


def test_an_unknown_workload_is_refused():
    with pytest.raises(ValueError, match="no workload rosenbrok"):
        select("gradients", "loops,rosenbrok")


@pytest.mark.skipif(sys.platform == "win32", reason="ends a group of processes")
def test_a_gpu_run_keeps_to_its_time_and_repeats_only_what_has_not_passed(tmp_path):
    def checked(code, seconds=60):
        return gpu.checked([sys.executable, "-c", code], tmp_path / "tests.log", seconds)

    assert checked("import time; time.sleep(60)", 0.1) == "unfinished"
    assert checked("exit('broken')") == "failed"
    assert "broken" in (tmp_path / "tests.log").read_text()
    assert checked("") == checked("exit(1)") == "passed"


def test_a_gpu_race_passes_only_with_every_answer_right(tmp_path):
    def raced(engine, answer):
        (folder := tmp_path / f"sciences-cuda-{engine}").mkdir(exist_ok=True)
        for workload in select("sciences"):
            (folder / workload.name).write_bytes(pickle.dumps(Measurement(1.0, 1.0, answer)))
        return gpu.raced(tmp_path, "cuda", "sciences", ["jitgrad", "jax"])

    assert raced("jitgrad", RIGHT)[0] == "unfinished"
    assert raced("jax", RIGHT[::-1])[0] == "failed"
    verdict, report = raced("jax", RIGHT)
    manual = gpu.with_report(gpu.MANUAL.read_text(encoding="utf-8"), report)
    assert verdict == "passed" and gpu.with_report(manual, report) == manual
    assert manual.split(gpu.MARK)[1].strip() == report and "Compared 10 of 10" in report
