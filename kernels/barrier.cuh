// A barrier across a grid whose blocks are all resident, as a cooperative launch guarantees, and the ways
// for a loop to hear of Ctrl-C.
#pragma once
#include "ptx.cuh"

namespace jg {

// The arrivals of one round add up to 2^31, so the top bit flips when the last block has come, and the
// other bits are zero again for the next round or the next launch.
JG_DEVICE void grid_barrier(unsigned* arrivals) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    const unsigned before = atomicAdd(arrivals, blockIdx.x == 0 ? 0x80000000u - (gridDim.x - 1) : 1u);
    while (((*(volatile unsigned*)arrivals ^ before) & 0x80000000u) == 0) keep_waiting();
    __threadfence();
  }
  __syncthreads();
}

// Whether the host wants this kernel to end. Threads that meet at barriers must all get one answer.
JG_DEVICE bool thread_must_stop(const volatile unsigned* wish) { return *wish; }

JG_DEVICE bool block_must_stop(const volatile unsigned* wish) {
  __shared__ unsigned answer;
  if (threadIdx.x == 0) answer = *wish;
  __syncthreads();
  return answer;
}

JG_DEVICE bool grid_must_stop(const volatile unsigned* wish, unsigned* arrivals) {
  volatile unsigned* answer = arrivals + 1;
  if (blockIdx.x == 0 && threadIdx.x == 0) *answer = *wish;
  grid_barrier(arrivals);
  return *answer;
}

}  // namespace jg
