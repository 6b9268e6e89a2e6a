"""Functions without source text, as from `exec` or a plain REPL.

Their own code runs, on a copy of their globals and cells in which modules, functions and objects are
proxies. A proxy sends what is done to it through the same hooks as rewritten code calls.
"""

from __future__ import annotations

import builtins
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitgrad.frontend import access, operators, protocols, statements
from jitgrad.frontend.items import get_item, set_item
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.closures import Variables
from jitgrad.tracer.containers import contents, with_items_changed
from jitgrad.tracer.flow import Wrapper
from jitgrad.tracer.kinds import ATOMS, CONTAINERS, MISSING, is_user_class, is_user_function
from jitgrad.tracer.provenance import is_library_file
from jitgrad.tracer.trace import callee


class Proxy(Wrapper):
    __slots__ = ("_jitgrad_target",)
    __array_ufunc__ = None

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_jitgrad_target", target)

    def __getattribute__(self, name: str) -> Any:
        target = reveal(self)
        if name == "dtype" and isinstance(target, type):
            return np.dtype(target)  # how NumPy reads the proxy of `float` as a dtype
        if name == "__class__" and _is_asked_by_library():
            return Proxy
        return _hide(access.get_attribute(target, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if reveal(self) is super and not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return _hide(callee(reveal(self))(*reveal(args), **reveal(kwargs)))

    def __iter__(self) -> Iterator[Any]:
        return map(_hide, protocols.iterate(reveal(self)))

    def __hash__(self) -> int:
        return int(callee(hash)(reveal(self)))


def _is_asked_by_library() -> bool:
    return is_library_file(sys._getframe(2).f_code.co_filename)


def _forward(name: str, hook: Callable[..., Any]) -> None:
    setattr(Proxy, f"__{name}__", lambda *operands: _hide(hook(*reveal(operands))))


def _define_operators() -> None:
    for name in operators.ARITHMETIC:
        _forward(name, functools.partial(operators.binary, name))
        _forward(f"r{name}", lambda a, b, name=name: operators.binary(name, b, a))
        _forward(f"i{name}", functools.partial(operators.in_place, name))
    for name in operators.COMPARISONS:
        _forward(name, functools.partial(operators.binary, name))
    for name in ("neg", "pos", "invert"):
        _forward(name, functools.partial(operators.unary, name))
    _forward("setattr", access.set_attribute)
    _forward("delattr", lambda owner, name: access.set_attribute(owner, name, MISSING))
    _forward("delitem", lambda owner, key: set_item(owner, key, MISSING))
    _forward("getitem", get_item)
    _forward("setitem", set_item)
    _forward("bool", protocols.truth)
    _forward("contains", lambda container, item: operators.compare("in", item, container))
    _forward("enter", lambda manager: statements.Context(manager).__enter__())
    _forward("exit", lambda manager, *error: statements.Context(manager).__exit__(*error))
    _forward("len", lambda value: callee(len)(value))
    for builtin in (repr, str, format):
        _forward(builtin.__name__, lambda *args, builtin=builtin: callee(builtin)(*args))


_define_operators()


def reveal(value: Any) -> Any:
    """`value` without proxies. A container that holds none stays the same object."""
    if type(value) is Proxy:
        return object.__getattribute__(value, "_jitgrad_target")
    return with_items_changed(reveal, value)


def _holds_users_objects(container: Any) -> bool:
    return any(
        _holds_users_objects(x)
        if type(x) in CONTAINERS or type(x) is tuple
        else is_user_function(x) or is_user_class(type(x)) or id(x) in current_guards().externals
        for x in contents(container)
        if not isinstance(x, ATOMS)
    )


def _hide(value: Any) -> Any:
    """What code without source gets for `value`."""
    value, guards = access.use(value), current_guards()
    guards.trace.look_at(value)
    if isinstance(value, np.ndarray) and id(value) not in guards.externals:
        return value
    is_exception = isinstance(value, BaseException) or (
        isinstance(value, type) and issubclass(value, BaseException)
    )
    if is_exception or isinstance(value, (Tracer, Proxy, slice, *ATOMS)) or value is NotImplemented:
        return value
    if type(value) is tuple:
        return tuple(map(_hide, value))
    is_container = type(value) in CONTAINERS or (isinstance(value, tuple) and not is_user_class(type(value)))
    if is_container and not _holds_users_objects(value):
        return value
    return guards.proxies.setdefault(id(value), Proxy(value))


class Globals(dict[str, Any]):
    """Reads each global through the hooks. What the dict itself holds, the function has written."""

    def __init__(self, scope: Variables, hooks: dict[str, Any]) -> None:
        super().__init__(__builtins__=hooks)
        self._scope = scope

    def __missing__(self, name: str) -> Any:
        return _hide(self._scope.load(name))

    def flush(self) -> None:
        for name in [name for name in self if name != "__builtins__"]:
            self._scope.store(name, reveal(self.pop(name)))


def entered(function: types.FunctionType) -> Callable[..., Any]:
    """`function`, which works on proxies, as a function of plain values."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return reveal(function(*map(_hide, args), **{name: _hide(x) for name, x in kwargs.items()}))
        finally:
            function.__globals__.flush()  # type: ignore[attr-defined]

    return call


def _import(namespace: dict[str, Any], name: str, _: object, __: object, names: Any, level: int) -> Any:
    module = __import__(name, namespace, None, names, level)
    current_guards().prologue.require("{}.get({}) is {}", sys.modules, module.__name__, module)
    return _hide(module)


def rebound(
    function: types.FunctionType, scope: Variables, defaults: Any, keywords: Any
) -> Callable[..., Any]:
    current_guards().trace.pin_all()  # it reads shapes through no hook
    hooks = vars(builtins) | {"__import__": functools.partial(_import, function.__globals__)}

    def call(*args: Any, **kwargs: Any) -> Any:
        before = {name: _hide(scope.load(name)) for name in scope.cells}
        cells = {name: types.CellType(value) for name, value in before.items()}
        copy = types.FunctionType(
            function.__code__, Globals(scope, hooks), None, _hide(defaults), tuple(cells.values())
        )
        copy.__kwdefaults__ = keywords and {name: _hide(x) for name, x in keywords.items()}
        try:
            return entered(copy)(*args, **kwargs)
        finally:
            for name, cell in cells.items():
                if (value := getattr(cell, "cell_contents", MISSING)) is not before[name]:
                    scope.store(name, reveal(value))

    return functools.update_wrapper(call, function, updated=())
