"""Lengths that are not known until a program runs.

An `Extent` is a polynomial in such lengths. It may stand wherever a shape, a stride or an offset has an
`int`, and behaves as one, so code that knows nothing of it stays right:

- Arithmetic gives another extent.
- A comparison that the lengths' ranges do not settle is *assumed*, which leaves a guard.
- A use that needs the number itself, as `range` and NumPy do, *pins* its lengths: the function is traced
  again with numbers in their place.

The functions below ask without leaving a guard. They are for choices that are right either way.
"""

from __future__ import annotations

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

S = TypeVar("S")


class Scope(ABC):
    """Where some lengths come from, and how a question about them is answered and guarded."""

    @abstractmethod
    def is_nonnegative(self, extent: Extent) -> bool: ...

    @abstractmethod
    def is_zero(self, extent: Extent, is_likely: bool) -> bool: ...

    @abstractmethod
    def pin(self, extent: Extent) -> int: ...

    def admit(self, node: Any) -> Any:
        """What stands in a graph for a new node that moves, or is made of one that does."""
        raise NotImplementedError


_serials = itertools.count()


class Symbol:
    """An unknown integer from `low` to `high`, and never negative.

    One that `moves` is computed by the program, as the length of `x[mask]` is, or that of `x[:i]` in a loop.
    Its ends may be extents that do not move.
    """

    def __init__(self, scope: Scope, low: int, high: int, typical: int, moves: bool = False) -> None:
        self.scope, self.low, self.high, self.typical, self.moves = scope, low, high, typical, moves
        self.serial = next(_serials)
        self.quotients: dict[Hashable, Quotient] = {}  # those whose newest symbol this is

    @property
    def extent(self) -> Extent:
        return Extent({(self,): 1})


class Quotient(Symbol):
    def __init__(self, dividend: int, divisor: int, newest: Symbol) -> None:
        low = max(least(dividend), 0) // most(divisor)
        high = (capacity if newest.moves else most)(dividend) // max(least(divisor), 1)
        super().__init__(newest.scope, low, high, typical(dividend) // max(typical(divisor), 1), newest.moves)
        self.dividend, self.divisor = dividend, divisor


Monomial = tuple[Symbol, ...]  # newest first


def _serial(symbol: Symbol) -> int:
    return symbol.serial


def _terms(n: Any) -> dict[Monomial, int] | None:
    if type(n) is Extent:
        return n.terms
    return {(): int(n)} if isinstance(n, int | np.integer) else None


def _number(terms: dict[Monomial, int]) -> Any:
    terms = {monomial: scale for monomial, scale in terms.items() if scale}
    return Extent(terms) if any(terms) else terms.get((), 0)


def _pinning(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.__index__(), name)(*args)


if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # compiled code would read a subclass of `int` without asking it


class Extent(_Integer):
    """Two extents hash alike only if they are the same polynomial."""

    __slots__ = ("_hash", "newest", "terms")
    __array_priority__ = 500.0

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset((monomial, 2 * scale) for monomial, scale in terms.items()))  # -1 is -2
        self.newest = max(self.symbols, key=lambda symbol: (symbol.moves, symbol.serial))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    @property
    def symbols(self) -> Iterator[Symbol]:
        return itertools.chain.from_iterable(self.terms)

    def given(self, value: Callable[[Symbol], Any]) -> Any:
        """The polynomial of these values, which may be numbers, extents or nodes."""
        return sum(math.prod(map(value, monomial), start=scale) for monomial, scale in self.terms.items())

    # With no Python code, which would swallow a Ctrl-C while a dead node leaves its table.
    __hash__ = property(operator.attrgetter("_hash.__index__"))

    def __repr__(self) -> str:
        return self.spelled(lambda symbol: f"n{symbol.serial}")

    def spelled(self, name: Callable[[Symbol], str]) -> str:
        """As Python."""
        factors = ([str(k)] * (k != 1 or not x) + list(map(name, x)) for x, k in self.terms.items())
        return " + ".join(map("*".join, factors)).replace("+ -", "- ")

    def __add__(self, other: Any) -> Any:
        if (theirs := _terms(other)) is None:
            return self._with_float(other, "__radd__")
        return _number({x: self.terms.get(x, 0) + theirs.get(x, 0) for x in (*self.terms, *theirs)})

    def __mul__(self, other: Any) -> Any:
        if (theirs := _terms(other)) is None:
            return self._with_float(other, "__rmul__")
        terms: dict[Monomial, int] = {}
        for (a, i), (b, j) in itertools.product(self.terms.items(), theirs.items()):
            monomial = tuple(sorted(a + b, key=_serial, reverse=True))
            terms[monomial] = terms.get(monomial, 0) + i * j
        return _number(terms)

    def _with_float(self, other: Any, method: str) -> Any:
        if not isinstance(other, float | complex | np.generic | np.ndarray):
            return NotImplemented
        if type(other) is float and math.isinf(other):  # the end of an interval
            return other if method == "__radd__" or self > 0 else -other
        return getattr(other, method)(self.__index__())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, power: Any) -> Any:  # type: ignore[override]
        return math.prod([self] * power) if type(power) is int and 0 <= power <= 8 else int(self) ** power

    def __floordiv__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else _divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else _divide(other, self)

    def __mod__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else self - other * (self // other)

    def __rmod__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else other - self * (other // self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def _is_at_least(self, other: Any, sign: int, margin: int) -> Any:
        """Whether `sign * (self - other) >= margin`."""
        if isinstance(other, float):
            if not math.isfinite(other):
                return sign * other < 0
            other = math.floor(other) if (sign > 0) == bool(margin) else math.ceil(other)
        if _terms(other) is None:
            if not isinstance(other, np.ndarray | np.generic):
                return NotImplemented
            pair: Any = self.__index__(), other
            return (operator.gt if margin else operator.ge)(*pair[::sign])
        gap = (self - other) * sign - margin
        if least(gap) >= 0 or most(gap) < 0:
            return least(gap) >= 0
        return gap.newest.scope.is_nonnegative(gap)

    def __ge__(self, other: Any) -> Any:
        return self._is_at_least(other, 1, 0)

    def __gt__(self, other: Any) -> Any:
        return self._is_at_least(other, 1, 1)

    def __le__(self, other: Any) -> Any:
        return self._is_at_least(other, -1, 0)

    def __lt__(self, other: Any) -> Any:
        return self._is_at_least(other, -1, 1)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, float):
            return other.is_integer() and self == int(other)
        if (theirs := _terms(other)) is None:
            return self.__index__() == other if isinstance(other, np.ndarray | np.generic) else NotImplemented
        if theirs == self.terms:
            return True
        if least(gap := self - other) > 0 or most(gap) < 0:
            return False
        # Two lengths that move are mostly compared because they must agree.
        return gap.newest.scope.is_zero(gap, is_likely=moves(self) and moves(other))

    def __ne__(self, other: Any) -> Any:
        is_equal = self.__eq__(other)
        return is_equal if is_equal is NotImplemented else is_equal ^ True

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return self.newest.scope.pin(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.__index__(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(name)
        return getattr(self.__index__(), name)

    __int__ = __index__
    __float__, __reduce_ex__ = _pinning("__float__"), _pinning("__reduce_ex__")
    __and__, __or__, __rshift__, __lshift__ = map(_pinning, ("__and__", "__or__", "__rshift__", "__lshift__"))

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other if isinstance(other, int) else self._with_float(other, "__rtruediv__")

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)


def _leading(n: int) -> tuple[Monomial, int]:
    terms = _terms(n)
    assert terms is not None
    return max(terms.items(), key=lambda term: (len(term[0]), *map(_serial, term[0])))


def _long_division(dividend: int, divisor: int) -> tuple[int, int]:
    """The quotient of the terms that the divisor's leading term goes into, and what is left."""
    (factors, unit), quotient = _leading(divisor), 0
    while True:
        for monomial, scale in (_terms(dividend) or {}).items():
            rest = list(monomial)
            for symbol in factors:
                if symbol in rest:
                    rest.remove(symbol)
            is_multiple = len(rest) == len(monomial) - len(factors) and scale % unit == 0
            if (is_multiple or not (monomial or factors)) and scale // unit:
                part = _number({tuple(rest): scale // unit})
                quotient, dividend = quotient + part, dividend - part * divisor
                break
        else:
            return quotient, dividend


def _divide(dividend: Any, divisor: Any) -> int:
    if divisor <= 0:
        return -dividend // -divisor if divisor else 1 // 0
    dividend, divisor = (n if type(n) is Extent else int(n) for n in (dividend, divisor))
    quotient, rest = _long_division(dividend, divisor)
    for more in (0, -1):
        if at_most(more * divisor, rest) and at_most(rest + 1, (more + 1) * divisor):
            return quotient + more
    if not at_most(0, rest) and at_most(0, dividend):
        quotient, rest = 0, dividend
    if at_most(rest, 0) or rest < 0:
        return quotient - _quotient(divisor - 1 - rest, divisor)
    return quotient + _quotient(rest, divisor)


def _quotient(dividend: int, divisor: int) -> Extent:
    newest = max(
        (n.newest for n in (dividend, divisor) if type(n) is Extent), key=lambda x: (x.moves, x.serial)
    )
    if (dividend, divisor) not in newest.quotients:
        newest.quotients[dividend, divisor] = Quotient(dividend, divisor, newest)
    return newest.quotients[dividend, divisor].extent


def _end(n: int, is_upper: bool, of_all: bool = False) -> int:
    """A bound on `n` over the values of the lengths that move, or with `of_all` also over calls."""
    if type(n) is not Extent or not (of_all or n.newest.moves):
        return n
    if of_all and n.newest.moves:
        return _end(_end(n, is_upper), is_upper, of_all)
    total = 0
    for monomial, term in n.terms.items():
        takes_high = is_upper == (term > 0)
        for x in monomial:
            term *= (x.high if takes_high else x.low) if of_all or x.moves else x.extent
        total += term
    return total


def least(n: Any) -> int:
    return _end(n, False, of_all=True) if type(n) is Extent else n


def most(n: Any) -> int:
    return _end(n, True, of_all=True) if type(n) is Extent else n


def capacity(n: int) -> int:
    """The most that `n` can be, given the shapes of the inputs."""
    return _end(n, True)


def typical(n: int) -> int:
    """The size to plan for."""
    if type(n) is not Extent:
        return n
    return typical(capacity(n)) if n.newest.moves else int(n.given(lambda symbol: symbol.typical))


def moves(n: object) -> bool:
    return type(n) is Extent and n.newest.moves


def settled(shape: Iterable[int]) -> tuple[int, ...]:
    """For what can have no shape that moves. The lengths that do are pinned."""
    return tuple(operator.index(n) if moves(n) else n for n in shape)


def at_most(a: int, b: int) -> bool:
    """Whether `a <= b` is certain."""
    return (least(gap) if type(gap := b - a) is Extent else gap) >= 0


def same(a: Hashable, b: Hashable) -> bool:
    """Whether two extents, or tuples that hold some, are certainly equal."""
    return hash(a) == hash(b) and a == b


def is_multiple(n: int, unit: int) -> bool:
    """Whether that is certain."""
    if type(n) is Extent or type(unit) is Extent:
        return same(_long_division(n, unit)[1], 0)
    return n % unit == 0


def is_one(n: int) -> bool:
    """Whether an axis of this extent broadcasts, and is left out of windows. A symbolic one never does."""
    return type(n) is not Extent and n == 1


def is_short(n: int, limit: float) -> bool:
    """Whether it is a plain number of at most this size, which code may be written out for."""
    return type(n) is not Extent and abs(n) <= limit


def is_empty(shape: Iterable[int]) -> bool:
    """Whether that is certain."""
    return 0 in {*shape}


def is_symbolic(numbers: Iterable[object]) -> bool:
    return Extent in map(type, numbers)


def agree(a: int, b: int) -> bool:
    """`a == b`, for lengths that must be equal. If that depends on the step of a loop, it is assumed."""
    if moves(gap := a - b) and least(gap) <= 0 <= most(gap):
        return cast(Extent, gap).newest.scope.is_zero(cast(Extent, gap), is_likely=True)
    return a == b


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    if len(distinct := {tuple(shape) for shape in shapes if shape}) <= 1:
        return distinct.pop() if distinct else ()
    found: list[int] = []
    for extents in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = sorted({n for n in extents if not is_one(n)}, key=_age) or [1]
        if not all(agree(n, first) for n in others):
            listed = " ".join(str(tuple(shape)).replace(" ", "") for shape in shapes)
            raise ValueError(f"operands could not be broadcast together with shapes {listed}")
        found.append(first)
    return tuple(found[::-1])


def _age(n: int) -> int:
    return n.newest.serial if type(n) is Extent else -1


def strides_like(shape: Sequence[int], example: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The strides for `shape` of an array that has these for `example`: without gaps where it has none."""
    found, span, its_span = list(strides), 0, 0
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        if strides[axis] and example[axis] > 1:
            step = span if abs(strides[axis]) == its_span else abs(strides[axis])
            found[axis] = step if strides[axis] > 0 else -step
            span, its_span = step * shape[axis], abs(strides[axis]) * example[axis]
    return tuple(found)


def symbols_in(n: int, kind: type[S]) -> Iterator[S]:
    """Those of one kind, inside its quotients too."""
    for symbol in n.symbols if type(n) is Extent else ():
        if isinstance(symbol, Quotient):
            yield from (*symbols_in(symbol.dividend, kind), *symbols_in(symbol.divisor, kind))
        elif isinstance(symbol, kind):
            yield symbol
