"""The builtins that spell an operator or a special method as a function, and `str.format`."""

from __future__ import annotations

import functools
import operator
import os
import re
import string
from collections.abc import Callable
from typing import Any

from jitgrad.frontend import access, operators, protocols
from jitgrad.frontend.items import get_item, set_item
from jitgrad.frontend.purity import holds_objects, is_object
from jitgrad.frontend.stdlib.classes import attribute
from jitgrad.frontend.structural import call_structural
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.kinds import MISSING
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.subclasses import Subclassed
from jitgrad.tracer.trace import callee


@replaces(bool)
def _bool(value: Any = False, /) -> bool:
    return protocols.truth(value)


replaces(operator.setitem)(set_item)
replaces(operator.delitem)(lambda owner, key: set_item(owner, key, MISSING))
replaces(operator.contains)(lambda container, item: operators.compare("in", item, container))
replaces(operator.truth)(protocols.truth)
replaces(operator.not_)(lambda value: not protocols.truth(value))
replaces(operator.call)(lambda function, /, *args, **options: callee(function)(*args, **options))
replaces(operator.getitem)(lambda owner, key: access.use(get_item(owner, key)))
replaces(abs)(lambda value: operators.unary("abs", value))

for _name in operators.ARITHMETIC:
    replaces(getattr(operator, f"__{_name}__"))(functools.partial(operators.binary, _name))
    replaces(getattr(operator, f"__i{_name}__"))(functools.partial(operators.in_place, _name))
for _name in (*operators.COMPARISONS, "is_", "is_not"):
    replaces(getattr(operator, _name))(functools.partial(operators.compare, _name.removesuffix("_")))
for _name in ("neg", "pos", "abs", "invert"):
    replaces(getattr(operator, _name))(functools.partial(operators.unary, _name))


@replaces(object.__ne__)
def _not_equal(a: Any, b: Any) -> Any:
    is_equal = access.special_method(a, "__eq__")(b)  # type: ignore[misc]
    return is_equal if is_equal is NotImplemented else not protocols.truth(is_equal)


# They leave the answer to the other operand, or to a test of identity.
replaces(*(vars(object)[f"__{x}__"] for x in ("eq", "lt", "le", "gt", "ge")))(lambda a, b: NotImplemented)


def _by_special_method(builtin: Any, name: str, /, *args: Any, **options: Any) -> Any:
    """A builtin that only calls the method `name` of its first argument."""
    if args and not options and (method := access.user_method(args[0], name)) is not None:
        if builtin is not str or len(args) == 1:
            return method(*(args[1:] or ([""] if builtin is format else [])))
    elif builtin in (str, format) and len(args) == 1 and type(args[0]) is not Subclassed:
        shows = "__repr__" if builtin is str else "__str__"
        is_inherited = getattr(type(args[0]), name) is getattr(object, name)
        if is_inherited and access.user_method(args[0], shows) is not None:
            return callee(repr if builtin is str else str)(args[0])
    if builtin is hash:
        current_guards().pin(args)
    return call_structural(builtin, args, options)


for _builtin, _name in {
    str: "str", repr: "repr", format: "format", hash: "hash", operator.index: "index", divmod: "divmod"
}.items():  # fmt: skip
    replaces(_builtin)(functools.partial(_by_special_method, _builtin, f"__{_name}__"))


@replaces(os.fspath)
def _as_path(path: Any) -> Any:
    method = access.user_method(path, "__fspath__") if is_object(path) else None
    return os.fspath(path) if method is None else method()


@replaces(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return operators.binary("pow", base, exp) if mod is None else call_structural(pow, (base, exp, mod), {})


def _dotted(owner: Any, name: str) -> Any:
    return functools.reduce(attribute, name.split("."), owner)


def _getter(get: Callable[[Any, Any], Any], getter: Any, owner: Any) -> Any:
    found = tuple(access.use(get(owner, key)) for key in getter.__reduce__()[1])
    return found if len(found) > 1 else found[0]


replaces(operator.attrgetter.__call__)(functools.partial(_getter, _dotted))
replaces(operator.itemgetter.__call__)(functools.partial(_getter, get_item))


@replaces(operator.methodcaller.__call__)
def _call_method(caller: Any, owner: Any) -> Any:
    make, args = caller.__reduce__()
    name, *rest = [*make.args, *args] if isinstance(make, functools.partial) else args
    return callee(attribute(owner, name))(*rest, **getattr(make, "keywords", {}))


@replaces(str.format)
def _format_text(template: str, /, *args: Any, **named: Any) -> str:
    if not holds_objects((args, named)):
        return template.format(*args, **named)
    return _Formatter().vformat(template, args, named)


replaces(str.format_map)(lambda template, named: _Formatter().vformat(template, (), named))


class _Formatter(string.Formatter):
    def get_field(self, name: str, args: Any, named: Any) -> tuple[Any, Any]:
        first, *steps = re.findall(r"^[^.[]*|\.[^.[]+|\[[^]]*]", name)
        value = args[int(first)] if first.isdigit() else get_item(named, first)
        for step in steps:
            key = step.strip(".[]")
            value = (
                attribute(value, key)
                if step[0] == "."
                else get_item(value, int(key) if key.isdigit() else key)
            )
        return operators.shown(access.use(value)), first
