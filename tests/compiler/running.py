"""Runs a graph on a back end, and compares it with the interpreter."""

import importlib

import emulation
import numpy as np

from jitgrad.ir.interpreter import interpret


def to_device(array):
    """A copy on the GPU with the same strides."""
    cupy = emulation.enable()
    if array.base is not None and array.ndim and array.strides[0] < 0:
        return cupy.asarray(array.base)[::-1, ..., 1]
    return cupy.asarray(array.T.copy()).T if array.flags.f_contiguous else cupy.asarray(array)


def compile_for(graph, arrays, device):
    arrays = [to_device(x) if device == "cuda" else x for x in map(np.asarray, arrays)]
    strides = [tuple(stride // x.itemsize for stride in x.strides) for x in arrays]
    return importlib.import_module(f"jitgrad.backends.{device}").compile_graph(graph, strides), arrays


def run_on(graph, arrays, device):
    program, placed = compile_for(graph, arrays, device)
    return [x.get() if device == "cuda" else x for x in program.run(*placed)]


def assert_matches_interpreter(graph, arrays, device, tolerance):
    for got, wanted in zip(run_on(graph, arrays, device), interpret(graph, arrays), strict=True):
        slack = tolerance * max(1, np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) if tolerance else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=slack, strict=True)


def pretend_inputs_are_large(monkeypatch):
    """Shrinks the targets' thresholds, so that small arrays take the parallel paths of large ones."""
    monkeypatch.setattr("jitgrad.backends.cpu.target.CHUNK_WORK", 200)
    monkeypatch.setattr("jitgrad.backends.cuda.target.SMALL_WORK", 2000)
    monkeypatch.setattr("jitgrad.backends.cuda.target.BUSY_THREADS", 16)
    monkeypatch.setattr("jitgrad.schedule.recompute.PAIR_BYTES", 10_000)
