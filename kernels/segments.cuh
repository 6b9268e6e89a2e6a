// A scatter that gives the same bits every time: entries are folded in the order of a stable sort of their keys.
//
// A *position* counts entries in sorted order, `order` maps it to the entry, and slot s owns the positions from
// starts[s] to starts[s + 1]. Dropped entries come first. One thread folds some columns of a short slot. A long slot
// is dealt out among *pieces*, whose results are folded in turn, so rounding error grows with the logarithm.
//
// The plan is reused from call to call. Since `order` is a permutation, finding each entry's key to be the slot
// that it is folded into proves that no key has changed, without a copy of the keys to compare with.
//
// The module that includes this defines Key, Value, Index, LONGEST, COLUMNS (a divisor of the width) and `combine`,
// SOURCES, the number of scatters that share the table, and IS_DENSE, whether keys, and an entry's values, are neighbours.
#pragma once

#define FOR_EACH(i, count) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < Index(count); i += Index(gridDim.x) * blockDim.x)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)
// Asking for four blocks lets the compiler spend 64 registers, and so issue a whole batch of loads before it waits.
#define FOLD_BOUNDS __launch_bounds__(256, 4)

constexpr int BATCH = 8;  // entries that a thread has in flight

// Positions first, first + step, ... below end. The result goes to row `target` of `partial`, or if negative, into `out`.
struct Piece {
  Index first, end, step, slot, target;
};

struct Classify {
  const Key* keys;
  Index* ranks;
  int* unsorted;
  long long n, slots, key_step;
};

struct Bound {
  const Index* ranks;
  const long long* sorted;  // null if the keys are in order
  Index *order, *starts, *long_slots;
  int* long_count;
  long long n, slots;
};

struct Source {
  const Key* keys;     // null above the first level
  const Index* order;  // null if positions are entries
  const Index* starts;
  const Value* values;
  long long key_step, down, across, is_negated;  // the strides of the keys and of the values
};

struct Slots {
  Source sources[SOURCES];
  Value* out;
  int* changed;
  long long count, width;
  Value identity;
};

struct Pieces {
  Source source;
  const Piece* pieces;
  Value *partial, *out;
  int* changed;
  long long count, width;
  Value identity;
};

__device__ __forceinline__ Index rank_of(Key key, long long slots) { return key < 0 || key >= slots ? -1 : Index(key); }

extern "C" __global__ void classify(Classify a) {
  bool descends = false;
  FOR_EACH(i, a.n) {
    Index rank = a.ranks[i] = rank_of(a.keys[i * a.key_step], a.slots);
    descends |= i > 0 && rank < rank_of(a.keys[(i - 1) * a.key_step], a.slots);
  }
  if (descends) *a.unsorted = 1;
}

__device__ Index first_position(const Bound& a, Index slot) {
  Index low = 0, high = a.n;
  while (low < high) {
    Index middle = low + (high - low) / 2;
    if (a.ranks[a.sorted ? a.sorted[middle] : middle] < slot) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Finds where each slot starts, and lists the long ones as (slot, start, end), in any order.
extern "C" __global__ void bound(Bound a) {
  if (a.sorted) FOR_EACH(position, a.n) a.order[position] = a.sorted[position];
  FOR_EACH(slot, a.slots + 1) {
    Index start = a.starts[slot] = first_position(a, slot), beyond = start + LONGEST;
    if (beyond < a.n && a.ranks[a.sorted ? a.sorted[beyond] : beyond] == slot) {
      Index* row = a.long_slots + 3 * Index(atomicAdd(a.long_count, 1));
      row[0] = slot, row[1] = start, row[2] = first_position(a, slot + 1);
    }
  }
}

// Folds COLUMNS columns of a piece, from `column` on. Says whether a key was not the piece's slot.
template <bool VERIFY>
__device__ __forceinline__ bool fold(const Source& a, Piece piece, Index column, Value identity, Value (&totals)[COLUMNS]) {
  const Index down = a.down, across = IS_DENSE ? 1 : a.across, key_step = IS_DENSE ? 1 : a.key_step;
  Key difference = 0;
  for (Index base = piece.first; base < piece.end; base += BATCH * piece.step) {
    Index entries[BATCH];
    Value terms[BATCH][COLUMNS];
    // Past the end, the first position is read again: that is cheaper than a branch around each load.
    UNROLLED(k, BATCH) entries[k] = base + k * piece.step < piece.end ? base + k * piece.step : base;
    if (a.order) UNROLLED(k, BATCH) entries[k] = a.order[entries[k]];
    UNROLLED(k, BATCH) {
      const Value* entry = a.values + (entries[k] * down + column * across);
      UNROLLED(c, COLUMNS) terms[k][c] = entry[c * across];
    }
    if (VERIFY) UNROLLED(k, BATCH) difference |= a.keys[entries[k] * key_step] ^ Key(piece.slot);
    UNROLLED(c, COLUMNS) {
      Value sum = identity;
      UNROLLED(k, BATCH) sum = base + k * piece.step < piece.end ? combine(sum, terms[k][c]) : sum;
      totals[c] = combine(totals[c], a.is_negated ? Value(-sum) : sum);
    }
  }
  return difference != 0;
}

// Writes every slot, with all but the long runs of each source; `count` is the number of slots.
extern "C" __global__ void FOLD_BOUNDS fold_slots(Slots a) {
  const Index width = a.width, per_row = width / COLUMNS;
  bool changed = false;
  FOR_EACH(i, a.count * per_row) {
    Index slot = i / per_row, column = i % per_row * COLUMNS;
    Value totals[COLUMNS];
    UNROLLED(c, COLUMNS) totals[c] = a.identity;
    UNROLLED(s, SOURCES) {
      Index first = a.sources[s].starts[slot], end = a.sources[s].starts[slot + 1];
      if (end - first <= LONGEST) changed |= fold<true>(a.sources[s], {first, end, 1, slot, -1}, column, a.identity, totals);
    }
    UNROLLED(c, COLUMNS) a.out[slot * width + column + c] = totals[c];
  }
  UNROLLED(s, SOURCES) {
    const Source& source = a.sources[s];
    FOR_EACH(position, source.starts[0])
      changed |= rank_of(source.keys[(source.order ? source.order[position] : position) * source.key_step], a.count) >= 0;
  }
  if (changed) *a.changed = 1;
}

// One level of the trees of one source's long runs; `count` is the number of pieces.
extern "C" __global__ void FOLD_BOUNDS fold_pieces(Pieces a) {
  const Index width = a.width, per_row = width / COLUMNS;
  bool changed = false;
  FOR_EACH(i, a.count * per_row) {
    Piece piece = a.pieces[i / per_row];
    Index column = i % per_row * COLUMNS;
    Value* row = column + (piece.target < 0 ? a.out + piece.slot * width : a.partial + piece.target * width);
    Value totals[COLUMNS];
    UNROLLED(c, COLUMNS) totals[c] = piece.target < 0 ? row[c] : a.identity;
    changed |= (a.source.keys ? fold<true>(a.source, piece, column, a.identity, totals)
                              : fold<false>(a.source, piece, column, a.identity, totals));
    UNROLLED(c, COLUMNS) row[c] = totals[c];
  }
  if (changed) *a.changed = 1;
}
