"""A product that is far larger than its factors is never whole, and gives what the interpreter does."""

from dataclasses import replace

import numpy as np
import pytest
from interpreting import interpret_programs
from numpy.testing import assert_allclose

import jitgrad
from jitgrad.backends import cpu, cuda
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.verifier import verify
from jitgrad.runtime import programs
from jitgrad.schedule import strips

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _narrow_strips(monkeypatch):
    monkeypatch.setattr(strips, "LEAST_HEIGHT", 8)
    monkeypatch.setattr(strips, "REPEATED_BYTES", 0)
    for module, name in ((cpu, "cpu_target"), (cuda, "cuda_target")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda x, real=real: replace(real(x), strip_bytes=1 << 16))


def attend(q, k, v):
    is_earlier = np.arange(q.shape[-2])[:, None] >= np.arange(k.shape[-2])
    scores = np.where(is_earlier, q @ np.swapaxes(k, -1, -2), -np.inf)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True) @ v


def attention(x):
    return np.sum(np.sin(attend(*x)))


def two_layers(x):
    """The heads are mixed between them, so the gradient makes the scores again."""
    for _ in range(2):
        x = x + np.tanh(attend(*x).reshape(x.shape[1:][::-1]).T)
    return np.sum(x**2)


def scanned(x):
    return np.sum(jitgrad.scan(lambda q, s: (s * attend(q, x[1], x[2]), s), x[0], np.ones(3))[0] ** 2)


def both_ways(x):
    scores = x[0] @ x[1].T
    return np.sum(np.log(np.exp(scores).sum(axis=0)) ** 2) + np.sum(scores.max(axis=1) ** 2)


def compared(loss, x, put, monkeypatch):
    function = jitgrad.value_and_grad(loss)
    found, scratch = function(put(x)), jitgrad.explain(function, put(x)).scratch_bytes
    interpret_programs(monkeypatch)
    for ours, theirs in zip(found, jitgrad.value_and_grad(lambda x: loss(x))(x), strict=True):
        assert_allclose(ours.get() if hasattr(ours, "get") else ours, theirs, rtol=1e-10, atol=1e-11)
    return scratch / (x[0, ..., 0].nbytes * x.shape[-2])


@pytest.mark.parametrize("shape", [(9, 68, 8), (191, 8)], ids=["heads", "rows"])
def test_attention(put, monkeypatch, shape):
    loops, real = [], strips._loop
    monkeypatch.setattr(strips, "_loop", lambda *arguments: loops.append(arguments) or real(*arguments))
    compared(attention, rng.normal(size=(3, *shape)), put, monkeypatch)
    assert {plan.extent for *_, plan in loops} == {shape[0]}


def test_a_moderate_product_is_in_strips_only_if_it_is_made_once(monkeypatch):
    monkeypatch.setattr(strips, "REPEATED_BYTES", 1 << 30)
    x = rng.normal(size=(3, 604, 8))
    once, twice = (jitgrad.explain(jitgrad.grad(f), x).scratch_bytes for f in (attention, both_ways))
    assert once < 8 * 604**2 < twice


@pytest.mark.parametrize(
    ("loss", "shape"),
    [(attention, (600, 8)), (two_layers, (2, 601, 7)), (scanned, (601, 8)), (both_ways, (603, 8))],
)
@pytest.mark.slow
def test_the_product_is_never_whole(monkeypatch, loss, shape):
    assert compared(loss, rng.normal(size=(3, *shape)), np.array, monkeypatch) < 0.5


STEPS = [
    lambda a, b: a @ b.swapaxes(1, 2) / 9,
    lambda a, b: a @ b / 9,
    lambda a, b: a.swapaxes(1, 2) @ b / 9,
    lambda a, b: np.sin(a) * b,
    lambda a, b: a - b.swapaxes(1, 2),
    lambda a, b: np.where(b > 0, np.sqrt(b) * a, 1),
    lambda a, b: a - b.max(axis=2, keepdims=True),
    lambda a, b: a * b.mean(axis=1, keepdims=True),
    lambda a, b: a + b.min(axis=0),
    lambda a, b: a * np.cos(b).mean(),
    lambda a, b: a * np.diagonal(b, axis1=1, axis2=2)[..., None],
    lambda a, b: a[:, ::-1] + b[0],
    lambda a, b: np.sort(a),
]


def random_loss(seed, x):
    def values_of(x):
        values = [x[0], x[1], x[2], x[0] @ x[1].swapaxes(1, 2)]
        for step, first, second in chosen:
            values.append(STEPS[step](values[-1 - first], values[-1 - second]))
        return values

    chosen = []
    for choice in np.random.default_rng(seed).integers([len(STEPS), 2, 4], size=(seed % 9, 3)).tolist():
        chosen.append(choice)
        try:
            with np.errstate(invalid="ignore"):
                values_of(x)
        except ValueError:
            chosen.pop()
    return lambda x: sum(np.sum(np.sin(y)) for y in values_of(x)[-2:])


def test_random_work_on_a_product(interpreted, monkeypatch, seeds=range(24)):
    interpreting, verdicts = programs.compile_graph, []
    target = replace(cpu.cpu_target(cpu.host()), strip_bytes=4096)
    monkeypatch.setattr(strips, "fuses", lambda *_: False)
    monkeypatch.setattr(strips, "LEAST_HEIGHT", 2)

    def build(graph, *others):
        verify(changed := graph.with_roots(strips.in_strips(graph.roots, target)))
        for ours, theirs in zip(
            *(evaluate(g.roots, {g.inputs[0]: x}) for g in (changed, graph)), strict=True
        ):
            assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, err_msg=f"seed {seed}")
        verdicts.append(changed.roots != graph.roots)
        return interpreting(graph, *others)

    monkeypatch.setattr(programs, "compile_graph", build)
    for seed in seeds:
        x = np.random.default_rng(seed).normal(size=(3, *[(2, 37, 2), (9, 20, 2)][seed % 2]))
        jitgrad.value_and_grad(random_loss(seed, x))(x)
    assert len(seeds) / 4 < sum(verdicts) < len(verdicts)


def test_a_length_that_changes():
    function = jitgrad.jit(lambda x: (attention(x), both_ways(x)))
    for n in (400, 411, 433, 416, 390):
        x = rng.normal(size=(3, n, 8))
        assert_allclose(function(x), (attention(x), both_ways(x)), rtol=1e-10)
    assert jitgrad.explain(function, x).scratch_bytes < 4 * n * n
