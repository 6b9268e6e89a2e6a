"""The quick code that answers a first call, and the final code that takes its place."""

import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import optree
import pytest
from objectives import PROBLEMS, problem

import jitgrad
from jitgrad.backends.cpu import compiler, draft, loader
from jitgrad.runtime import programs


@pytest.fixture
def hold_back(monkeypatch, tmp_path):
    """All kernels come in tiers, and the final code waits for this event."""
    release, compile_ = threading.Event(), compiler.object_code

    def held(*args):
        assert threading.current_thread() is threading.main_thread() or release.wait(60)
        return compile_(*args)

    monkeypatch.setenv("JITGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "object_code", held)
    monkeypatch.setattr(draft, "compiling_threads", lambda: 2)
    monkeypatch.setattr(draft, "SMALLEST_TIERED", 0)
    monkeypatch.setattr(draft, "_WORK_PER_CHARACTER", 1 << 20)
    monkeypatch.setattr(compiler, "name_of", lambda *key, name=compiler.name_of: f"{tmp_path}{name(*key)}")
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    yield release
    release.set()
    loader.finish_compiling()


def bits(result):
    return [np.asarray(x).tobytes() for x in optree.tree_leaves(result)]


def pending():
    return [x for x in loader._libraries.values() if not x.is_final]


def ragged_sums(x):
    table = np.zeros(7, x.dtype)
    np.add.at(table, np.arange(len(x)) ** 2 % 7, np.exp(np.sin(x)) * x[::-1] + x)
    return np.sum(np.log1p(table**2)) + np.sum(np.tanh(x.reshape(17, -1).T) ** 1.5)


def test_only_so_many_drafts_wait_for_their_final_code(hold_back, monkeypatch):
    monkeypatch.setattr(loader, "_MOST_DRAFTS", 2)
    for function in np.sin, np.cos, np.tanh, np.exp:
        assert jitgrad.jit(function)(0.5) == pytest.approx(function(0.5))
    assert len(pending()) == 2


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_final_code_takes_over_with_the_same_bits(hold_back, dtype):
    gradient, x = jitgrad.value_and_grad(ragged_sums), np.linspace(0.1, 1, 17 * 19, dtype=dtype)
    quick = bits(gradient(x))
    (library,) = pending()
    hold_back.set()
    loader.finish_compiling()
    library.tiers.pop(0).unload()  # a call that still ran this code would crash
    assert bits(gradient(x)) == quick


def test_the_first_tier_gathers_and_folds_booleans(hold_back):
    def flags(table, index):
        return table[:, 1] & table[index, 2], table[:4, 0] ^ table[:4, 3], table.any(axis=0), table.all()

    table, index = np.arange(80).reshape(16, 5) % 3 == 0, np.arange(16) * 7 % 16
    assert bits(jitgrad.jit(flags)(table, index)) == bits(flags(table, index))
    assert pending()


@pytest.mark.slow
@pytest.mark.parametrize("name", list(PROBLEMS)[::3])
def test_objectives_have_the_same_bits_in_both_tiers(hold_back, name):
    objective, start = problem(name)
    gradient = jitgrad.value_and_grad(objective)
    quick = bits(gradient(start))
    hold_back.set()
    loader.finish_compiling()
    assert bits(gradient(start)) == quick


def test_a_first_tier_in_many_parts_leaves_the_interpreter_as_it_was(hold_back, monkeypatch):
    def layers(x):
        for length in (20, 23, 26):
            x = np.exp(np.sin(x[:length]).sum() / 99) * np.cumsum(np.cos(x))
        return x

    monkeypatch.setattr(draft, "_PART", 1)
    x, interval = np.linspace(0, 1, 40), sys.getswitchinterval()
    np.testing.assert_allclose(jitgrad.jit(layers)(x), layers(x), rtol=1e-12)
    assert pending()
    hold_back.set()
    loader.finish_compiling()
    assert sys.getswitchinterval() == interval


def test_a_long_kernel_gets_the_final_code_at_once(hold_back):
    def series(x):
        return jitgrad.scan(lambda s, y: (s + np.exp(-s * y), None), x[0], x)[0]

    jitgrad.explain(series, np.broadcast_to(1.0, 10**9))
    assert not pending()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_has_the_final_code(hold_back):
    jitgrad.grad(ragged_sums)(np.linspace(0.1, 1, 17 * 3))
    assert pending()
    hold_back.set()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(len(pending())))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_the_final_code_reaches_the_disk_when_the_process_exits_at_once(tmp_path):
    script = """
import numpy, jitgrad
from jitgrad.backends.cpu import compiler, draft, loader
draft.SMALLEST_TIERED = 0
{}
print(jitgrad.grad(lambda x: numpy.exp(numpy.sin(x)).sum())(numpy.zeros(40)).sum())
print(any(len(x.tiers) > 1 or not x.is_final for x in loader._libraries.values()))
"""
    (path := tmp_path / "script.py").touch()
    environment = {**os.environ, "JITGRAD_CACHE_DIR": str(tmp_path / "cache"), "JITGRAD_NUM_THREADS": "2"}
    for line, is_tiered in (("", "True"), ("compiler.object_code = None", "False")):
        path.write_text(script.format(line))
        printed = subprocess.check_output([sys.executable, path], env=environment, text=True)
        assert printed.split() == ["40.0", is_tiered]


INTERRUPTED = """
import os, signal, threading, time, numpy, jitgrad
from jitgrad.backends.cpu import compiler, draft, loader
from jitgrad.support.threads import exclusive

def slowly(source, machine, effort, compile_=compiler.object_code):
    if threading.current_thread() is not threading.main_thread():
        is_waiting.wait()
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        print("compiled", flush=True)
    return compile_(source, machine, effort)

is_waiting, draft.SMALLEST_TIERED, compiler.object_code = threading.Event(), 0, slowly
signal.signal(signal.SIGINT, signal.default_int_handler)
jitgrad.grad(lambda x: numpy.exp(numpy.sin(x)).sum())(numpy.zeros(40))
is_waiting.set()
"""
FORK = """
if os.fork() == 0:
    os._exit(not all(x.is_final for x in loader._libraries.values()))
(other := threading.Thread(target=exclusive(print), args=[os.wait()[1]], daemon=True)).start()
other.join(30)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize(
    ("ending", "printed"), [("", ["compiled"]), (FORK, ["compiled", "0"])], ids=["exit", "fork"]
)
def test_ctrl_c_does_not_cut_short_the_wait_for_the_final_code(tmp_path, ending, printed):
    (path := tmp_path / "script.py").write_text(INTERRUPTED + ending)
    environment = {**os.environ, "JITGRAD_CACHE_DIR": str(tmp_path / "cache"), "JITGRAD_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, path], env=environment, text=True).split() == printed
