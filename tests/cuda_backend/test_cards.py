"""The GPUs that people own: each gets a plan of its own that fits it, or a clear refusal."""

import emulation
import numpy as np
import optree
import pytest
from emulation import cuda_api, toolchain
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import jitgrad
from bench.workload import select
from jitgrad.backends import cuda
from jitgrad.backends.cuda import compiler, device
from jitgrad.backends.cuda.device import Limits
from jitgrad.runtime import programs

emulated_only = pytest.mark.skipif(emulation.has_gpu(), reason="changes the emulated GPU")

# Compute capability, multiprocessors, kilobytes of shared memory for a block, and megabytes of cache.
CARDS = {
    "T4": (75, 40, 64, 4),
    "A100": (80, 108, 163, 40),
    "L4": (89, 58, 99, 48),
    "H100": (90, 132, 227, 50),
    "B200": (100, 148, 227, 126),
    "RTX 5090": (120, 170, 99, 96),
}
WORKLOADS = {workload.name: workload for workload in select("gradients") if not workload.scans}
IN_EVERY_RUN = dict(
    zip(CARDS, ["multilevel", "layer_norm", "n_body", "logistic", "springs", "curve_fit"], strict=True)
)


class Emitted(Exception):
    pass


@pytest.mark.parametrize(
    ("card", "name"),
    [
        pytest.param(card, name, marks=[] if IN_EVERY_RUN[card] == name else [pytest.mark.slow])
        for card in CARDS
        for name in WORKLOADS
    ],
)
def test_the_kernels_compile_for_each_card_and_fit_it(card, name, monkeypatch):
    capability, multiprocessors, kilobytes, megabytes = CARDS[card]
    has_slow_float64 = capability not in (80, 90, 100)
    limits = Limits(multiprocessors, kilobytes << 10, megabytes << 20, capability == 90, has_slow_float64)

    def load(plan, source, kernels, card):
        raise Emitted(source, kernels.values())

    monkeypatch.setattr(cuda, "limits", lambda gpu: limits)
    monkeypatch.setattr(cuda, "load", load)
    monkeypatch.setattr(
        programs, "compile_graph", lambda graph, strides, _: cuda.compile_graph(graph, strides)
    )
    workload = WORKLOADS[name]
    loss, parameters, data = workload.build(np, np.random.default_rng(0), *workload.sizes["cpu"])
    arguments = optree.tree_map(lambda x: x.astype("f4") if x.dtype.kind == "f" else x, (parameters, *data))
    with pytest.raises(Emitted) as emitted:
        jitgrad.value_and_grad(loss)(*arguments)
    source, kernels = emitted.value.args
    needs = toolchain.resources(source, compiler.headers(), (*compiler.OPTIONS, f"-arch=sm_{capability}"))
    assert kernels
    for kernel in kernels:
        need = needs[kernel.symbol]
        assert need["static_shared"] + kernel.shared_bytes <= limits.shared_per_block
        assert need["registers"] * kernel.threads <= 65536 and kernel.threads <= need["max_threads"]


@pytest.fixture
def second_gpu(cupy, monkeypatch):
    """Makes emulated GPU 1 differ from GPU 0, and gives a function that copies an array to it."""

    def install(**attributes):
        monkeypatch.setitem(cuda_api.CARDS, 1, attributes)
        device._limits.cache_clear()

        def put(array):
            with cupy.cuda.Device(1):
                return cupy.asarray(array)

        return put

    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    yield install
    device._limits.cache_clear()


@emulated_only
def test_each_gpu_gets_its_own_plan_and_a_slow_one_sums_without_float64(cupy, second_gpu):
    put, x = (
        second_gpu(capability="89", SingleToDoublePrecisionPerfRatio=64),
        np.full((1 << 19, 3), 0.1, "f4"),
    )
    x[::7] *= 1.37
    sums = jitgrad.jit(lambda x: (x.sum(), x.sum(axis=0)[0], (x * x).ravel().sum()))
    exact = sums.__wrapped__(x.astype(float))
    for array in (cupy.asarray(x), put(x), cupy.asarray(x), put(x)):
        assert_allclose([float(total) for total in sums(array)], exact, rtol=1.2e-7)
        program = sums.dispatcher.variants[0].program
        assert any("Compensated" in code for code in program.code.values()) == (array.device.id == 1)
        assert jitgrad.explain(sums, array).program is program
    for special in (np.inf, -np.inf, np.nan):
        x[5] = special
        assert_array_equal([float(total) for total in sums(put(x))], sums.__wrapped__(x))


@emulated_only
def test_a_card_that_is_too_old_is_refused_and_the_others_still_work(cupy, second_gpu):
    put, double = second_gpu(capability="61"), jitgrad.jit(lambda x: 2 * x)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"GPU 1 has compute capability 6\.1"):
            double(put(np.ones(3)))
        assert double(cupy.ones(3)).tolist() == [2, 2, 2]


def test_the_architecture_is_one_that_nvrtc_knows():
    assert [compiler.architecture(card, (75, 80, 90)) for card in (80, 89, 120)] == [
        "sm_80",
        "compute_80",
        "compute_90",
    ]
    with pytest.raises(RuntimeError, match="`cuda12` extra"):
        compiler.architecture(70, (75, 80, 90))


def test_an_old_cupy_is_refused(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "14.2.0")
    with pytest.raises(RuntimeError, match=r"needs CuPy 14\.3 or newer, not 14\.2\.0"):
        jitgrad.jit(np.arcsinh, device="cuda")(np.ones(3))


@pytest.mark.parametrize(("shape", "axis"), [((3000,), 0), ((1500, 40), 0)])
def test_a_sharp_filter_keeps_its_digits(cupy, shape, axis):
    b, a = signal.butter(6, 0.02)
    x, weights = np.random.default_rng(0).normal(size=(2, *shape))

    def loss(x, weights):
        y = signal.lfilter(b, a, x, axis)
        return np.sum(y * weights), y

    both = jitgrad.grad(loss, has_aux=True)
    gradient, y = both(cupy.asarray(x), cupy.asarray(weights))
    assert_allclose(y.get(), signal.lfilter(b, a, x, axis), atol=1e-7)
    assert_allclose(gradient.get(), signal.lfilter(b, a, weights[::-1], axis)[::-1], atol=1e-7)
    plan = jitgrad.explain(both, cupy.asarray(x), cupy.asarray(weights))
    assert len(plan.numbers) == len(plan.kernels) and not any(x.needs_barriers for x in plan.kernels)


@pytest.mark.parametrize(
    "feedback", [[0.5], [0.3 + 0.4j, -0.1j], [0] * 40 + [0.9]], ids=["first", "complex", "comb"]
)
def test_other_filters(cupy, feedback):
    x, a = np.random.default_rng(0).normal(size=(2, 3, 130)), np.array([1, *feedback])
    found = jitgrad.jit(lambda a, x: signal.filtfilt([1.0, 0.5], a, x))(cupy.asarray(a), cupy.asarray(x))
    assert_allclose(found.get(), signal.filtfilt([1.0, 0.5], a, x), rtol=1e-9, atol=1e-11)
