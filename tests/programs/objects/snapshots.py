"""A record of everything that can be reached from some objects, to compare one twin with another."""

import collections
import contextvars
import enum
import functools
import io
import itertools
import numbers
import operator
import queue
import random
import sys
import types
import weakref

import numpy as np
import pandas as pd
from scipy import sparse

MODULE = "generated_objects"
TOLERANCE = 1e-8
_OPEN_MODULES = (MODULE, "argparse", "collections", "types")


def _attributes(thing):
    kind = type(thing)
    if isinstance(thing, type):
        is_open = thing.__module__ == MODULE
    elif kind is types.ModuleType:
        is_open = thing.__name__ not in sys.modules
    else:
        is_open = kind.__module__ in _OPEN_MODULES or kind is types.FunctionType
    if not is_open:
        return {}
    if isinstance(thing, type):
        found = dict(vars(thing))
    else:
        found = dict(object.__getattribute__(thing, "__dict__")) if kind.__dictoffset__ else {}
        for base in kind.__mro__:
            for name in vars(base).get("__slots__", ()):
                try:
                    found[name] = vars(base)[name].__get__(thing)
                except AttributeError:
                    continue
    is_enum = isinstance(thing, enum.Enum | enum.EnumType)
    hidden = ("_",) if is_enum else ("__", "_abc_")
    return {f".{name}": found[name] for name in sorted(found) if not name.startswith(hidden)}


def _numbered(items):
    return {f"[{k}]": item for k, item in enumerate(items)}


def _in_order(members):
    """Python leaves the order of a set open."""
    names = ("name", "k")
    return sorted(members, key=lambda x: x if isinstance(x, numbers.Real) else [*map(vars(x).get, names)])


def _of_function(function):
    if function.__module__ != MODULE:
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    held = {f"<{name}>": cell.cell_contents for name, cell in cells if not name.startswith("_")}
    return held | {"<defaults>": function.__defaults__, "<keywords>": function.__kwdefaults__}


def _of_dict(items):
    pairs = (
        collections.OrderedDict.items(items)
        if isinstance(items, collections.OrderedDict)
        else dict.items(items)
    )
    found = {"<keys>": tuple(key for key, _ in pairs)}
    return found | {f"[{key if type(key) is str else k!r}]": x for k, (key, x) in enumerate(pairs)}


# What is inside each type, found without running any of the program's own code.
_INSIDES = {
    dict: _of_dict,
    list: lambda x: _numbered(list.__iter__(x)),
    (tuple, collections.deque): _numbered,
    (set, frozenset): lambda x: _numbered(_in_order(x)),
    types.FunctionType: _of_function,
    (types.MethodType, types.BuiltinMethodType): lambda x: {"<self>": x.__self__},
    functools.partial: lambda x: {".func": x.func, ".args": x.args, ".keywords": x.keywords},
    enum.Enum: lambda x: {".value": x._value_},
    np.ma.MaskedArray: lambda x: {".mask": np.ma.getmaskarray(x).tolist()},
    pd.Series: lambda x: {".index": x.index.tolist(), ".values": x.tolist()},
    pd.DataFrame: lambda x: {".items": x.to_dict()},
    sparse.sparray: lambda x: {".parts": [part.tolist() for part in (x.data, x.indices, x.indptr)]},
    np.random.Generator: lambda x: {".bit_generator": x.bit_generator},
    np.random.BitGenerator: lambda x: {".state": str(x.state)},
    np.random.RandomState: lambda x: {".state": draws_state(x)},
    random.Random: lambda x: {".state": str(hash(x.getstate()[1]))},
    contextvars.ContextVar: lambda x: {".get()": x.get()},
    weakref.WeakKeyDictionary: lambda x: _numbered(list(x.values())[-1:]),
    (queue.Queue, queue.SimpleQueue): lambda x: {".qsize()": x.qsize()},
    io.StringIO: lambda x: {".getvalue()": x.getvalue()},
    itertools.count: lambda x: {"<next>": repr(x)},
    (type(iter([])), type(iter(range(1)))): lambda x: {"<left>": operator.length_hint(x)},
    BaseException: lambda x: {".args": x.args} if type(x).__module__ == MODULE else {},
}


def draws_state(generator):
    _, key, *rest = generator.get_state()
    return f"{key[:2]} {rest}"


class Snapshot:
    """`facts` holds a value or a type for each path, and `aliases` the pairs of paths that share something.

    A Python number and NumPy's scalar of the same precision count as equal. In a tree, such as a result,
    an object that is reached twice counts as two.
    """

    def __init__(self, roots, is_tree=False):
        self.facts, self.aliases = {}, set()
        self._seen, self._arrays, self._is_tree = {}, {}, is_tree
        for name, thing in roots.items():
            self._visit(name, thing)
        for (a, x), (b, y) in itertools.combinations(self._arrays.items(), 2):
            if np.shares_memory(x, y):
                self.aliases.add(f"{a} shares memory with {b}")
        del self._seen, self._arrays

    def _visit(self, path, thing):
        kind = type(thing)
        if kind in (float, np.float64, complex, np.complex128):
            self.facts[path] = np.array(thing)
        elif kind in (int, np.int64, bool, np.bool_):
            self.facts[path] = repr(np.array(thing).item())
        elif thing is None or kind is str or kind.__module__ in ("fractions", "decimal"):
            self.facts[path] = repr(thing)
        elif id(thing) in self._seen and not self._is_tree:
            first = self._seen[id(thing)][0]
            self.facts[path] = self.facts[first]
            self.aliases.add(f"{path} is {first}")
        else:
            self.facts[path] = f"a {kind.__name__}"
            if not issubclass(kind, tuple | frozenset | types.MethodType | types.BuiltinMethodType):
                self._seen[id(thing)] = path, thing
            if kind not in weakref.ProxyTypes:
                for step, inner in self._inside(path, thing).items():
                    self._visit(path + step, inner)

    def _inside(self, path, thing):
        inside = _attributes(thing)
        if isinstance(thing, np.ndarray):
            self._arrays[path] = plain = np.asarray(thing)
            if plain.dtype.kind in "OV":
                inside |= _numbered(plain.tolist())
            else:
                self.facts[f"{path}[...]"] = plain.copy()
        elif isinstance(thing, float):
            inside["<value>"] = float(thing)
        for kinds, insides in _INSIDES.items():
            if issubclass(type(thing), kinds):
                inside |= insides(thing)
        return inside

    def difference(self, wanted):
        """How a value differs from that in the `wanted` snapshot, if any does."""
        for path in wanted.facts | self.facts:
            got, want = self.facts.get(path, "absent"), wanted.facts.get(path, "absent")
            if not _is_same(got, want):
                return f"{path} is {got}, not {want}"
        return None

    def difference_in_aliases(self, wanted):
        if lost := wanted.aliases - self.aliases:
            return f"it should be that {min(lost)}"
        if gained := self.aliases - wanted.aliases:
            return f"it should not be that {min(gained)}"
        return None


def _is_same(got, wanted):
    if isinstance(got, str) or isinstance(wanted, str):
        return type(got) is type(wanted) and got == wanted
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    return got.tobytes() == wanted.tobytes() or np.allclose(got, wanted, TOLERANCE, TOLERANCE, equal_nan=True)
