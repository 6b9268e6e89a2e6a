// The instructions that CUDA C++ has no name for, or none without a header that is slow to compile.
#pragma once
#include "scalar.cuh"

namespace jg {

// One turn of a wait for another block. That takes no instruction, but the emulator switches blocks here.
JG_DEVICE void keep_waiting() {}

JG_DEVICE unsigned short half_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

JG_DEVICE unsigned short half_bits(double x) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
  return bits;
}

JG_DEVICE float half_value(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// Starts to copy 16 bytes to shared memory. If they are not wanted, it reads nothing and writes zeros.
JG_DEVICE void start_copy(void* to, const void* source, bool wanted) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"((unsigned)__cvta_generic_to_shared(to)),
               "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
}

JG_DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups of copies but the latest few.
template <int LATEST> JG_DEVICE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
}

// A warp's tensor core adds the product of a 16 x 8 and an 8 x 8 matrix to `c`. Lane `4 * g + t` holds
// a[g + 8 * (e % 2)][t + 4 * (e / 2)], b[t + 4 * e][g] and c[g + 8 * (e / 2)][2 * t + e % 2] as its elements `e`.
JG_DEVICE void add_product(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

}  // namespace jg
