"""Counter-based random numbers, in integer primitives, so that they fuse and match on every device.

Each element's bits are Threefry-2x32 with 20 rounds (Salmon et al., 2011) of the key and the element's
position. A key is two uint32.
"""

from __future__ import annotations

import math

import numpy as np

from jitgrad.ir.arithmetic import add, cast, maximum, minimum, select, sqrt, stop_gradient
from jitgrad.ir.edges import gap
from jitgrad.ir.indexing import gather
from jitgrad.ir.node import INDEX, DType, Node, Shape
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.cumulative import cumulate
from jitgrad.ir.transcendental import cos, exp, log
from jitgrad.ir.views import Walk, concatenate, full, positions, spread, view

WORD, SINGLE, DOUBLE = np.dtype(np.uint32), np.dtype(np.float32), np.dtype(np.float64)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA

# The top two bits of a counter keep the uses of one key apart.
_DRAWS, _ANGLES, _KEYS = range(3)


def threefry(key: Node, x: Node, y: Node) -> tuple[Node, Node]:
    """The two words that `key` makes of the counter `(x, y)`."""
    first, second = (view(key, [Walk(None, word)], ()) for word in range(2))
    schedule = first, second, first ^ second ^ _PARITY
    x, y = x + first, y + second
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + schedule[group % 3], y + (schedule[(group + 1) % 3] + group)
    return x, y


def _words(key: Node, shape: Shape, stream: int) -> tuple[Node, Node]:
    place = full(shape, 0, INDEX)
    for axis in range(len(shape)):
        place = place + positions(shape, axis) * math.prod(shape[axis + 1 :])
    high = cast(place >> 32, WORD) if place.size > 2**32 else full(shape, 0, WORD)
    return threefry(key, high | (stream << 30), cast(place, WORD))


def _leading_bits(word: Node, count: int, dtype: DType) -> Node:
    return cast(cast(word >> (32 - count), np.int32), dtype)  # processors convert signed integers faster


def _paired(first: Node, second: Node) -> Node:
    leading, shape = range(first.ndim), (*first.shape, 1)
    return concatenate([spread(first, leading, shape), spread(second, leading, shape)], first.ndim)


def seeded(seed: Node) -> Node:
    bits = cast(seed, np.uint64)
    return _paired(cast(bits >> 32, WORD), cast(bits, WORD))


def split(key: Node, shape: Shape) -> Node:
    return _paired(*_words(key, shape, _KEYS))


def uniform(key: Node, shape: Shape, dtype: DType, stream: int = _DRAWS) -> Node:
    """Equally spaced values in [0, 1), as many as `dtype` has room for."""
    high, low = _words(key, shape, stream)
    if dtype == DOUBLE:
        return (_leading_bits(high, 27, dtype) * 2.0**26 + _leading_bits(low, 26, dtype)) * 2.0**-53
    digits = np.finfo(dtype).nmant + 1
    return _leading_bits(high, digits, dtype) * 2.0**-digits


def normal(key: Node, shape: Shape, dtype: DType) -> Node:
    """By the Box-Muller transform."""
    if dtype == DOUBLE:
        tail, turn = 1 - uniform(key, shape, dtype), uniform(key, shape, dtype, _ANGLES)
    else:
        high, low = _words(key, shape, _DRAWS)
        tail = (_leading_bits(high, 31, SINGLE) + 0.5) * 2.0**-31
        turn = _leading_bits(low, 24, SINGLE) * 2.0**-24
    return cast(sqrt(-2 * log(tail)) * cos(2 * math.pi * turn), dtype)


def categorical(key: Node, logits: Node, count: int) -> Node:
    """`count` indices into the last axis, by bisecting the running sum of the weights.

    A row with a NaN, or with nothing above `-inf`, gives -1.
    """
    logits = cast(stop_gradient(logits), DOUBLE)
    axis, classes, shape = logits.ndim - 1, logits.shape[-1], (*logits.shape[:-1], count)
    top = reduce(maximum, logits, [axis])
    running = cumulate(add, exp(gap(logits, spread(top, range(axis), logits.shape))), axis)

    def running_at(index: Node) -> Node:
        return gather(running, [*(positions(shape, a) for a in range(axis)), minimum(index, classes - 1)])

    target = uniform(key, shape, DOUBLE) * running_at(full(shape, classes - 1, INDEX))
    passed = full(shape, 0, INDEX)
    for bit in reversed(range((classes - 1).bit_length())):
        passed = select(running_at(passed + (2**bit - 1)) <= target, passed + 2**bit, passed)
    return select(spread(top > -np.inf, range(axis), shape), passed, -1)
