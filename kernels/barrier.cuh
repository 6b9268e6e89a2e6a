// A barrier across a grid whose blocks are all resident, as a cooperative launch guarantees.
#pragma once
#include "scalar.cuh"

namespace jg {

// The arrivals of one round add up to 2^31, so the top bit flips when the last block has come, and the
// other bits are zero again for the next round or the next launch.
JG_DEVICE void grid_barrier(unsigned* arrivals) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    const unsigned before = atomicAdd(arrivals, blockIdx.x == 0 ? 0x80000000u - (gridDim.x - 1) : 1u);
    while (((*(volatile unsigned*)arrivals ^ before) & 0x80000000u) == 0) {}
    __threadfence();
  }
  __syncthreads();
}

}  // namespace jg
