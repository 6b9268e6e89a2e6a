// A scatter into a small table that gives the same bits every time, which atomics on floats do not.
//
// Each warp has a copy of the table in shared memory. Lanes that want the same entry take turns, in the
// order of their numbers. Every thread of the block must make these calls together.
#pragma once
#include "folds.cuh"

namespace jg {

struct Turn {
  int entry;
  int place;    // in the queue for that entry; -1 for a lane with nothing to add
  bool shared;  // whether any lane of the warp has to wait
};

JG_DEVICE Turn take_turn(int entry, bool wanted) {
  unsigned rivals = __match_any_sync(~0u, wanted ? entry : -1);
  int place = wanted ? __popc(rivals & ((1u << threadIdx.x % 32) - 1)) : -1;
  return {entry, place, __any_sync(~0u, place > 0) != 0};
}

template <class T> struct Table {
  T* copies;
  int size;

  JG_DEVICE Table(char* memory, int size, T fill) : copies((T*)memory), size(size) {
    for (int entry = threadIdx.x % 32; entry < size; entry += 32) own()[entry] = fill;
    __syncwarp();
  }

  JG_DEVICE T* own() const { return copies + threadIdx.x / 32 * size; }

  template <class Combine> JG_DEVICE void scatter(Turn turn, T x, Combine combine) const {
    do {
      if (turn.place == 0) own()[turn.entry] = combine(own()[turn.entry], x);
      __syncwarp();
    } while (turn.shared && __any_sync(~0u, --turn.place >= 0));
  }

  // Writes the fold of all copies to `out[0]`, `out[stride]` and so on.
  template <int THREADS, class Combine> JG_DEVICE void merge(T* out, long long stride, Combine combine) const {
    __syncthreads();
    for (int entry = threadIdx.x; entry < size; entry += THREADS) {
      T x = copies[entry];
      for (int warp = 1; warp < THREADS / 32; warp++) x = combine(x, copies[warp * size + entry]);
      out[entry * stride] = x;
    }
  }
};

}  // namespace jg
