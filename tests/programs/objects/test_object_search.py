import copy
import functools

import numpy as np
import optree
import pytest

import jitgrad

from .judge import InvalidProgram, judge
from .kinds import ALL
from .reduction import reduced
from .writer import write_program

HISTORY = """
import numpy as np
unused = 2.0
state = {"w": np.ones(3), "history": []}
def f(p):
    t = np.sin(p[0])
    state["history"].append(t)
    state["last"] = state["w"]
    if p[1] > 1:
        raise ValueError
    return t * state["w"][0] + abs(p[2])
def calls():
    point = np.array([0.5, 0.5, 0.5])
    yield point,
    state["w"][0] = 3.0
    yield point,
    point = np.array([0.5, 2.0, 0.5])
    yield point,
    point = np.array([0.5, 0.5, 0.0])
    yield point,
"""


def stale(f):
    first = functools.cache(lambda: f(np.full(3, 0.5)))
    return lambda p: first()


def forgetful(f):
    return lambda p: (f(p), f.__globals__["state"]["history"].clear())[0]


def copying(f):
    state = f.__globals__["state"]
    return lambda p: (f(p), state.update(last=copy.copy(state["last"])))[0]


def lenient(f):
    return lambda p: f(np.minimum(p, 1))


def test_every_kind_of_part_is_used():
    used = set().union(*(write_program(0, number).kinds_left() for number in range(1000)))
    assert used >= {kind.name for kind in ALL}


def test_twins_agree_in_plain_python(monkeypatch, tmp_path):
    monkeypatch.setattr(jitgrad, "jit", lambda f: f)
    for number in range(60):
        source = write_program(0, number).source
        verdict = judge(source, tmp_path, ["jit"])
        assert verdict.fault is None and verdict.calls == source.count("yield point"), source


def test_a_kink_and_an_error_have_no_slope_to_compare(tmp_path):
    verdict = judge(HISTORY, tmp_path)
    assert (verdict.fault, verdict.calls, verdict.errors, verdict.slopes) == (None, 8, 2, 2)


@pytest.mark.parametrize(
    ("faulty_jit", "symptom", "call"),
    [
        (stale, "wrong value", 1),
        (forgetful, "wrong state", 0),
        (copying, "wrong aliases", 0),
        (lenient, "missing error", 2),
        (lambda f: lambda p: p.missing, "raises AttributeError in <lambda>", 0),
    ],
)
def test_each_symptom_is_caught(monkeypatch, tmp_path, faulty_jit, symptom, call):
    monkeypatch.setattr(jitgrad, "jit", faulty_jit)
    assert judge(HISTORY, tmp_path).fault[:3] == ("jit", call, symptom)


def test_a_slope_that_is_a_little_off_is_caught(monkeypatch, tmp_path):
    def scaled(f, right=jitgrad.value_and_grad, **options):
        both = right(f, **options)
        return lambda p: optree.tree_map(np.multiply, both(p), (1, 1.002))

    monkeypatch.setattr(jitgrad, "value_and_grad", scaled)
    assert judge(HISTORY, tmp_path).fault.symptom == "wrong slope"


def test_a_refusal_is_no_fault(monkeypatch, tmp_path):
    def refuse(p):
        raise jitgrad.TraceError("cannot trace this. Try that")

    monkeypatch.setattr(jitgrad, "jit", lambda f: refuse)
    verdict = judge(HISTORY, tmp_path)
    assert (verdict.fault, verdict.refusals) == (None, {"jit": "cannot trace this"})


def test_a_failing_program_is_cut_down(monkeypatch, tmp_path):
    def find_fault(source):
        try:
            return judge(source, tmp_path, ["jit"]).fault
        except InvalidProgram:
            return None

    monkeypatch.setattr(jitgrad, "jit", stale)
    source, fault = reduced(HISTORY, find_fault(HISTORY), find_fault, seconds=float("inf"))
    assert fault.symptom == "wrong value"
    assert not any(word in source for word in ("unused", "append", "raise"))


def test_generated_programs_behave_as_in_plain_python(tmp_path):
    slopes = 0
    for number in range(50):
        verdict = judge(write_program(0, number).source, tmp_path, is_compiled=number == 0)
        assert verdict.fault is None, f"search.py --seed 0 --only {number}: {verdict.fault}"
        slopes += verdict.slopes
    assert slopes > 100  # which refusing everything would not give
