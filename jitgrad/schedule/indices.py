"""Index arithmetic: affine forms of loop counters, with their ranges known.

An `Index` is a Python integer or a scalar node. Builders use the ranges to drop divisions, clamps and
comparisons that cannot matter, which is what makes views free and proves every access in bounds.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from jitgrad.ir.arithmetic import add, is_all, maximum, minimum, multiply, negative, select, subtract
from jitgrad.ir.extents import at_most, is_multiple, is_one, least, most, same
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant
from jitgrad.ir.node import BOOL, INDEX, Node, Primitive, Shape, intern
from jitgrad.ir.views import uniform_value

Index = int | Node

_DEEPEST_SUM = 6
_LARGEST_NUMBER = 1 << 40  # sums of such indices cannot overflow


def scalar_primitive(name: str, commutative: bool = False) -> Primitive:
    """A primitive that exists only inside kernels, where nothing is interpreted or rebuilt."""

    def refuse(*_: Any) -> Node:
        raise TypeError(f"{name} has a meaning only inside a kernel")

    primitive = Primitive(name, refuse, refuse)
    primitive.commutative = commutative
    return primitive


COUNTER = scalar_primitive("counter")
AFFINE = scalar_primitive("affine", commutative=True)
QUOTIENT = scalar_primitive("index_quotient")
REMAINDER = scalar_primitive("index_remainder")
CLAMP = scalar_primitive("clamp")  # the operand if it is in range, and otherwise some index that is
STEP = scalar_primitive("step")  # data whose range is known: a loop's own count, or a start that was clipped
INDEX_PRIMITIVES = frozenset({COUNTER, STEP, AFFINE, QUOTIENT, REMAINDER, CLAMP})

NONNEGATIVE = scalar_primitive("nonnegative")
AS_VALUE = scalar_primitive("as_value")  # an index as int64 data; a back end may keep indices narrower

ALWAYS, _NEVER, _ZERO = constant(True), constant(False), constant(0, INDEX)


class Ranged(NamedTuple):
    """The attributes of an index node: its inclusive range, and what its primitive needs."""

    low: int
    high: int
    detail: Any


def bounds(index: Index) -> tuple[int, int]:
    return (index, index) if isinstance(index, int) else index.attrs[:2]


def counter(name: Hashable, stop: int, start: int = 0) -> Node:
    return intern(COUNTER, (), Ranged(start, stop - 1, name), (), INDEX)


def step_number(loaded: Node, stop: int) -> Index:
    return intern(STEP, (loaded,), Ranged(0, stop - 1, None), (), INDEX) if stop > 1 else 0


def terms_of(index: Index) -> tuple[int, dict[Node, int]]:
    """An index as a constant and the coefficients of its non-affine parts."""
    if isinstance(index, int):
        return index, {}
    if index.op is not AFFINE:
        return 0, {index: 1}
    offset, pairs = index.attrs.detail
    coefficients = dict(pairs)
    return offset, {term: coefficients[term] for term in index.args}


def affine(offset: int, scaled: Iterable[tuple[Index, int]]) -> Index:
    """`offset` plus each index times its coefficient."""
    terms: dict[Node, int] = {}
    for index, scale in scaled:
        if not isinstance(index, Node):
            offset += index * scale
        elif index.op is not AFFINE:
            terms[index] = terms.get(index, 0) + scale
        else:
            shift, parts = terms_of(index)
            offset += shift * scale
            for term, coefficient in parts.items():
                terms[term] = terms.get(term, 0) + coefficient * scale
    if not terms:
        return offset
    if 0 in set(terms.values()):
        terms = {term: coefficient for term, coefficient in terms.items() if not same(coefficient, 0)}
    for term, coefficient in terms.items():
        if term.op is REMAINDER:  # d * (x // d) + x % d is x
            whole, divisor = term.args[0], term.attrs.detail
            high_part = divide(whole, divisor)[0]
            if isinstance(high_part, Node) and same(terms.get(high_part), coefficient * divisor):
                del terms[term], terms[high_part]
                return affine(offset, [(whole, coefficient), *terms.items()])
    if not terms:
        return offset
    if len(terms) == 1 and same((offset, *terms.values()), (0, 1)):
        return next(iter(terms))
    low = high = offset
    for term, coefficient in terms.items():
        first, last, _ = term.attrs
        lowest, highest = (first, last) if coefficient > 0 else (last, first)
        low, high = low + coefficient * lowest, high + coefficient * highest
    return intern(AFFINE, tuple(terms), Ranged(low, high, (offset, frozenset(terms.items()))), (), INDEX)


def shifted(index: Index, offset: int, scale: int = 1) -> Index:
    if not isinstance(index, Node):
        return offset + index * scale
    return (
        index
        if type(offset) is type(scale) is int and not offset and scale == 1
        else affine(offset, [(index, scale)])
    )


def divide(index: Index, divisor: int) -> tuple[Index, Index]:
    """The quotient and remainder of an index that is never negative."""
    if type(divisor) is int and divisor == 1:
        return index, 0
    offset, terms = terms_of(index)
    exact = [(term, c // divisor) for term, c in terms.items() if is_multiple(c, divisor)]
    rest = affine(offset % divisor, [(term, c) for term, c in terms.items() if not is_multiple(c, divisor)])
    low, high = bounds(rest)
    if same(low // divisor, high // divisor):
        return affine(offset // divisor + low // divisor, exact), shifted(rest, -(low // divisor) * divisor)
    assert isinstance(index, Node)
    low, high = bounds(index)
    return (
        intern(QUOTIENT, (index,), Ranged(max(low, 0) // divisor, high // divisor, divisor), (), INDEX),
        intern(REMAINDER, (index,), Ranged(0, divisor - 1, divisor), (), INDEX),
    )


def floor_quotient(index: Index, divisor: int) -> Index:
    """Of an index of any sign."""
    lift = -(min(least(bounds(index)[0]), 0) // divisor)
    return shifted(divide(shifted(index, lift * divisor), divisor)[0], -lift)


def unravel(flat: Index, shape: Shape) -> tuple[Index, ...]:
    digits = []
    for extent in shape[:0:-1]:
        flat, digit = divide(flat, extent)
        digits.append(digit)
    return (flat, *digits[::-1]) if shape else ()


def flatten(index: Sequence[Index], strides: Sequence[int], offset: Index = 0) -> Index:
    if len(index) == 1 and isinstance(offset, int):
        return shifted(index[0], offset, strides[0])
    return affine(0, [(offset, 1), *zip(index, strides, strict=True)]) if index else offset


def clamp(index: Index, extent: int) -> Index:
    """An index within `range(extent)`, equal to `index` wherever that is."""
    low, high = bounds(index)
    if isinstance(index, int):
        return index if 0 <= index < extent else 0
    if at_most(0, low) and at_most(high + 1, extent):
        return index
    if is_one(extent) or at_most(high, -1) or at_most(extent, low):
        return 0
    return intern(CLAMP, (index,), Ranged(0, extent - 1, None), (), INDEX)


def nonnegative(index: Index) -> Node:
    low, high = bounds(index)
    if isinstance(index, int) or at_most(0, low) or at_most(high, -1):
        return ALWAYS if low >= 0 else _NEVER
    return intern(NONNEGATIVE, (index,), None, (), BOOL)


def within(index: Index, extent: int) -> Node:
    low, high = bounds(index)
    if at_most(0, low) and at_most(high + 1, extent):
        return ALWAYS
    return both(nonnegative(index), nonnegative(shifted(index, extent - 1, -1)))


def both(a: Node, b: Node) -> Node:
    """`a & b` for tests, most of which always hold."""
    return a if b is ALWAYS else b if a is ALWAYS else a & b


def as_node(index: Index) -> Node:
    if type(index) is int and not index:
        return _ZERO
    return constant(index, INDEX) if isinstance(index, int) else index


def as_value(index: Index) -> Node:
    return as_node(index) if isinstance(index, int) else intern(AS_VALUE, (index,), None, (), INDEX)


def as_index(node: Node) -> Index:
    """The inverse of `as_node`."""
    return int(uniform_value(node)) if node.op is CONSTANT else node.attrs if node.op is EXTENT else node


def _split(value: Node, depth: int = _DEEPEST_SUM) -> tuple[Index, Node | None]:
    """An int64 as an index, plus data if it has any."""
    if value.op is AS_VALUE:
        return value.args[0], None
    if value.op is EXTENT or (value.op is CONSTANT and abs(int(uniform_value(value))) < _LARGEST_NUMBER):
        return as_index(value), None
    if not depth or value.op not in (add, subtract, negative, multiply):
        return 0, value
    (a, a_data), (b, b_data) = [(0, None), *(_split(x, depth - 1) for x in value.args)][-2:]
    if value.op is not multiply:
        sign = 1 if value.op is add else -1
        b_data = b_data and b_data * sign
        index = affine(0, [(a, 1), (b, sign)])
        data = a_data + b_data if a_data and b_data else a_data or b_data
    elif type(b) is int and b_data is None:
        index, data = shifted(a, 0, b), a_data and a_data * b
    elif type(a) is int and a_data is None:
        index, data = shifted(b, 0, a), b_data and b_data * a
    else:
        return 0, value
    low, high = bounds(index)
    is_moderate = max(-least(low), most(high)) < _LARGEST_NUMBER
    return (index, data) if is_moderate and (data is None or _moves(index)) else (0, value)


def _moves(index: Index) -> bool:
    """Whether it changes within a nest. Only then is it worth clipping the data that it meets."""
    return any(term.op is not STEP for term in terms_of(index)[1])


def clipped(data: Node, low: int, high: int) -> Index:
    return intern(STEP, (minimum(maximum(data, low), high),), Ranged(low, high, None), (), INDEX)


def compared(small: Node, large: Node, least_gap: int) -> Node | None:
    """`large - small >= least_gap` as a test of an index, if one side is an index that moves."""
    for ours, theirs, sign in ((large, small, 1), (small, large, -1)):
        (index, data), (other, other_data) = _split(ours), _split(theirs)
        if data is None and (_moves(index) or (other_data is None and isinstance(index, Node))):
            low, high = bounds(index)
            other = other if other_data is None else clipped(theirs, low - 1, high + 1)
            return nonnegative(affine(-least_gap, [(index, sign), (other, -sign)]))
    return None


def checked(value: Node, extent: int) -> tuple[Index, Node]:
    """Data used as an index: an index that is safe to use, and whether it is the one asked for."""
    if value.op is select and is_all(value.args[2], -1):  # a write that may be dropped
        index, valid = checked(value.args[1], extent)
        return index, valid & value.args[0]
    index, data = _split(value)
    if data is value:
        safe = intern(CLAMP, (value,), Ranged(0, extent - 1, None), (), INDEX)
        return safe, (value >= 0) & (value < extent)
    if data is not None:  # a start, which is as far out of range when clipped
        low, high = bounds(index)
        index = affine(0, [(index, 1), (clipped(data, -high - 1, extent - low), 1)])
    return clamp(index, extent), within(index, extent)


def unclamped(index: Index) -> Index:
    """What `index` is away from the edges of the arrays that it walks."""
    if isinstance(index, int) or not index.makeup & CLAMP.bit:
        return index
    offset, terms = terms_of(index)
    edges = {t for t in terms if t.op is CLAMP and t.args[0].op in INDEX_PRIMITIVES}
    if not edges:
        return index
    return affine(offset, [(unclamped(t.args[0]) if t in edges else t, c) for t, c in terms.items()])
