"""What stands for a list in the body of a loop that appends to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from jitgrad.frontend.control.lists import Maybe, count_of
from jitgrad.frontend.control.values import Mismatch, Structure, common_form, form_of, is_number, node_of
from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import select
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import full
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.trace import callee, current_trace

_LONGEST_LAG = 16


def _either(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, for scalars."""
    if not (is_number(a) and is_number(b)) or (form := common_form([a, b])).kind is Kind.ARRAY:
        raise Mismatch
    choose = functools.partial(select, as_node(test))
    types = [(cls, choose(mixed.has_type(a, cls), mixed.has_type(b, cls))) for cls in mixed.types_of([a, b])]
    return mixed.marked(form.value(choose(node_of(a, form), node_of(b, form))), types)


def evened(states: list[dict[int, Any]], is_old: Callable[[Any], bool]) -> list[dict[int, Any]]:
    """The items that several paths have added to a growing list, made as many."""
    found = [dict(state) for state in states]
    for place in range(max(map(len, states))):
        items = [state[place] for state in states if place in state]
        if len(items) == len(states) and len({type(x) is Maybe for x in items}) == 1:
            continue
        model = items[0].item if type(items[0]) is Maybe else items[0]
        structure = Structure.of(model, is_old)
        forms = [form_of(x) for x in structure.leaves(model)]
        for state in found:
            if place not in state:
                state[place] = Maybe(
                    False, structure.holding([x.value(full(x.shape, 0, x.dtype)) for x in forms])
                )
            elif type(state[place]) is not Maybe:
                state[place] = Maybe(True, state[place])
    return found


class Growing:
    """Stands for a list in the body of a loop that appends to it. Only its end can be read."""

    __slots__ = ("_length", "_want", "new", "tail")

    def __init__(self, tail: Sequence[Any], length: Callable[[], Node], want: Callable[[int], None]) -> None:
        self.tail, self._length, self._want = tuple(tail), length, want
        self.new: list[Any] = []

    def append(self, item: Any) -> None:
        self.new.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        callee(self.new.extend)(items)

    def size(self) -> Tracer:
        return Tracer(self._length() + count_of(self.new), Kind.PYTHON)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int or index >= 0:
            if not is_number(index) or (node := as_node(index)).dtype != INDEX:
                self._refuse()
            gap = linear(node - self.size().node)
            if gap is None or gap.terms or gap.offset >= 0:
                self._refuse()
            index = gap.offset
        try:
            known = self.last_items()
        except Mismatch:
            self._refuse()
        if -index > len(known):
            if (lag := -index - len(known) + len(self.tail)) <= _LONGEST_LAG:
                self._want(lag)
            self._refuse()
        return known[index]

    def last_items(self) -> list[Any]:
        known = list(self.tail)
        for x in self.new:
            if type(x) is not Maybe:
                known.append(x)
            elif known:
                known = [_either(x.kept, *pair) for pair in zip([*known[1:], x.item], known, strict=True)]
        return known

    def __bool__(self) -> bool:
        return bool(self.size() > 0)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        current_trace().flow.refuse("reads more than the end of a list that the loop appends to")

    def __getattr__(self, name: str) -> Any:
        if hasattr(list, name) and not name.startswith("__"):
            self._refuse()
        raise AttributeError(name)

    __len__ = __iter__ = __contains__ = __setitem__ = __delitem__ = __array__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __repr__ = __reduce_ex__ = _refuse
    __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __imul__ = __reversed__ = _refuse
