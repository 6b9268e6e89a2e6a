"""What the scheduler promises: few passes, little memory, accurate sums, and reusable code."""

import sys

import numpy as np
import pytest

import jitgrad
from jitgrad import explain, grad, value_and_grad
from jitgrad.backends import cuda
from jitgrad.backends.cpu import compiler
from jitgrad.backends.cpu.emit_module import ModuleWriter
from jitgrad.backends.cpu.machine import Machine
from jitgrad.backends.cuda.device import Limits
from jitgrad.schedule.scheduler import schedule


def passes(plan):
    return [kernel for kernel in plan.kernels if kernel.workers > 1]


def softmax_loss(logits, labels):
    top = np.max(logits, axis=1, keepdims=True)
    total = np.log(np.sum(np.exp(logits - top), axis=1)) + top[:, 0]
    return np.mean(total - np.take_along_axis(logits, labels[:, None], axis=1)[:, 0])


def pair_energy(x):
    return np.sum(1 / np.sqrt(np.sum((x[:, None] - x[None]) ** 2, axis=-1) + 0.1))


ONE_PASS = {
    "shifted slices": (lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2), [(1_000_003,)]),
    "a loss under a root": (
        lambda p, t: np.sqrt(np.mean((np.exp(-p[0] * t) - p[1]) ** 2)),
        [(2,), (1_000_000,)],
    ),
    "a skinny product": (lambda w, x: np.sum(np.tanh(x @ w)), [(24,), (50_000, 24)]),
    "normalised rows": (
        lambda x: np.sum(np.sin((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True))),
        [(1000, 700)],
    ),
    "narrow rows": (
        lambda x: np.sum(np.cos(x[:, :2] / x[:, 2:]) * np.linalg.norm(x, axis=1)[:, None]),
        [(300_000, 3)],
    ),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_forward_and_backward_make_one_pass(name, put):
    loss, shapes = ONE_PASS[name]
    arrays = [np.ones(shape) for shape in shapes]
    plan = explain(value_and_grad(loss), *map(put, arrays))
    assert sum(max(nest.work for nest in kernel.nests) > arrays[-1].size for kernel in plan.kernels) == 1
    assert plan.scratch_bytes < arrays[-1].nbytes / 10


def test_row_sums_that_return_through_small_work_share_the_pass():
    def beam(p, direction):
        phase = direction @ p[:2] + p[2]
        return np.sum((np.mean(np.cos(phase), axis=1) ** 2 + np.mean(np.sin(phase), axis=1) ** 2 - 1) ** 2)

    plan = explain(value_and_grad(beam), np.ones((3, 1500)), np.ones((2200, 2)))
    assert sum(max(nest.work for nest in kernel.nests) > 20 * 1500 * 2200 for kernel in plan.kernels) == 1


def test_many_readers_of_many_pieces_wait_for_them_all(put):
    arrays = [put(np.full(20, float(n))) for n in range(40)]
    found = jitgrad.jit(lambda xs: list(np.sqrt(np.stack(xs[::-1])) + np.stack(xs).sum(axis=0)))(arrays)
    assert [float(x[-1]) for x in found] == list(np.sqrt(np.arange(40.0)[::-1]) + 780)


@pytest.mark.parametrize(("ufunc", "dtype"), [(np.add, "f8"), (np.maximum, "f4"), (np.add, "i2")])
def test_a_long_scatter_loses_none_of_its_last_terms(ufunc, dtype):
    def scattered(x, index):
        ufunc.at(table := np.zeros(1000, dtype), index, x)
        return table

    compiled = jitgrad.jit(scattered)
    for size in (100_003, 102_400):
        x, index = (np.arange(size) // 7).astype(dtype), np.arange(size) ** 2 % 1000
        np.testing.assert_array_equal(compiled(x, index), scattered(x, index))


def test_picking_labels_needs_no_scatter(put):
    plan = explain(value_and_grad(softmax_loss), put(np.ones((2000, 500))), put(np.zeros(2000, int)))
    assert len(passes(plan)) == 1
    assert plan.scratch_bytes < 50_000


@pytest.mark.parametrize("features", [3, 40])
def test_pairs_are_never_stored(features, put):
    assert explain(value_and_grad(pair_energy), put(np.ones((20_000, features)))).scratch_bytes < 100e6


def test_each_kernel_says_why_it_ends():
    def standardised(x):
        spread = np.sum(x * x)
        return np.sum(np.exp(x / spread))

    kernels = explain(jitgrad.jit(standardised), np.ones(1_000_000)).kernels
    assert "test_schedule.py" in kernels[0].describe()
    assert any("needs the finished" in k.reason and "test_schedule.py" in k.reason for k in kernels)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**21,), None), ((3, 2**19), 1), ((2**10, 2**11), 1), ((2**19, 3), 0)]
)
def test_long_float32_sums_are_accurate(shape, axis, put):
    x = np.full(shape, 0.1, "f")
    got = jitgrad.jit(lambda x: np.sum(x, axis=axis))(put(x))
    assert got.dtype == np.float32
    np.testing.assert_allclose(got.tolist(), x.astype(float).sum(axis), rtol=5e-7)


def test_a_product_is_not_fused_into_an_exact_difference(put):
    a = np.random.default_rng(0).random(100)
    got = jitgrad.jit(lambda a, b: np.sqrt(a * a - b * b))(put(a), put(a.copy()))
    assert got.tolist() == [0.0] * 100


def test_a_recomputed_value_has_the_same_bits(put):
    """The maximum's position is found by comparison, in another kernel than the one that found its value."""
    x = np.random.default_rng(0).normal(size=(30_000, 3))
    g = grad(lambda x: np.max(np.sum(np.exp(x) * x + x * x, axis=1)))(put(x))
    assert np.flatnonzero(np.any(g.tolist(), axis=1)).tolist() == [
        np.argmax(np.sum(np.exp(x) * x + x * x, axis=1))
    ]


def test_new_lengths_reuse_the_code(put):
    f = value_and_grad(lambda w, x, y: np.mean((np.tanh(x @ w) - y) ** 2))
    lengths = range(50_000, 51_000, 37)
    codes = {tuple(explain(f, put(np.ones(5)), put(np.ones((n, 5))), put(np.ones(n))).code) for n in lengths}
    assert len(codes) <= 4


def test_a_long_chain_compiles_without_recursion():
    def steps(x, count):
        return x if count == 0 else steps(np.sin(x) + 0.5 * x, count - 1)

    def loss(x):
        for block in [100] * 15:
            x = steps(x, block)
        return np.sum(x)

    x = np.linspace(1, 2, 40)
    np.testing.assert_allclose(jitgrad.jit(loss)(x), loss(x), rtol=1e-12)


@pytest.mark.parametrize(
    ("machine", "instruction"),
    [
        (
            Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512dq,+avx512vl,+avx2,+fma"),
            "zmm",
        ),
        (Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"), "ymm"),
        (Machine("x86_64-unknown-linux-gnu", "x86-64", ""), "mulpd"),
        (Machine("aarch64-unknown-linux-gnu", "generic", "+neon"), ".2d"),
    ],
)
def test_code_is_vectorised_for_other_processors(machine, instruction, monkeypatch):
    monkeypatch.setattr("jitgrad.backends.cpu.host", lambda: machine)
    monkeypatch.setattr("jitgrad.backends.cpu.load", lambda *_: None)
    monkeypatch.setattr("jitgrad.runtime.programs._programs", type(jitgrad.runtime.programs._programs)())
    plan = explain(value_and_grad(softmax_loss), np.ones((301, 77)), np.zeros(301, int)).program.plan
    assert instruction in compiler.assembly(ModuleWriter(machine).finish(plan).source, machine)


def test_long_straight_line_code_compiles_for_other_processors():
    plan = explain(lambda x: tuple(map(x.__mul__, range(2, 200))), 1.5).program.plan
    machine = Machine("aarch64-unknown-linux-gnu", "generic", "+neon")
    source = ModuleWriter(machine).finish(plan).source
    assert "callbr" in source
    assert "fmul" in compiler.assembly(source, machine)


def test_a_scatter_whose_reads_fold_away(put):
    def unchanged(x, places):
        table = np.zeros(15)
        table[places % 15] = table
        return np.sum(table) + x.sum()

    value, gradient = value_and_grad(unchanged)(put(np.ones(7)), put(np.arange(15)[::-1]))
    assert (float(value), gradient.tolist()) == (7.0, [1.0] * 7)


def test_a_kernels_arguments_fit_a_gpu(monkeypatch):
    def chain(x, links=60):  # a recursion, which is not rolled
        a = chain(x, links - 1) if links > 1 else x
        return np.sin(a) * x + a * (0.5 + 1e-6 * links)

    def arguments(graph, strides, device):
        plan = schedule(graph, strides, cuda.cuda_target(Limits(132, 232448, 50 << 20, True, False)))
        kernels = cuda.emit_module(plan).kernels.values()
        words.extend(len(kernel.storages) + len(kernel.parameters) // 8 for kernel in kernels)
        raise InterruptedError

    words = []
    monkeypatch.setattr("jitgrad.schedule.rows.MOST_ACCESSES", 100)
    monkeypatch.setattr("jitgrad.schedule.kernels.MOST_STORAGES", 130)
    monkeypatch.setitem(vars(sys.modules[cuda.emit_module.__module__]), "ARGUMENT_WORDS", 140)
    monkeypatch.setattr("jitgrad.runtime.programs.compile_graph", arguments)
    with pytest.raises(InterruptedError):
        grad(chain)(0.5)
    assert 130 < max(words) <= 140
