// The part of CUDA C++ that jitgrad's kernels use, for g++. It includes no system header, to compile fast.
#pragma once
#include "fibres.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
// Every fibre runs on the launching thread, and a module's thread-locals are easy to find and to poison.
#define __shared__ thread_local
#define __syncthreads() emulated_barrier(__LINE__)

using size_t = decltype(sizeof 0);
constexpr int warpSize = 32;

extern "C" char* emulated_static_shared() {
  static __shared__ char anchor;
  return &anchor;
}

namespace emulated {

enum Kind { SYNC, SHUFFLE, SHUFFLE_XOR, SHUFFLE_DOWN, SHUFFLE_UP, BALLOT, ANY, ALL, MATCH };

template <class Arguments> void call(void (*kernel)(Arguments), void* packed) {
  Arguments arguments;
  __builtin_memcpy((void*)&arguments, packed, sizeof arguments);
  kernel(arguments);
}

template <class To, class From> To bits(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

inline int lane() { return threadIdx.x % 32; }
inline int group(int width) { return lane() & -width; }

// The value of a lane that takes no part is undefined, so it is garbage here.
template <class T> T shuffle(unsigned mask, Kind kind, T value, int source) {
  Exchange all = emulated_exchange(mask, kind, bits<unsigned long long>(value));
  return bits<T>(all.present >> source & 1 ? all.values[source] : 0xFBFBFBFBFBFBFBFB);
}

inline unsigned lanes_with(unsigned mask, Kind kind, unsigned long long offered, unsigned long long wanted) {
  Exchange all = emulated_exchange(mask, kind, offered);
  unsigned found = 0;
  for (int k = 0; k < 32; k++) found |= unsigned(all.values[k] == wanted) << k;
  return found & all.present;
}

template <class T> T replace(T* address, T value) {
  T old = *address;
  *address = value;
  return old;
}

template <class T> struct Same {
  using Type = T;
};

}  // namespace emulated

// `+value` promotes narrow types, as CUDA's overloads do.
template <class T> auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulated::shuffle(mask, emulated::SHUFFLE, +value, emulated::group(width) + (source & (width - 1)));
}
template <class T> auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  int self = emulated::lane(), source = self ^ flip;
  return emulated::shuffle(mask, emulated::SHUFFLE_XOR, +value, source < emulated::group(width) + width ? source : self);
}
template <class T> auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  int self = emulated::lane(), source = self + delta;
  return emulated::shuffle(mask, emulated::SHUFFLE_DOWN, +value, source < emulated::group(width) + width ? source : self);
}
template <class T> auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  int self = emulated::lane(), source = self - delta;
  return emulated::shuffle(mask, emulated::SHUFFLE_UP, +value, source >= emulated::group(width) ? source : self);
}
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  auto key = emulated::bits<unsigned long long>(value);
  return emulated::lanes_with(mask, emulated::MATCH, key, key);
}
inline void __syncwarp(unsigned mask = ~0u) { emulated_exchange(mask, emulated::SYNC, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulated::lanes_with(mask, emulated::BALLOT, !!vote, 1); }
inline int __any_sync(unsigned mask, int vote) { return !!emulated::lanes_with(mask, emulated::ANY, !!vote, 1); }
inline int __all_sync(unsigned mask, int vote) { return !emulated::lanes_with(mask, emulated::ALL, !!vote, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __trap() { emulated_fault("trap"); }

// Fibres switch only at barriers, so plain reads and writes are atomic. NVRTC checks the types.
#define ATOMIC(name, update) \
  template <class T> T name(T* p, typename emulated::Same<T>::Type v) { return emulated::replace<T>(p, update); }
ATOMIC(atomicAdd, *p + v)
ATOMIC(atomicSub, *p - v)
ATOMIC(atomicMax, *p > v ? *p : v)
ATOMIC(atomicMin, *p < v ? *p : v)
ATOMIC(atomicOr, *p | v)
ATOMIC(atomicAnd, *p & v)
ATOMIC(atomicExch, v)
ATOMIC(atomicInc, *p >= v ? 0 : *p + 1)
#undef ATOMIC
template <class T> T atomicCAS(T* p, typename emulated::Same<T>::Type expected, typename emulated::Same<T>::Type v) {
  return emulated::replace(p, *p == expected ? v : *p);
}

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stcs(T* address, T value) { *address = value; }

#define VECTORS(name, T)                                                   \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                       \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }               \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)
#undef VECTORS

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }

inline int __float_as_int(float x) { return emulated::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulated::bits<unsigned>(x); }
inline float __int_as_float(int x) { return emulated::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulated::bits<float>(x); }
inline long long __double_as_longlong(double x) { return emulated::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulated::bits<double>(x); }

#define ROUNDED(name, symbol)                                          \
  inline float __f##name##_rn(float a, float b) { return a symbol b; } \
  inline double __d##name##_rn(double a, double b) { return a symbol b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)
#undef ROUNDED
inline float __frcp_rn(float x) { return 1 / x; }
inline double __drcp_rn(double x) { return 1 / x; }

// The host's C library, with CUDA's overloads for float.
#define MATHS(name, parameters, ...)                  \
  extern "C" double name parameters(double) noexcept; \
  extern "C" float name##f parameters(float) noexcept; \
  inline float name parameters(float) { return name##f(__VA_ARGS__); }
#define ONE(T) (T a)
#define TWO(T) (T a, T b)
#define THREE(T) (T a, T b, T c)
#define SCALED(T) (T a, int b)
#define SPLIT(T) (T a, int* b)
#define UNARY(name) MATHS(name, ONE, a)
#define BINARY(name) MATHS(name, TWO, a, b)
UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10)
UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(nearbyint) UNARY(logb)
UNARY(j0) UNARY(j1) UNARY(y0) UNARY(y1)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(remainder) BINARY(fmax) BINARY(fmin) BINARY(fdim)
BINARY(copysign) BINARY(nextafter)
MATHS(fma, THREE, a, b, c) MATHS(ldexp, SCALED, a, b) MATHS(scalbn, SCALED, a, b) MATHS(frexp, SPLIT, a, b)
#undef MATHS
#undef ONE
#undef TWO
#undef THREE
#undef SCALED
#undef SPLIT
#undef UNARY
#undef BINARY
extern "C" void sincos(double, double*, double*) noexcept;
extern "C" void sincosf(float, float*, float*) noexcept;
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
template <class T> bool isnan(T x) { return x != x; }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> auto abs(T x) { return x <= 0 ? 0 - x : +x; }
inline long long llabs(long long x) { return abs(x); }
template <class A, class B> auto min(A a, B b) { return a < b || b != b ? +a : +b; }
template <class A, class B> auto max(A a, B b) { return a > b || b != b ? +a : +b; }
