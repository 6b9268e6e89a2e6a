// float16 as NumPy has it: each operation is done in float32, and its result is rounded.
#pragma once
#include "ptx.cuh"

namespace jg {

struct Half {
  unsigned short bits;

  Half() = default;
  JG_DEVICE Half(float x) : bits(half_bits(x)) {}
  template <class T> JG_DEVICE Half(T x) : bits(half_bits((double)x)) {}
  JG_DEVICE operator float() const { return half_value(bits); }
};

JG_DEVICE Half add(Half a, Half b) { return add((float)a, (float)b); }
JG_DEVICE Half multiply(Half a, Half b) { return multiply((float)a, (float)b); }

}  // namespace jg
