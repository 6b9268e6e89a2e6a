// Combining values across threads, always in the same order.
//
// A block of THREADS threads is divided into teams of TEAM neighbours, each on a row of its own. Both are
// powers of two. Every thread of the block must make these calls together.
#pragma once
#include "scalar.cuh"

namespace jg {

#define JG_COMBINER(Name, function) \
  struct Name { template <class T> JG_DEVICE T operator()(T a, T b) const { return function(a, b); } };
JG_COMBINER(Add, add)
JG_COMBINER(Multiply, multiply)
JG_COMBINER(Maximum, maximum)
JG_COMBINER(Minimum, minimum)
JG_COMBINER(BitwiseOr, bitwise_or)
JG_COMBINER(BitwiseAnd, bitwise_and)

// A sum of floats by Kahan's method. It stands for a double where those are slow, and costs as many registers.
struct Compensated {
  float total, excess;
  JG_DEVICE void operator=(double x) { total = x, keep((double)total - x); }
  JG_DEVICE operator double() const { return (double)total - excess; }
  JG_DEVICE void include(float term) {
    const float due = term - excess, before = total;
    total = before + due, keep(total - before - due);
  }
  JG_DEVICE void keep(float x) { excess = fabsf(x) <= 3e38f ? x : 0.0f; }  // or an infinity would become NaN
};

// Combines the lanes of a warp whose numbers differ only in the bits from LOW up to, but without, HIGH.
template <int LOW, int HIGH, class T, class Combine> JG_DEVICE T butterfly(T x, Combine combine) {
#pragma unroll
  for (int bit = HIGH / 2; bit >= LOW; bit /= 2) x = combine(x, (T)__shfl_xor_sync(~0u, +x, bit));
  return x;
}

// The fold of a team's values, in each of its threads.
template <int TEAM, class T, class Combine> JG_DEVICE T fold(T x, Combine combine) {
  x = butterfly<1, (TEAM < 32 ? TEAM : 32)>(x, combine);
  if constexpr (TEAM > 32) {
    constexpr int WARPS = TEAM / 32;
    __shared__ T of_warp[32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    x = butterfly<1, WARPS>(of_warp[threadIdx.x / TEAM * WARPS + threadIdx.x % WARPS], combine);
  }
  return x;
}

// In each thread of the first team, the fold over the threads that have its place in their teams.
template <int TEAM, int THREADS, class T, class Combine> JG_DEVICE T merge(T x, Combine combine) {
  x = butterfly<TEAM, 32>(x, combine);
  constexpr int STRIDE = TEAM < 32 ? 32 : TEAM;
  if constexpr (STRIDE < THREADS) {
    __shared__ T of_thread[THREADS];
    __syncthreads();
    of_thread[threadIdx.x] = x;
    __syncthreads();
    if (threadIdx.x < TEAM)
      for (int other = threadIdx.x + STRIDE; other < THREADS; other += STRIDE) x = combine(x, of_thread[other]);
  }
  return x;
}

// For a nest of one block, whose merges would otherwise be most of its code and of its time to compile.
template <int TEAM, int THREADS, class T, class Combine> __device__ __noinline__ T merge_by_call(T x, Combine combine) {
  return merge<TEAM, THREADS>(x, combine);
}

}  // namespace jg
