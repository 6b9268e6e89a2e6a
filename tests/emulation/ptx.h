// Stands in for kernels/ptx.cuh. A copy lands only when it is awaited, and until then its target is garbage.
#pragma once
#include "scalar.cuh"

namespace jg {

inline void keep_waiting() { emulated_wait(); }

inline unsigned short half_bits(double x) {
  const double size = __builtin_fabs(x);
  const int sign = __builtin_signbit(x) ? 0x8000 : 0, exponent = size < 0x1p-14 ? -14 : __builtin_ilogb(size);
  if (!(size < 65520)) return x != x ? 0x7FFF : sign | 0x7C00;
  return sign | ((exponent + 14) * 1024 + (int)__builtin_rint(__builtin_ldexp(size, 10 - exponent)));
}

inline float half_value(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = exponent ? __builtin_ldexp(1024 + fraction, exponent - 25) : __builtin_ldexp(fraction, -24);
  if (exponent == 31) size = fraction ? __builtin_nanf("") : __builtin_inff();
  return bits >> 15 ? -size : size;
}

struct Copies {
  struct { void* to; const void* source; unsigned group; } queue[64];
  unsigned started, landed, groups;
};
static Copies copies[1024];

inline void start_copy(void* to, const void* source, bool wanted) {
  if (((size_t)to | (size_t)source) % 16) emulated_fault("a misaligned copy");
  Copies& own = copies[threadIdx.x];
  own.queue[own.started++ % 64] = {to, wanted ? source : nullptr, own.groups};
  __builtin_memset(to, 0xFB, 16);
}

inline void close_copy_group() { copies[threadIdx.x].groups++; }

template <int LATEST> void await_copy_groups() {
  static const char zeros[16] = {};
  Copies& own = copies[threadIdx.x];
  for (; own.landed < own.started && own.queue[own.landed % 64].group + LATEST < own.groups; own.landed++) {
    auto copy = own.queue[own.landed % 64];
    __builtin_memcpy(copy.to, copy.source ? copy.source : zeros, 16);
  }
}

inline void add_product(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  const struct Operands { const double *a, *b; } own = {a, b}, *lanes[32];
  __builtin_memcpy(lanes, emulated_exchange(~0u, emulated::SHUFFLE, (size_t)&own).values, sizeof lanes);
  for (int e = 0; e < 4; e++) {
    const int row = emulated::lane() / 4 + e / 2 * 8, column = emulated::lane() % 4 * 2 + e % 2;
    for (int k = 0; k < 8; k++)
      c[e] += lanes[row % 8 * 4 + k % 4]->a[row / 8 + k / 4 * 2] * lanes[column * 4 + k % 4]->b[k / 4];
  }
  __syncwarp();  // the others are still reading this lane's operands
}

}  // namespace jg
