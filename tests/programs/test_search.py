import collections
import functools
import re
import signal
import subprocess
import sys
from pathlib import Path

import differences
import numpy as np
import pytest
from guard_pages import use_guard_pages
from judge import find_fault, sparse_runs, usual_runs
from recipes import draw_recipes, with_ties, write_program, write_with_lengths

import jitgrad
from jitgrad.autodiff.edges.ties import Ties
from jitgrad.ir.leaves import constant
from jitgrad.ir.transcendental import cos, sin
from jitgrad.schedule import memory, scheduler
from jitgrad.sparsity import colouring

COUNT = 16


@functools.cache
def programs():
    return [write_program(recipe, seed, room=8) for seed, recipe in enumerate(draw_recipes(0, COUNT))]


def test_generated_programs_match_numpy_and_dual_numbers(device):
    tally, chosen = collections.Counter(), programs() if device == "cpu" else programs()[1:2]
    for program in chosen:
        assert find_fault(program, usual_runs(program, device), tally) is None, program.source
    assert min(tally["calls"], tally["slopes"]) > 3 * len(chosen)


def test_generated_programs_are_right_at_each_new_length(device):
    tally, recipes = collections.Counter(), draw_recipes(1, 8 if device == "cpu" else 2)
    for seed, recipe in enumerate(recipes):
        program = write_with_lengths(recipe, seed, room=5)
        assert find_fault(program, [(device, "grad")], tally) is None, program.source
    assert tally["reused"] > len(recipes)


def test_sparse_derivatives_of_generated_programs_match_dense_ones(device):
    tally, chosen = collections.Counter(), programs()[:4] if device == "cpu" else programs()[1:2]
    for program in chosen:
        assert find_fault(program, sparse_runs(program, device), tally) is None, program.source
    assert tally["slopes"] > 3 * len(chosen)


def test_a_fault_in_the_colouring_is_caught(monkeypatch):
    colours_of = colouring.colours_of
    monkeypatch.setattr(colouring, "colours_of", lambda *pattern: colours_of(*pattern) // 2)
    faults = filter(None, (find_fault(x, [("interpreter", "coloured_jacobian")]) for x in programs()))
    assert "block" in next(faults).problem


def faults_at_ties(tally):
    for seed, recipe in enumerate(draw_recipes(0, 12)):
        program = write_program(with_ties(recipe), seed, room=4)
        yield differences.find_fault(program, [("interpreter", ("grad", "jvp")[seed % 2])], tally)


def test_generated_programs_match_differences_at_ties():
    tally = collections.Counter()
    assert not any(faults_at_ties(tally))
    assert tally["slopes"] > 15 and not tally["nan"]


def test_the_chain_rule_alone_is_caught_at_ties(monkeypatch):
    monkeypatch.setattr(Ties, "is_tied", lambda self: constant(False))
    assert "the slope" in next(filter(None, faults_at_ties(None))).problem


def test_a_fault_in_a_derivative_rule_is_caught(monkeypatch):
    monkeypatch.setattr(sin, "partials", (lambda y, x: cos(x) * (1 + 1e-8),))
    faults = filter(None, (find_fault(x, [("interpreter", "grad")]) for x in programs()))
    assert "the slope" in next(faults).problem


def test_a_fault_in_the_scheduler_is_caught(monkeypatch):
    def pack_in_one_place(lifetimes):
        offsets, size = memory.pack(lifetimes)
        return dict.fromkeys(offsets, 0), size

    monkeypatch.setattr(scheduler, "pack", pack_in_one_place)
    # A loop whose counter is overwritten might never end.
    straight = (x for x in programs() if not re.search(r"\b(for|while|if|def)\b", " ".join(x.lines)))
    faults = filter(None, (find_fault(x, [("cpu", "grad")]) for x in straight))
    assert ", not " in next(faults).problem


@pytest.mark.parametrize(("at_end", "offset"), [(True, 24), (False, -1)])
def test_a_guard_page_stops_a_read_one_byte_outside(at_end, offset):
    code = (
        "import ctypes, guard_pages, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"block = guard_pages.fenced(24, {at_end}); ctypes.string_at(block.ctypes.data + {offset}, 1)"
    )
    ended = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent)
    assert -ended.returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_idle_lanes_stay_inside_the_rows_that_they_hold(monkeypatch):
    def scaled_by_the_diagonal(a):
        c = np.cos(a.T)
        return np.sum(np.diagonal(c)[:, None] * c, axis=1)

    use_guard_pages(monkeypatch)
    a = np.random.default_rng(0).normal(size=(18, 18))
    np.testing.assert_allclose(jitgrad.jit(scaled_by_the_diagonal)(a), scaled_by_the_diagonal(a))
