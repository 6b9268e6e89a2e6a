// A scatter that gives the same bits every time: entries are folded in the order of a stable sort of their keys.
//
// A *position* counts entries in sorted order, `order` maps it to the entry, and slot s owns the positions from
// starts[s] to starts[s + 1]. Dropped entries come first. One thread folds one column of a short slot. A long slot
// is dealt out among *pieces*, whose results are folded in turn, so rounding error grows with the logarithm.
//
// The plan is reused from call to call. Since `order` is a permutation, finding each entry's key to be the slot
// that it is folded into proves that no key has changed, without a copy of the keys to compare with.
//
// The module that includes this defines Key, Value, Index, LONGEST and `combine`.
#pragma once

#define FOR_EACH(i, count) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < Index(count); i += Index(gridDim.x) * blockDim.x)

constexpr int BATCH = 8;  // loads that a thread has in flight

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
  long long count, width;
  Value identity;
};

__device__ __forceinline__ Index rank_of(Key key, long long slots) { return key < 0 || key >= slots ? -1 : Index(key); }

extern "C" __global__ void classify(Classify a) {
  bool descends = false;
  FOR_EACH(i, a.n) {
    Index rank = a.ranks[i] = rank_of(a.keys[i], a.slots);
    descends |= i > 0 && rank < rank_of(a.keys[i - 1], a.slots);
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

__device__ __forceinline__ Value fold(const Fold& a, Piece piece, Index column, bool& changed) {
  const Index width = a.width;
  const bool verifies = a.keys && column == 0;
  Value total = a.identity;
  for (Index base = piece.first; base < piece.end; base += BATCH * piece.step) {
    Index entries[BATCH];
    Key keys[BATCH];
    Value terms[BATCH];
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      Index position = base + k * piece.step;
      entries[k] = position >= piece.end ? -1 : a.order ? a.order[position] : position;
    }
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      terms[k] = entries[k] < 0 ? a.identity : a.values[entries[k] * width + column];
      keys[k] = entries[k] < 0 || !verifies ? Key(piece.slot) : a.keys[entries[k]];
    }
#pragma unroll
    for (int k = 0; k < BATCH; k++) changed |= keys[k] != Key(piece.slot);
#pragma unroll
    for (int gap = 1; gap < BATCH; gap *= 2) {
#pragma unroll
      for (int k = 0; k < BATCH; k += 2 * gap) terms[k] = combine(terms[k], terms[k + gap]);
    }
    total = combine(total, terms[0]);
  }
  return total;
}

// Writes every slot but the long ones; `count` is the number of slots.
extern "C" __global__ void __launch_bounds__(256) fold_slots(Fold a) {
  bool changed = false;
  FOR_EACH(i, a.count * a.width) {
    Index slot = i / Index(a.width), first = a.starts[slot], end = a.starts[slot + 1];
    if (end - first <= LONGEST) a.out[i] = fold(a, {first, end, 1, slot, -1}, i - slot * Index(a.width), changed);
  }
  FOR_EACH(dropped, a.starts[0]) changed |= rank_of(a.keys[a.order ? a.order[dropped] : dropped], a.count) >= 0;
  if (changed) *a.changed = 1;
}

// One level of the long slots' trees; `count` is the number of pieces.
extern "C" __global__ void __launch_bounds__(256) fold_pieces(Fold a) {
  bool changed = false;
  const Index width = a.width;
  FOR_EACH(i, a.count * width) {
    Piece piece = a.pieces[i / width];
    Index column = i % width;
    Value* row = piece.target < 0 ? a.out + piece.slot * width : a.partial + piece.target * width;
    row[column] = fold(a, piece, column, changed);
  }
  if (changed) *a.changed = 1;
}
