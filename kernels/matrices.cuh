// Kernels on stacks of matrices: copies around the calls to cuBLAS and cuSOLVER, and factorisations and
// solves of matrices that fit in one block's shared memory. ir/routines/factorisation.py describes the factors.
//
// The includer defines T, THREADS, STACKS, AXES, COLUMNS, SQUARE and SMALLEST_PIVOT.
#pragma once
#include "folds.cuh"

extern __shared__ __align__(16) char shared[];

namespace jg {

using Long = long long;

template <class Element, class Index = Long> struct Matrix {
  Element* start;
  Index rows, columns, down, across;
  JG_DEVICE Element& operator()(Index i, Index j) const { return start[i * down + j * across]; }
  JG_DEVICE Matrix transposed() const { return {start, columns, rows, across, down}; }
};
using Staged = Matrix<T, int>;

struct Stacks {
  char* storages[STACKS];
  Long count, option;
  struct { Long offset, rows, columns, down, across; } layouts[STACKS];
  struct { Long extent, strides[STACKS]; } axes[AXES];  // of the batch, innermost first

  template <int WHICH, class Element = T> JG_DEVICE Matrix<Element> get(Long item) const {
    auto layout = layouts[WHICH];
    Element* start = (Element*)(storages[WHICH] + layout.offset);
#pragma unroll
    for (int axis = 0; axis < AXES - 1; item /= axes[axis++].extent)
      start += item % axes[axis].extent * axes[axis].strides[WHICH];
    return {start + item * axes[AXES - 1].strides[WHICH], layout.rows, layout.columns, layout.down, layout.across};
  }
};

// Calls `visit(i, j)` on a rectangle, with neighbouring threads on neighbouring columns.
template <int WIDTH = 16, class Index, class Visit>
JG_DEVICE void each(Index top, Index bottom, Index left, Index right, Visit visit) {
  for (Index i = top + threadIdx.x / WIDTH; i < bottom; i += THREADS / WIDTH)
    for (Index j = left + threadIdx.x % WIDTH; j < right; j += WIDTH) visit(i, j);
}

// Calls `visit(item, i, j)` on the first stack. A block takes a square, so a transposed read uses whole lines.
template <class Visit> JG_DEVICE void each_element(const Stacks& s, Visit visit) {
  Long rows = s.layouts[0].rows, columns = s.layouts[0].columns;
  Long high = (rows + SQUARE - 1) / SQUARE, wide = (columns + SQUARE - 1) / SQUARE;
  for (Long square = blockIdx.x; square < s.count * high * wide; square += gridDim.x) {
    Long item = square / (high * wide), top = square / wide % high * SQUARE, left = square % wide * SQUARE;
    each<32>(top, min(top + SQUARE, rows), left, min(left + SQUARE, columns), [&](Long i, Long j) { visit(item, i, j); });
  }
}

enum Pattern { WHOLE, LOWER, MIRRORED, IDENTITY };

template <class S> JG_DEVICE void copy(const S& s) {
  each_element(s, [&](Long item, Long i, Long j) {
    auto to = s.template get<0>(item), source = s.template get<1>(item);
    if (s.option == IDENTITY) to(i, j) = i == j;
    else if (s.option == LOWER && j > i) to(i, j) = 0;
    else to(i, j) = s.option == MIRRORED && j < i ? source(j, i) : source(i, j);
  });
}

// Unless the source is symmetric, the first pivot is no longer CHOLESKY.
template <class S> JG_DEVICE void copy_and_compare(const S& s) {
  each_element(s, [&](Long item, Long i, Long j) {
    auto source = s.template get<1>(item);
    s.template get<0>(item)(i, j) = source(i, j);
    if (j >= i && source(i, j) != source(j, i)) s.template get<2, int>(item)(0, 0) = 0;
  });
}

// cuSOLVER's LU can turn a NaN into a number, so whatever would make one is noted beforehand.
template <class S> JG_DEVICE void copy_and_screen(const S& s) {
  each_element(s, [&](Long item, Long i, Long j) {
    T x = s.template get<0>(item)(i, j) = s.template get<1>(item)(i, j);
    if (i == j ? x != x : !isfinite(x)) s.template get<2, int>(item)(0, 0) = 1;
  });
}

// The operands are zero where they are not live, so only a NaN in their product can be wrong.
template <class S> JG_DEVICE void repair_masked(const S& s) {
  each_element(s, [&](Long item, Long i, Long j) {
    T& product = s.template get<0>(item)(i, j);
    if (product == product) return;
    auto a = s.template get<1>(item), b = s.template get<2>(item);
    auto a_live = s.template get<3, bool>(item), b_live = s.template get<4, bool>(item);
    double total = 0;
    for (Long k = 0; k < a.columns && total == total; k++)
      if (a_live(i, k) && b_live(k, j)) total += a(i, k) * b(k, j);
    product = total;
  });
}

template <class S> JG_DEVICE void report_failure(const S& s) {
  if (threadIdx.x == 0 && s.template get<1, int>(0)(0, 0)) s.template get<0, bool>(0)(0, 0) = true;
}

// Sets the flag unless the option says rightly whether the first pivot is CHOLESKY, the only negative one.
template <class S> JG_DEVICE void expect_cholesky(const S& s) {
  if (threadIdx.x == 0 && (s.template get<0, int>(0)(0, 0) < 0) != s.option) s.template get<1, int>(0)(0, 0) = 1;
}

// Writes the sign and the logarithm, which are stacks 2 and 3, from LU factors with pivots counted from `base`.
template <class S, class Factors>
JG_DEVICE void determinant(const S& s, Long item, Factors factors, Matrix<int> pivots, int base) {
  T sign = 1, log_size = 0;
  for (int i = threadIdx.x; i < factors.rows; i += THREADS) {
    T pivot = factors(i, i);
    sign *= pivot == 0 ? 0 : (pivot < 0) != (pivots(0, i) != i + base) ? -1 : 1;
    log_size += log(fabs(pivot));
  }
  sign = fold<THREADS>(sign, Multiply()), log_size = fold<THREADS>(log_size, Add());
  if (threadIdx.x == 0) {
    s.template get<2>(item)(0, 0) = sign == 0 ? 0 : sign;
    s.template get<3>(item)(0, 0) = sign == 0 ? log(T(0)) : log_size;
  }
}

template <class S> JG_DEVICE void accept_lu(const S& s) {
  auto factors = s.template get<0>(0);
  auto pivots = s.template get<4, int>(0);
  if (s.template get<5, int>(0)(0, 0))
    for (int i = threadIdx.x; i < factors.rows; i += THREADS) factors(i, i) = sqrt(T(-1)), pivots(0, i) = i + 1;
  determinant(s, 0, factors, pivots, 1);
}

// The first pivot stays CHOLESKY only if cuSOLVER succeeded and the whole diagonal is large enough to trust.
template <class S> JG_DEVICE void accept_cholesky(const S& s) {
  auto upper = s.template get<0>(0), a = s.template get<1>(0);
  bool failed = s.template get<5, int>(0)(0, 0);
  T total = 0;
  for (int i = threadIdx.x; i < a.rows; i += THREADS) {
    failed |= !(upper(i, i) * upper(i, i) > SMALLEST_PIVOT * a(i, i));
    total += log(upper(i, i));
  }
  if (failed) s.template get<4, int>(0)(0, 0) = 0;
  total = fold<THREADS>(total, Add());
  if (threadIdx.x == 0) s.template get<2>(0)(0, 0) = 1, s.template get<3>(0)(0, 0) = 2 * total;
}

// A copy at the start of shared memory. An odd distance between rows spreads a column over the banks.
JG_DEVICE Staged stage(Matrix<T> a) {
  int size = a.rows;
  Staged m = {(T*)shared, size, size, size | 1, 1};
  __syncthreads();
  each(0, size, 0, size, [&](int i, int j) { m(i, j) = a(i, j); });
  __syncthreads();
  return m;
}

// Every warp finds the same row: the first of those with the largest element on or below the diagonal.
JG_DEVICE int pivot_row(Staged m, int j) {
  int row = j;
  T largest = fabs(m(j, j));
  for (int i = j + 1 + threadIdx.x % 32; i < m.rows; i += 32)
    if (fabs(m(i, j)) > largest) largest = fabs(m(i, j)), row = i;
  for (int bit = 16; bit; bit /= 2) {
    T other = __shfl_xor_sync(~0u, largest, bit);
    int other_row = __shfl_xor_sync(~0u, row, bit);
    if (other > largest || (other == largest && other_row < row)) largest = other, row = other_row;
  }
  return row;
}

JG_DEVICE void exchange(T& a, T& b) {
  T first = a;
  a = b, b = first;
}

template <class S> JG_DEVICE void small_lu(const S& s) {
  for (Long item = blockIdx.x; item < s.count; item += gridDim.x) {
    Staged m = stage(s.template get<1>(item));
    auto factors = s.template get<0>(item);
    auto pivots = s.template get<4, int>(item);
    for (int j = 0; j < m.rows; j++) {
      int chosen = pivot_row(m, j);
      T pivot = m(chosen, j);
      __syncthreads();
      if (threadIdx.x == 0) pivots(0, j) = chosen;
      for (int k = threadIdx.x; k < m.rows; k += THREADS) exchange(m(j, k), m(chosen, k));
      __syncthreads();
      if (pivot == 0) continue;
      for (int i = j + 1 + threadIdx.x; i < m.rows; i += THREADS) m(i, j) /= pivot;
      __syncthreads();
      each(j + 1, m.rows, j + 1, m.rows, [&](int i, int k) { m(i, k) -= m(i, j) * m(j, k); });
      __syncthreads();
    }
    each(0, m.rows, 0, m.rows, [&](int i, int j) { factors(i, j) = m(j, i); });
    determinant(s, item, m, pivots, 0);
  }
}

template <class S> JG_DEVICE void small_cholesky(const S& s) {
  for (Long item = blockIdx.x; item < s.count; item += gridDim.x) {
    Staged m = stage(s.template get<1>(item));
    for (int j = 0; j < m.rows; j++) {
      if (m(j, j) <= 0) s.template get<2, bool>(item)(0, 0) = true;
      T root = sqrt(m(j, j));
      for (int i = j + 1 + threadIdx.x; i < m.rows; i += THREADS) m(i, j) /= root;
      __syncthreads();
      each(j + 1, m.rows, j + 1, m.rows, [&](int i, int k) { m(i, k) -= m(i, j) * m(k, j); });
      __syncthreads();
    }
    auto lower = s.template get<0>(item);
    each(0, m.rows, 0, m.rows, [&](int i, int j) { lower(i, j) = j < i ? m(i, j) : j == i ? sqrt(m(i, i)) : 0; });
  }
}

// Solves in place. Rows are divided only at the end, so that each step needs one barrier.
JG_DEVICE void substitute(Staged x, Staged triangle, bool lower, bool unit_diagonal) {
  for (int turn = 0; turn < x.rows; turn++) {
    int k = lower ? turn : x.rows - 1 - turn, column = threadIdx.x % COLUMNS;
    T known = column >= x.columns ? 0 : unit_diagonal ? x(k, column) : x(k, column) / triangle(k, k);
    each<COLUMNS>(lower ? k + 1 : 0, lower ? x.rows : k, 0, x.columns,
                  [&](int i, int j) { x(i, j) -= triangle(i, k) * known; });
    __syncthreads();
  }
  if (!unit_diagonal) each(0, x.rows, 0, x.columns, [&](int i, int j) { x(i, j) /= triangle(i, i); });
  __syncthreads();
}

JG_DEVICE void swap_rows(Staged x, Matrix<int> pivots, bool undoes) {
  for (int turn = 0; threadIdx.x < x.columns && turn < x.rows; turn++) {
    int i = undoes ? x.rows - 1 - turn : turn;
    exchange(x(i, threadIdx.x), x(pivots(0, i), threadIdx.x));
  }
  __syncthreads();
}

// Stacks 0, 1 and 2 are the solution, the right-hand side and the matrix. A block takes COLUMNS columns.
template <class S, class Solve> JG_DEVICE void each_strip(const S& s, bool of_identity, Solve solve) {
  Long strips = (s.layouts[0].columns + COLUMNS - 1) / COLUMNS;
  for (Long task = blockIdx.x; task < s.count * strips; task += gridDim.x) {
    Long item = task / strips, left = task % strips * COLUMNS;
    auto solution = s.template get<0>(item), b = s.template get<1>(item);
    Staged m = stage(s.template get<2>(item));
    Staged x = {&m(m.rows, 0), m.rows, (int)min(b.columns - left, (Long)COLUMNS), COLUMNS, 1};
    each(0, x.rows, 0, x.columns, [&](int i, int j) { x(i, j) = of_identity ? i == left + j : b(i, left + j); });
    __syncthreads();
    solve(item, x, m);
    each(0, x.rows, 0, x.columns, [&](int i, int j) { solution(i, left + j) = x(i, j); });
  }
}

template <class S> JG_DEVICE void small_triangular(const S& s) {
  each_strip(s, false, [&](Long, Staged x, Staged triangle) { substitute(x, triangle, s.option, false); });
}

enum Problem { PLAIN, TRANSPOSED, INVERSE };

template <class S> JG_DEVICE void small_solve(const S& s) {
  bool transposed = s.option == TRANSPOSED;
  each_strip(s, s.option == INVERSE, [&](Long item, Staged x, Staged factors) {
    auto pivots = s.template get<3, int>(item);
    Staged triangles = transposed ? factors : factors.transposed();
    if (!transposed) swap_rows(x, pivots, false);
    substitute(x, triangles, true, !transposed);
    substitute(x, triangles, false, transposed);
    if (transposed) swap_rows(x, pivots, true);
  });
}

}  // namespace jg
