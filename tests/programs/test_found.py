"""The faults that the search has found, each with its kin."""

import numpy as np
import pytest
from guard_pages import use_guard_pages

import jitgrad
from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.compiler import assembly
from jitgrad.backends.cpu.llvm_types import POINTER
from jitgrad.backends.cpu.machine import Machine


def outcome(function, *arguments):
    try:
        return repr(np.asarray(function(*arguments)))
    except OverflowError:
        return "an overflow"


@pytest.mark.parametrize(
    "function",
    [
        lambda k, n: np.where(k > 1, k, n),
        lambda k, n: np.where(k > 1, n, k),
        lambda k, n: np.select([k > 1], [k], n),
        lambda k, n: np.choose(k % 2, [k, n]),
        lambda k, n: np.concatenate([k / np.float32(2), n, 0.5], axis=None),
        lambda k, n: np.append(k, n),
    ],
)
def test_a_python_integer_beyond_an_arrays_range_is_treated_as_in_numpy(function, interpreted):
    for k, n in [(np.arange(4, dtype=np.int8), 300), (np.arange(4, dtype=np.uint8), -1)]:
        assert outcome(jitgrad.jit(function), k, n) == outcome(function, k, n)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "i8", "f4", "f8"])
def test_a_masked_load_stays_an_instruction_of_its_own(dtype):
    """One that LLVM has folded into another can lose its mask, and read past the end of a page."""
    dtype, module = np.dtype(dtype), Module(Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"))
    f, lanes = module.function("body", [POINTER] * 3), 64 // dtype.itemsize
    x = f.load(f.args[1], dtype, lanes)
    mask = x > 0
    f.store(f.args[2], f.select(mask, f.load(f.args[0], dtype, lanes, mask) + x, x))
    (read,) = [line for line in assembly(str(module), module.machine).splitlines() if "(%rdi)" in line]
    assert "vmov" in read and "{%k" in read


def test_the_hypotenuse_with_a_constant_zero_is_the_size():
    x = np.array([1.0, -3.0, 0.0, -1e-300])
    assert jitgrad.jit(lambda x: np.hypot(x, 0.0))(x).tolist() == abs(x).tolist()


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_piece_of_a_joined_array_is_not_read_beyond_its_bounds(monkeypatch, order):
    """The lanes that belong to another piece get an index too, which is then split into rows and columns."""

    def joined(stack, tail):
        return np.sin(np.concatenate([tail, stack[2, ::-1].ravel(), tail])) * 2

    def joined_later(stack, tail):
        return np.sin(np.concatenate([stack[:, ::-1].ravel()[2990:], tail])) * 2

    use_guard_pages(monkeypatch)
    stack, tail = np.asarray(np.arange(4485.0).reshape(3, 23, 65), order=order), np.ones(21)
    for function in (joined, joined_later):
        np.testing.assert_allclose(jitgrad.jit(function)(stack, tail), function(stack, tail), atol=1e-15)


def test_the_least_of_arrays_without_axes_is_a_number(interpreted):
    def countdown(x):
        return x[np.arange(3, min(np.array(1), np.array(2)) - 1, -1)]

    np.testing.assert_array_equal(jitgrad.jit(countdown)(np.arange(5.0)), [3, 2, 1])
