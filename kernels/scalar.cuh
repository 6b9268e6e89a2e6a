// NumPy's meaning for the scalar operations where C++ differs or leaves the result undefined.
#pragma once
#define JG_DEVICE __device__ __forceinline__

namespace jg {

// N neighbouring elements, which are read or written by the widest instructions that there are.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// Integers wrap around. Floats are rounded after each operation, never fused behind our back.
typedef unsigned long long Bits;
template <class T> JG_DEVICE T add(T a, T b) { return (T)((Bits)a + (Bits)b); }
template <class T> JG_DEVICE T subtract(T a, T b) { return (T)((Bits)a - (Bits)b); }
template <class T> JG_DEVICE T multiply(T a, T b) { return (T)((Bits)a * (Bits)b); }
JG_DEVICE float add(float a, float b) { return a + b; }
JG_DEVICE double add(double a, double b) { return a + b; }
JG_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
JG_DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }

template <class T> JG_DEVICE T negative(T x) { return subtract(T(0), x); }
template <class T> JG_DEVICE T absolute(T x) { return x < T(0) ? negative(x) : x; }
template <class T> JG_DEVICE T maximum(T a, T b) { return b > a || b != b ? b : a; }
template <class T> JG_DEVICE T minimum(T a, T b) { return b < a || b != b ? b : a; }
template <class T> JG_DEVICE T bitwise_and(T a, T b) { return (T)(a & b); }
template <class T> JG_DEVICE T bitwise_or(T a, T b) { return (T)(a | b); }
template <class T> JG_DEVICE T bitwise_xor(T a, T b) { return (T)(a ^ b); }
template <class T> JG_DEVICE T invert(T x) { return (T)~x; }
JG_DEVICE bool invert(bool x) { return !x; }

template <class T> JG_DEVICE bool is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }
template <class T> JG_DEVICE T quotient(T a, T b) { return b == 0 ? T(0) : is_minus_one(b) ? negative(a) : (T)(a / b); }
template <class T> JG_DEVICE T fmod(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : (T)(a % b); }

template <class T> JG_DEVICE T left_shift(T a, T n) { return (Bits)n < 8 * sizeof(T) ? (T)((Bits)a << n) : T(0); }
template <class T> JG_DEVICE T right_shift(T a, T n) { return (Bits)n < 8 * sizeof(T) ? (T)(a >> n) : T(a < T(0) ? -1 : 0); }

template <class To, class From> JG_DEVICE To bitcast(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

// Unlike the GPU's negation, this also flips the sign of a NaN.
JG_DEVICE float flip_sign(float x) { return bitcast<float>(bitcast<unsigned>(x) ^ 1u << 31); }
JG_DEVICE double flip_sign(double x) { return bitcast<double>(bitcast<Bits>(x) ^ 1ull << 63); }

// `index` if it is between 0 and `last`, and otherwise 0.
template <class Index, class T> JG_DEVICE Index clamp(T index, Index last) {
  return index >= 0 && index <= last ? (Index)index : Index(0);
}

}  // namespace jg
