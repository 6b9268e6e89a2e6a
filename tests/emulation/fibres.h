// What emulated kernels ask of the scheduler in fibres.cpp.
#pragma once

struct Dimensions {
  unsigned x, y, z;
};

// What the lanes of a warp offered to one collective call, and which of them took part.
struct Exchange {
  const unsigned long long* values;
  unsigned present;
};

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
void emulated_barrier(int line);
void emulated_wait();
Exchange emulated_exchange(unsigned mask, int kind, unsigned long long value);
[[noreturn]] void emulated_fault(const char* format, ...);
}
