// A product of float32 matrices on float64 tensor cores. Memory holds float32, and each term is exact.
//
// A block makes one tile of the result. Both operands are taken as (lines, depth): the rows of `a` and the columns
// of `b`. Slabs of DEPTH pass through shared memory in packs of four, which run whichever way the operand is dense.
// Every pack is aligned, and lies wholly inside its matrix or wholly outside.
#pragma once
#include "matrices.cuh"
#include "ptx.cuh"

namespace jg {

constexpr int DEPTH = 16, GROUP = 32;  // a warp takes its lines in groups
using Four = Pack<float, 4>;

// Tensor cores do not mind which line is which, so a lane takes four neighbouring ones, at four neighbouring
// depths. This order of the fours makes the lanes' results neighbours too.
JG_DEVICE int four_of(int g) { return g / 2 + g % 2 * 4; }

template <int LINES, bool ALONG_DEPTH> struct Slab {
  Four packs[LINES * DEPTH / 4];

  // The exclusive or spreads the reads of eight neighbouring lanes over all the banks.
  JG_DEVICE Four& pack(unsigned line, unsigned depth) {
    return packs[ALONG_DEPTH ? (line * 4 + depth / 4) ^ (line / 16 % 2 * 4) : (depth * LINES / 4 + line / 4) ^ (depth / 4)];
  }

  // This lane's part of a group, by line and then depth.
  JG_DEVICE void read(float (&part)[4][4], int group) {
    const int line = group * GROUP + four_of(threadIdx.x % 32 / 4) * 4, depth = threadIdx.x % 4 * 4;
#pragma unroll
    for (int p = 0; p < 4; p++) {
      const Four four = ALONG_DEPTH ? pack(line + p, depth) : pack(line, depth + p);
#pragma unroll
      for (int q = 0; q < 4; q++) (ALONG_DEPTH ? part[p][q] : part[q][p]) = four.at[q];
    }
  }
};

// One thread's share of copying an operand, slab after slab. What lies outside the matrix becomes zero.
template <int LINES, bool ALONG_DEPTH> struct Feed {
  static constexpr int RUN = (ALONG_DEPTH ? DEPTH : LINES) / 4, LEAP = THREADS / RUN;
  const int line = ALONG_DEPTH ? threadIdx.x / RUN : threadIdx.x % RUN * 4;
  const int depth = ALONG_DEPTH ? threadIdx.x % RUN * 4 : threadIdx.x / RUN;
  const float* next;
  const Long stride;
  int lines_left, depth_left;

  JG_DEVICE Feed(const Matrix<float>& x, int first_line)
      : next(x.start + (first_line + line) * x.down + depth * x.across),
        stride(ALONG_DEPTH ? x.down : x.across),
        lines_left(x.rows - first_line - line),
        depth_left(x.columns - depth) {}

  JG_DEVICE void fill(Slab<LINES, ALONG_DEPTH>& slab) {
#pragma unroll
    for (int leap = 0; leap < (ALONG_DEPTH ? LINES : DEPTH); leap += LEAP) {
      const int lines = ALONG_DEPTH ? leap : 0, deeper = ALONG_DEPTH ? 0 : leap;
      start_copy(&slab.pack(line + lines, depth + deeper), next + leap * stride, lines < lines_left && deeper < depth_left);
    }
    next += ALONG_DEPTH ? DEPTH : DEPTH * stride, depth_left -= DEPTH;
  }
};

// A warp's sums for one group of rows and one of columns.
struct Sums {
  double at[2][4][4] = {};

  JG_DEVICE void add(const float (&a)[4][4], const float (&b)[4][4], int k) {
#pragma unroll
    for (int i = 0; i < 2; i++)
#pragma unroll
      for (int j = 0; j < 4; j++)
        add_product(at[i][j], {a[2 * i][k], a[2 * i + 1][k], a[2 * i][k + 1], a[2 * i + 1][k + 1]}, {b[j][k], b[j][k + 1]});
  }

  JG_DEVICE void store(const Matrix<float>& c, int top, int left) const {
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int row = top + four_of(threadIdx.x % 32 / 4) * 4 + i, column = left + four_of(threadIdx.x % 4 * 2 + half) * 4;
        if (row >= c.rows || column >= c.columns) continue;
        Four result;
#pragma unroll
        for (int j = 0; j < 4; j++) result.at[j] = at[i / 2][j][i % 2 * 2 + half];
        *(Four*)(c.start + row * c.down + column) = result;
      }
  }
};

// An epilogue is `float finish(stacks, item, row, column, product)`. Its stacks have the bare product fourth, if the
// option says that it is kept, and then what else it reads.
struct NoEpilogue {
  static constexpr bool EXISTS = false;
};

// For a product that cuBLAS has made.
template <class Epilogue, class S> JG_DEVICE void finish_each(const S& s) {
  each_element(s, [&](Long item, Long i, Long j) {
    s.template get<0>(item)(i, j) = Epilogue::finish(s, item, i, j, s.template get<3>(item)(i, j));
  });
}

// For a tile in shared memory. A thread makes a batch of values before it stores any, so that their loads overlap.
template <class Epilogue, int ROWS, int COLUMNS, class S>
JG_DEVICE void finish_tile(const S& s, Long item, const Matrix<float>& tile, int top, int left) {
  constexpr int BATCH = 8, LEAP = THREADS / COLUMNS;
  const auto c = s.template get<0, float>(item), bare = s.template get<3, float>(item);
  const int j = threadIdx.x % COLUMNS, rows = min(c.rows - top, (Long)ROWS);
#pragma unroll 1
  for (int first = threadIdx.x / COLUMNS; first < rows && left + j < c.columns; first += BATCH * LEAP) {
    float values[BATCH];
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      const int i = min(first + k * LEAP, rows - 1);
      values[k] = Epilogue::finish(s, item, top + i, left + j, tile(i, j));
    }
#pragma unroll
    for (int k = 0, i = first; k < BATCH; k++, i += LEAP) {
      if (i < rows) c(top + i, left + j) = values[k];
      if (i < rows && s.option) bare(top + i, left + j) = tile(i, j);
    }
  }
}

// The stacks are the result, `a`, and the transpose of `b`. A tile is ROWS by COLUMNS,
// and a warp's part of it is HIGH by WIDE groups.
template <int ROWS, int COLUMNS, int HIGH, int WIDE, int STAGES, bool A_ALONG_DEPTH, bool B_ALONG_DEPTH,
          class Epilogue = NoEpilogue, class S>
JG_DEVICE void tiled_product(const S& s) {
  struct Stage {
    Slab<ROWS, A_ALONG_DEPTH> a;
    Slab<COLUMNS, B_ALONG_DEPTH> b;
  }* stages = (Stage*)shared;
  constexpr int WARPS_ACROSS = COLUMNS / (WIDE * GROUP);
  const int row_group = threadIdx.x / 32 / WARPS_ACROSS * HIGH, column_group = threadIdx.x / 32 % WARPS_ACROSS * WIDE;

  const unsigned high = (s.layouts[0].rows + ROWS - 1) / ROWS, wide = (s.layouts[0].columns + COLUMNS - 1) / COLUMNS;
  const unsigned item = blockIdx.x / (high * wide);
  const int top = blockIdx.x / wide % high * ROWS, left = blockIdx.x % wide * COLUMNS;
  Feed<ROWS, A_ALONG_DEPTH> a(s.template get<1, float>(item), top);
  Feed<COLUMNS, B_ALONG_DEPTH> b(s.template get<2, float>(item), left);
  const unsigned slabs = (s.layouts[1].columns + DEPTH - 1) / DEPTH;
  auto fetch = [&](unsigned slab) {
    a.fill(stages[slab % STAGES].a), b.fill(stages[slab % STAGES].b);
    close_copy_group();
  };

  Sums sums[HIGH][WIDE];
#pragma unroll
  for (int slab = 0; slab < STAGES - 1; slab++) fetch(slab);
#pragma unroll 1
  for (unsigned slab = 0; slab < slabs; slab++) {
    await_copy_groups<STAGES - 2>();
    __syncthreads();
    float rows[HIGH][4][4], columns[WIDE][4][4];
#pragma unroll
    for (int i = 0; i < HIGH; i++) stages[slab % STAGES].a.read(rows[i], row_group + i);
#pragma unroll
    for (int j = 0; j < WIDE; j++) stages[slab % STAGES].b.read(columns[j], column_group + j);
    fetch(slab + STAGES - 1);
#pragma unroll
    for (int k = 0; k < 4; k += 2)
#pragma unroll
      for (int part = 0; part < HIGH * WIDE; part++) sums[part / WIDE][part % WIDE].add(rows[part / WIDE], columns[part % WIDE], k);
  }
  await_copy_groups<0>();

  auto store = [&](const Matrix<float>& c, int top, int left) {
#pragma unroll
    for (int part = 0; part < HIGH * WIDE; part++) {
      const int i = part / WIDE, j = part % WIDE;
      sums[i][j].store(c, top + (row_group + i) * GROUP, left + (column_group + j) * GROUP);
    }
  };
  if constexpr (Epilogue::EXISTS) {
    static_assert(ROWS * (COLUMNS + 4) * sizeof(float) <= STAGES * sizeof(Stage) && THREADS % COLUMNS == 0);
    const Matrix<float> tile = {(float*)shared, ROWS, COLUMNS, COLUMNS + 4, 1};
    __syncthreads();
    store(tile, 0, 0);
    __syncthreads();
    finish_tile<Epilogue, ROWS, COLUMNS>(s, item, tile, top, left);
  } else {
    store(s.template get<0, float>(item), top, left);
  }
}

}  // namespace jg
