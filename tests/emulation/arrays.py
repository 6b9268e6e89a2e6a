"""The stand-in's `cupy.ndarray`: a NumPy array that, like CuPy's, does not pass for one."""

import inspect
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from .cuda_api import Device, MemoryPointer, UnownedMemory, alloc
from .streams import current, refuse_in_capture, wait


def _read_names():
    modules = {}
    for line in Path(__file__).with_name("names.txt").read_text().splitlines()[1:]:
        if line.startswith("["):
            names = modules[line.strip("[]")] = {}
        else:
            names.update((name, lacking) for name, *lacking in (word.split("-") for word in line.split()))
    return modules


NAMES = _read_names()  # module, then name, then the parameters that CuPy lacks


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_device", "_host")
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape, dtype = np.broadcast_shapes(shape), np.dtype(dtype)
        if memptr is None:
            memptr = alloc(math.prod(shape) * dtype.itemsize)
        self._device = memptr.device_id
        if 0 in shape:
            self._host = np.empty(shape, dtype)
            return
        if strides is None and order == "F":
            strides = tuple(dtype.itemsize * math.prod(shape[:axis]) for axis in range(len(shape)))
        layout = {"data": (memptr.ptr, False), "shape": shape, "strides": strides, "typestr": dtype.str}
        self._host = np.asarray(SimpleNamespace(__array_interface__={**layout, "version": 3}, owner=memptr))

    @property
    def data(self):
        host = self._host
        return MemoryPointer(UnownedMemory(host.ctypes.data, host.nbytes, host, self._device), 0)

    @property
    def device(self):
        return Device(self._device)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self[...]  # in place of a capsule, for `from_dlpack` alone

    def __dlpack_device__(self):
        return 2, self._device

    def get(self, stream=None, order="C"):
        wait()
        return self._host.copy(order)

    def set(self, arr, stream=None):
        if (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise ValueError("set() needs an array of the same shape and dtype")
        self._host[...] = arr

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if not all(isinstance(x, _OPERANDS) for x in inputs):
            return NotImplemented
        function = getattr(sys.modules["cupy"], ufunc.__name__)
        return (function if method == "__call__" else getattr(function, method))(*inputs, **options)

    def __array_function__(self, function, types, args, options):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy"))
        if not hasattr(module, function.__name__) or not all(kind is ndarray for kind in types):
            return NotImplemented
        return getattr(module, function.__name__)(*args, **options)

    def __getitem__(self, index):
        index = unwrap(index if isinstance(index, tuple) else (index,), allow_host=True)
        # The ellipsis makes a single element a view, as it is in CuPy.
        return wrap(self._host[index if any(x is ... for x in index) else (*index, ...)], self._device)

    def __setitem__(self, index, value):
        self._host[unwrap(index, allow_host=True)] = unwrap(value)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __reduce__(self):
        return wrap, (self.get(),)


_OPERANDS = (ndarray, np.ndarray, np.generic, int, float, complex)


def unwrap(x, allow_host=False):
    if isinstance(x, ndarray):
        refuse_in_capture("an operation of CuPy's")  # which this one would not replay
        return x._host
    if isinstance(x, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(x) in (tuple, list):
        return type(x)(unwrap(item, allow_host) for item in x)
    return x


def wrap(x, device=None):
    if isinstance(x, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._host, array._device = np.asarray(x), current.device if device is None else device
        return array
    if isinstance(x, tuple | list):
        items = [wrap(item, device) for item in x]
        return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)
    return x


def forward(function, lacking=()):
    """`function` on device arrays, without the parameters in `lacking`."""

    def forwarded(*args, **options):
        if refused := set(options) & set(lacking):
            raise TypeError(f"CuPy's {function.__name__} has no parameter {refused.pop()!r}")
        with np.errstate(all="ignore"):
            result = function(*unwrap(args), **{name: unwrap(x) for name, x in options.items()})
        for given in (options.get("out"), *args):
            if isinstance(given, ndarray) and given._host is result:
                return given
        return wrap(result)

    forwarded.__name__ = function.__name__
    return forwarded


class ufunc:
    __module__ = "cupy"

    def __init__(self, host):
        self.name = self.__name__ = host.__name__
        self.nin, self.nout = host.nin, host.nout
        self._call = forward(host, ("where", "order", "subok", "signature"))
        for method in ("at", "reduce", "accumulate", "reduceat", "outer"):
            setattr(self, method, forward(getattr(host, method), ("where", "initial")))

    def __call__(self, *args, **options):
        for x in args:
            if hasattr(x, "__cupy_override_elementwise_kernel__"):
                return x.__cupy_override_elementwise_kernel__(self, *args, **options)
            if x is not None and not isinstance(x, _OPERANDS):
                raise TypeError(f"Unsupported type {type(x)}")
        return self._call(*args, **options)


def _on_host(function):
    return lambda self, *args, **options: function(self._host, *args, **options)


def _operator(name):
    forwarded = forward(getattr(np.ndarray, name))

    def method(self, *others):
        if all(isinstance(x, _OPERANDS) for x in others):
            return forwarded(self, *others)
        return NotImplemented

    return method


def _attribute(name):
    return property(
        lambda self: wrap(getattr(self._host, name), self._device),
        lambda self, value: setattr(self._host, name, unwrap(value)),
    )


def _complete(cls):
    binary = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
    others = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"]
    for name in [side + name for name in binary for side in ("", "r", "i")] + others:
        setattr(cls, f"__{name}__", _operator(f"__{name}__"))
    for name in ("len", "bool", "int", "float", "complex", "repr", "str", "format"):
        setattr(cls, f"__{name}__", _on_host(getattr(np.ndarray, f"__{name}__")))
    for name, lacking in NAMES["cupy.ndarray"].items():
        if name in vars(cls):
            continue
        member = getattr(np.ndarray, name)
        setattr(cls, name, forward(member, lacking) if inspect.isroutine(member) else _attribute(name))


_complete(ndarray)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def empty_like(prototype, dtype=None, order="K", shape=None):
    return ndarray(prototype.shape if shape is None else shape, prototype.dtype if dtype is None else dtype)


def array(obj, dtype=None, copy=True, order="K", ndmin=0):
    host = np.array(unwrap(obj, allow_host=True), dtype, copy=None, order=order, ndmin=ndmin)
    if not copy and isinstance(obj, ndarray) and obj._device == current.device and host is obj._host:
        return obj
    if host.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    result = ndarray(host.shape, host.dtype.newbyteorder("="), order="F" if np.isfortran(host) else "C")
    result._host[...] = host
    return result


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def asnumpy(a, stream=None, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)
