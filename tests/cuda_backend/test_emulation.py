"""The emulator against CUDA's documented behaviour. With a GPU, the same cases hold the hardware to it."""

import struct

import emulation
import numpy as np
import pytest

from jitgrad.backends.cuda.kernel_step import DeviceKernel, launch_step
from jitgrad.backends.cuda.work import STREAM

emulated_only = pytest.mark.skipif(emulation.has_gpu(), reason="a real GPU would hang or lose its context")

SOURCE = """
#include "barrier.cuh"
extern __shared__ __align__(16) char shared[];
struct Arguments { int* out; long long which; };

extern "C" __global__ void collectives(Arguments a) {
  int t = threadIdx.x, lane = t % 32, *out = a.out + 12 * t;
  __shared__ int table[64];
  table[t] = t * t;
  __syncthreads();
  out[0] = table[63 - t];
  out[1] = __shfl_sync(~0u, t, 3, 8);
  out[2] = __shfl_xor_sync(~0u, double(t), 5);
  out[3] = __shfl_down_sync(~0u, t, 3, 16);
  out[4] = __shfl_up_sync(~0u, float(t), 2);
  out[5] = __ballot_sync(~0u, t % 5 == 0);
  out[6] = __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t != 40);
  out[7] = __match_any_sync(~0u, t % 4);
  if (lane < 8) out[8] = __shfl_xor_sync(0xffu, t, 1);
  else out[8] = __popc(__ballot_sync(~0xffu, 1));
  out[9] = __ffs(t) + 100 * __clz(t);
  out[10] = __float_as_int(fmaxf(sqrtf(t), 2.f));
  atomicAdd(a.out + 11, t);
}

extern "C" __global__ void __launch_bounds__(64) faulty(Arguments a) {
  int t = threadIdx.x;
  __shared__ int unset[64];
  if (a.which == 0) a.out[t] = unset[t] & ((int*)shared)[0];
  if (a.which == 1 && t < 5) __syncthreads();
  if (a.which == 2 && t < 5) __syncwarp();
  if (a.which == 2) __syncthreads();
  if (a.which == 3) *(int4*)a.out = *(int4*)(a.out + 1);
  if (a.which == 4) shared[t] = 1;
  if (a.which == 5) __syncwarp(1);
  if (a.which == 6) a.out[t] = a.out[12 * t + 12];
}

struct Together { int* out; unsigned* arrivals; long long absent; };

extern "C" __global__ void passing(Together a) {
  __shared__ int own;
  volatile int* out = a.out;
  if (threadIdx.x == 0) own = blockIdx.x, out[blockIdx.x] = 10 * blockIdx.x;
  for (int turn = 0; turn < 3 && blockIdx.x != a.absent; turn++) {
    jg::grid_barrier(a.arrivals);
    const int theirs = out[1 - blockIdx.x];
    jg::grid_barrier(a.arrivals);
    if (threadIdx.x == 63) out[blockIdx.x] = theirs + 1 + 100 * own;
  }
}
"""


def run(cupy, symbol, which=0, threads=64, blocks=1):
    out = cupy.asarray(np.zeros((64, 12), np.int32))
    kernel = DeviceKernel(symbol, ("out",), struct.pack("q", which), blocks, threads, 16, blocks > 1)
    launch_step(SOURCE, kernel).run({"out": out.data.ptr, STREAM: cupy.cuda.get_current_stream().ptr})
    return out.get()


def test_collectives(cupy):
    t = np.arange(64)
    lane = t % 32
    expected = [
        (63 - t) ** 2,
        t // 8 * 8 + 3,
        t ^ 5,
        np.where(t % 16 < 13, t + 3, t),
        np.where(lane < 2, t, t - 2),
        np.repeat(((t % 5 == 0) << lane).reshape(2, 32).sum(axis=1), 32),
        np.where(t < 32, 2, 1),
        0x11111111 << t % 4,
        np.where(lane < 8, t ^ 1, 24),
        [(k & -k).bit_length() + 100 * (32 - k.bit_length()) for k in range(64)],
        np.maximum(np.sqrt(t, dtype="f"), 2).view("i"),
        np.where(t == 0, t.sum(), 0),
    ]
    for _ in range(2):  # the order of threads alternates
        np.testing.assert_array_equal(run(cupy, "collectives").T, np.array(expected).astype(np.int32))


@emulated_only
@pytest.mark.parametrize(
    ("which", "threads", "message"),
    [
        (1, 64, "divergent barrier"),
        (2, 64, "deadlock"),
        (3, 64, "misaligned address"),
        (4, 64, "past the end of dynamic shared memory"),
        (5, 64, "not in its own mask"),
        (6, 64, "illegal address .* thread 63"),
        (0, 96, "cannot launch"),
    ],
)
def test_faults_are_reported(cupy, which, threads, message):
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match=message):
        run(cupy, "faulty", which, threads)
    assert run(cupy, "collectives")[0, 0] == 63**2


def test_blocks_meet_at_barriers_and_keep_their_own_shared_memory(cupy):
    for _ in range(2):  # the order of blocks alternates
        assert run(cupy, "passing", -1, blocks=2)[0, :2].tolist() == [113, 203]


@emulated_only
def test_a_block_that_misses_a_barrier_is_reported(cupy):
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="deadlock: 1 blocks wait"):
        run(cupy, "passing", 1, blocks=2)


@emulated_only
def test_fresh_memory_is_garbage(cupy):
    assert (run(cupy, "faulty").ravel()[:64] < 0).all()
    assert (cupy.empty(5, np.int32).get() < 0).all()


def test_device_arrays_do_not_pass_for_numpy_arrays(cupy):
    x = cupy.arange(3.0)
    for mix in (np.asarray, lambda x: x + np.ones(3), lambda x: np.ones(3) * x, lambda x: cupy.exp(x.get())):
        with pytest.raises(TypeError):
            mix(x)
    assert {type(y) for y in (x.sum(), x[0], np.exp(x), np.cumsum(x), np.float64(2) * x)} == {cupy.ndarray}
    assert not hasattr(cupy.linalg, "svdvals")
    with pytest.raises(TypeError, match="upper"):
        cupy.linalg.cholesky(cupy.eye(2), upper=True)
