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
// and KEY_STEP, the stride of the keys, and IS_DENSE, whether an entry's values are neighbours.
#pragma once

#define FOR_EACH(i, count) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < Index(count); i += Index(gridDim.x) * blockDim.x)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)
// Asking for four blocks lets the compiler spend 64 registers, and so issue a whole batch of loads before it waits.
#define FOLD_BOUNDS __launch_bounds__(256, 4)

constexpr int BATCH = 8;  // entries that a thread has in flight

// Positions first, first + step, ... below end. The result goes to row `target` of `partial`, or if negative, to `out`.
struct Piece {
  Index first, end, step, slot, target;
};

struct Classify {
  const Key* keys;
  Index* ranks;
  int* unsorted;
  long long n, slots;
};

struct Bound {
  const Index* ranks;
  const long long* sorted;  // null if the keys are in order
  Index *order, *starts, *long_slots;
  int* long_count;
  long long n, slots;
};

struct Fold {
  const Key* keys;     // null above the first level
  const Index* order;  // null if positions are entries
  const Index* starts;
  const Piece* pieces;
  const Value* values;
  Value *out, *partial;
  int* changed;
  long long count, width, down, across;  // the last two are the strides of `values`
  Value identity;
};

__device__ __forceinline__ Index rank_of(Key key, long long slots) { return key < 0 || key >= slots ? -1 : Index(key); }

extern "C" __global__ void classify(Classify a) {
  bool descends = false;
  FOR_EACH(i, a.n) {
    Index rank = a.ranks[i] = rank_of(a.keys[i * KEY_STEP], a.slots);
    descends |= i > 0 && rank < rank_of(a.keys[(i - 1) * KEY_STEP], a.slots);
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

// Folds COLUMNS columns of a piece, from `column` on, into `row`. Says whether a key was not the piece's slot.
template <bool VERIFY> __device__ __forceinline__ bool fold(const Fold& a, Piece piece, Index column, Value* row) {
  const Index down = a.down, across = IS_DENSE ? 1 : a.across;
  Key difference = 0;
  Value totals[COLUMNS];
  UNROLLED(c, COLUMNS) totals[c] = a.identity;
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
    if (VERIFY) UNROLLED(k, BATCH) difference |= a.keys[entries[k] * KEY_STEP] ^ Key(piece.slot);
    UNROLLED(c, COLUMNS) {
      Value sum = a.identity;
      UNROLLED(k, BATCH) sum = base + k * piece.step < piece.end ? combine(sum, terms[k][c]) : sum;
      totals[c] = combine(totals[c], sum);
    }
  }
  UNROLLED(c, COLUMNS) row[column + c] = totals[c];
  return difference != 0;
}

// Writes every slot but the long ones; `count` is the number of slots.
extern "C" __global__ void FOLD_BOUNDS fold_slots(Fold a) {
  const Index width = a.width, per_row = width / COLUMNS, dropped = a.starts[0];
  bool changed = false;
  FOR_EACH(i, a.count * per_row) {
    Index slot = i / per_row, first = a.starts[slot], end = a.starts[slot + 1];
    if (end - first > LONGEST) continue;
    changed |= fold<true>(a, {first, end, 1, slot, -1}, i % per_row * COLUMNS, a.out + slot * width);
  }
  FOR_EACH(position, dropped) changed |= rank_of(a.keys[(a.order ? a.order[position] : position) * KEY_STEP], a.count) >= 0;
  if (changed) *a.changed = 1;
}

// One level of the long slots' trees; `count` is the number of pieces.
extern "C" __global__ void FOLD_BOUNDS fold_pieces(Fold a) {
  const Index width = a.width, per_row = width / COLUMNS;
  bool changed = false;
  FOR_EACH(i, a.count * per_row) {
    Piece piece = a.pieces[i / per_row];
    Value* row = piece.target < 0 ? a.out + piece.slot * width : a.partial + piece.target * width;
    Index column = i % per_row * COLUMNS;
    changed |= a.keys ? fold<true>(a, piece, column, row) : fold<false>(a, piece, column, row);
  }
  if (changed) *a.changed = 1;
}
