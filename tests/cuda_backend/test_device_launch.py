"""Plans with kernels written by hand, through the launcher."""

import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitgrad.backends.cuda import compiler
from jitgrad.backends.cuda.device import limits, require_cupy
from jitgrad.backends.cuda.kernel_step import DeviceKernel
from jitgrad.backends.cuda.launch import load
from jitgrad.ir.graph import CheckFailed
from jitgrad.ir.library import Invocation, Routine
from jitgrad.schedule.memory import Array, Storage, allocate
from jitgrad.schedule.plan import Kernel, LibraryCall, Plan

F32, F64, I64 = np.dtype("float32"), np.dtype("float64"), np.dtype("int64")

SOURCE = """
extern __shared__ __align__(16) char shared[];
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

struct Scale { const float* x; const double* factor; float* y; long long n, stride; };
extern "C" __global__ void scale(Scale a) {
  EACH(i, a.n) a.y[i] = a.x[i * a.stride] * float(*a.factor);
}

struct Add { const float4 *x, *y; float4* z; long long n; };
extern "C" __global__ void add(Add a) {
  EACH(i, a.n / 4) {
    float4 x = a.x[i], y = a.y[i];
    a.z[i] = make_float4(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w);
  }
}

struct Reverse { const float* x; float* y; long long n; };
extern "C" __global__ void reverse(Reverse a) {
  EACH(i, a.n) ((float*)shared)[i] = a.x[i];
  __syncthreads();
  EACH(i, a.n) a.y[i] = ((float*)shared)[a.n - 1 - i];
}

struct Check { const long long* x; long long* status; };
extern "C" __global__ void check(Check a) {
  if (*a.x < 0) a.status[0] = 3, a.status[1] = *a.x;
}
"""


def launch(symbol, arrays, *numbers, blocks=2, shared_bytes=0):
    parameters = struct.pack(f"{len(numbers)}q", *numbers)
    return DeviceKernel(symbol, tuple(x.storage for x in arrays), parameters, blocks, 64, shared_bytes)


def program(inputs, outputs, steps, status=None, constants=(), scratch=()):
    offsets, size = {}, 0
    for array in scratch:
        offsets[array.storage], size = size, size + -(-array.storage.nbytes // 256) * 256
    planned = [step if isinstance(step, LibraryCall) else Kernel([]) for step in steps]
    kernels = {key: step for key, step in zip(planned, steps, strict=True) if key is not step}
    return load(Plan(inputs, outputs, status, dict(constants), offsets, size, planned), SOURCE, kernels)


def scaling(n, stride=1):
    x, factor, y = Array(Storage(4 * n), F32, (n,), (stride,)), allocate((), F64), allocate((n,), F32)
    return program((x, factor), (y,), [launch("scale", (x, factor, y), n, stride)])


def affine(n):
    """`x * factor + arange(n) + x`, by way of scratch and a constant."""
    factor = allocate((), F64)
    x, ramp, scaled, shifted, y = (allocate((n,), F32) for _ in range(5))
    steps = [
        launch("scale", (x, factor, scaled), n, 1),
        launch("add", (scaled, ramp, shifted), n),
        launch("add", (shifted, x, y), n),
    ]
    constants = {ramp.storage: np.arange(n, dtype=F32)}
    return program((x, factor), (y,), steps, constants=constants, scratch=(scaled, shifted))


@pytest.mark.parametrize("n", [0, 8, 100_000])
def test_steps_share_scratch_and_results_are_fresh(cupy, n):
    run, x = affine(n), np.arange(n, dtype=F32)
    factors = [2.0, 2.0, np.float64(3), cupy.asarray(4.0), 3.0, 0.0]
    results = [run(cupy.asarray(x), factor)[0] for factor in factors]
    for result, factor in zip(results, factors, strict=True):
        np.testing.assert_array_equal(result.get(), x * F32.type(float(factor) + 2), strict=True)


def test_inputs_of_another_kind_are_declined(cupy):
    run, x = scaling(4), cupy.ones(4, F32)
    for other in (x.get(), x[:3], x.astype(F64), cupy.ones(8, F32)[::2], 1.0):
        assert run(other, 1.0) is None
    for other in (1, True, np.float32(1), np.array(1.0), cupy.ones(1), None):
        assert run(x, other) is None
    assert run(x) is None
    assert scaling(1)(x[::5], 2.0)[0].get() == [2]


@pytest.mark.parametrize("start", [1, 2, 3])
def test_misaligned_inputs_are_copied(cupy, start):
    host = np.arange(40, dtype=F32)
    x = cupy.asarray(host)
    (result,) = affine(8)(x[start : start + 8], 1.0)
    np.testing.assert_array_equal(result.get(), 2 * host[start : start + 8] + np.arange(8))
    (result,) = scaling(5, -3)(x[12 + start :: -3][:5], 1.0)
    np.testing.assert_array_equal(result.get(), host[12 + start :: -3][:5])


def test_denormals_survive(cupy):
    tiny = np.array([1e-40, 1e-38], F32)
    np.testing.assert_array_equal(scaling(2)(cupy.asarray(tiny), 0.5)[0].get(), tiny * F32.type(0.5))


def test_shared_memory_beyond_the_default_limit(cupy):
    def reverser(n):
        x, y = allocate((n,), F32), allocate((n,), F32)
        run = program((x,), (y,), [launch("reverse", (x, y), n, blocks=1, shared_bytes=4 * n)])
        return lambda: np.testing.assert_array_equal(
            run(cupy.arange(n, dtype=F32))[0].get(), np.arange(n)[::-1]
        )

    large, small = reverser(limits().shared_per_block // 4), reverser(10)
    for check in (large, small, large):
        check()


def test_a_failed_check_raises_and_the_next_call_works(cupy):
    x, status = allocate((), I64), allocate((2,), I64)
    run = program((x,), (), [launch("check", (x, status), blocks=1)], status=status)
    with pytest.raises(CheckFailed) as failure:
        run(-7)
    assert (failure.value.index, failure.value.detail) == (3, -7)
    assert run(7) == ()
    assert run(2**63) is None


def test_library_calls_get_views_and_full_precision(cupy):
    settings, seen = cupy._core._routines_linalg, []

    def product(xp, out, a, b, *, factor):
        seen.append(settings.get_compute_type("f"))
        out[0][...] = factor * (a @ b)

    x, y = allocate((3, 3), F32), allocate((2, 2), F32)
    a, b = x._replace(shape=(2, 3), offset=3), x._replace(shape=(3, 2), strides=(-1, 3), offset=2)
    invocation = Invocation(Routine("product", product), (("factor", 2),), ())
    run = program((x,), (y,), [LibraryCall(invocation, (a, b), (y,)) for _ in range(2)])
    host, before = np.arange(9, dtype=F32).reshape(3, 3), settings.get_compute_type("f")
    settings.set_compute_type("f", settings.COMPUTE_TYPE_TF32)
    try:
        for _ in range(2):
            np.testing.assert_array_equal(run(cupy.asarray(host))[0].get(), 2 * host[1:] @ host.T[::-1, :2])
        assert settings.get_compute_type("f") == settings.COMPUTE_TYPE_TF32
    finally:
        settings.set_compute_type("f", before)
    assert seen == [settings.COMPUTE_TYPE_DEFAULT] * 4


def test_threads_and_streams_do_not_mix(cupy):
    run, host = affine(64), np.arange(64, dtype=F32)

    def work(factor):
        with cupy.cuda.Stream(non_blocking=True) if factor % 2 else cupy.cuda.Stream.null:
            x = cupy.asarray(host)
            results = [run(x, float(factor + k))[0] for k in range(20)]
            return all(np.array_equal(y.get(), host * (factor + k + 2)) for k, y in enumerate(results))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12)))


def test_a_call_runs_where_its_inputs_are(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    run = scaling(4)
    with cupy.cuda.Device(1):
        x = cupy.ones(4, F32)
    (y,) = run(x, 2.0)
    assert (y.device.id, cupy.cuda.runtime.getDevice(), y.get().tolist()) == (1, 0, [2] * 4)
    with pytest.raises(ValueError, match="GPUs 1 and 0"):
        run(x, cupy.asarray(2.0))


def test_a_module_is_compiled_once(cupy, monkeypatch):
    compiler.function(SOURCE, "add")
    compiler._module.cache_clear()
    monkeypatch.setattr(compiler, "_compile", None)
    assert scaling(1)(cupy.ones(1, F32), 3.0)[0].get() == [3]


def test_a_compile_error_shows_the_log(cupy):
    with pytest.raises(RuntimeError, match='"nonsense" is undefined'):
        compiler.function("nonsense x;", "x")


def test_a_missing_cupy_or_gpu_is_explained(cupy, monkeypatch):
    def no_device():
        raise cupy.cuda.runtime.CUDARuntimeError(100)

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", no_device)
    with pytest.raises(RuntimeError, match="no usable GPU"):
        require_cupy()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="needs a GPU and CuPy"):
        require_cupy()
