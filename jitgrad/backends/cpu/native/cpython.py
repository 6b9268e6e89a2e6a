"""The C interfaces of CPython and NumPy, for generated code."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath

from jitgrad.backends.cpu.builder import Function, Module, Value
from jitgrad.backends.cpu.compiler import QUICK
from jitgrad.backends.cpu.llvm_types import I32, I64, POINTER
from jitgrad.backends.cpu.loader import Library, load_library
from jitgrad.backends.cpu.native.records import WORD, Layout, Record

HEADER_BYTES = object.__basicsize__  # a float, a complex or a NumPy scalar has its number right after
WRITEABLE = 0x400

# Positions in NumPy's table of C functions, which are part of its stable ABI.
_NUMPY_FUNCTIONS = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_SetHandler": 304,
}
_DEFAULT_HANDLER = 306
_PREFIX = "python_"
_OBJECTS = {"None": None, "True": True, "ndarray": np.ndarray}

_NDARRAY = Layout(data=POINTER, ndim=I64, shape=POINTER, strides=POINTER, base=POINTER, dtype=POINTER)


def c_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython with a signature of its own: those of `ctypes.pythonapi` are shared by all."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_capsule_pointer = c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_numpy_table = ctypes.cast(
    _capsule_pointer(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p)
)


def default_memory_handler() -> int:
    """The address of the structure through which NumPy allocates the data of arrays."""
    capsule = ctypes.py_object.from_address(_numpy_table[_DEFAULT_HANDLER]).value
    return int(_capsule_pointer(capsule, b"mem_handler"))


def _address(name: str) -> Any:
    if name in _OBJECTS:
        return id(_OBJECTS[name])
    if name in _NUMPY_FUNCTIONS:
        return _numpy_table[_NUMPY_FUNCTIONS[name]]
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


def link(module: Module) -> Library:
    """Load a module that uses these interfaces."""
    imports = {x: _address(x.removeprefix(_PREFIX)) for x in module.globals if x.startswith(_PREFIX)}
    return load_library(str(module), effort=QUICK, imports=imports)


def call(name: str, *args: Value, result: Any = POINTER) -> Value:
    return args[0].function.call(_PREFIX + name, result, *args)


def call_void(name: str, *args: Value) -> None:
    """Call a function for its effect. Any result is left in its register."""
    args[0].function.call_void(_PREFIX + name, *args)


def call_bare(f: Function, name: str, result: Any = POINTER) -> Value:
    """Call a function that takes nothing."""
    return f.call(_PREFIX + name, result)


def known_object(f: Function, name: str) -> Value:
    symbol = _PREFIX + name
    f.module.globals[symbol] = f"@{symbol} = external global i8"
    return Value(f, f"@{symbol}", POINTER)


def new_reference(thing: Value) -> Value:
    call_void("Py_IncRef", thing)
    return thing


def release(thing: Value) -> None:
    """Drop a reference, which may be null."""
    call_void("Py_DecRef", thing)


def type_of(thing: Value) -> Value:
    return thing.function.load(thing.function.offset(thing, HEADER_BYTES - WORD), POINTER)


def ndarray_fields(thing: Value) -> Record:
    return _NDARRAY.at(thing.function.offset(thing, HEADER_BYTES))


def ndim_of(array: Record) -> Value:
    return array.pointer.function.load(array.address("ndim"), I32).cast(I64)


def new_array(dtype: Value, ndim: Value, shape: Value, strides: Value, data: Value, flags: Value) -> Value:
    """An array on `data`, or on new memory if that is null. Null, with an exception set, on failure."""
    f = dtype.function
    kind, nothing = known_object(f, "ndarray"), f.constant(0, POINTER)
    layout = ndim.cast(I32), shape, strides
    return call("PyArray_NewFromDescr", kind, new_reference(dtype), *layout, data, flags.cast(I32), nothing)
