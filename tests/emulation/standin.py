"""The stand-in's modules. They forward to NumPy and SciPy the names that real CuPy has, and no others."""

import contextlib
import contextvars
import importlib
import inspect
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from . import arrays, cuda_api, libraries, nccl, sparse, toolchain

_compute_types = {"f": 1, "F": 1}
_linalg_errors = contextvars.ContextVar("linalg_errors", default="ignore")


@contextlib.contextmanager
def _errstate(*, linalg):
    token = _linalg_errors.set(linalg)
    try:
        yield
    finally:
        _linalg_errors.reset(token)


def _without_errors(function):
    """By default, CuPy gives NaN for a matrix that it cannot factor, where NumPy raises."""

    def on_each_matrix(a, *args, **options):
        try:
            return function(a, *args, **options)
        except np.linalg.LinAlgError:
            if _linalg_errors.get() == "raise":
                raise
            # Shape errors are raised again here; any other failure spoils only its own matrix.
            benign = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape).copy()
            function(benign, *args, **options)
        failed = np.zeros(a.shape[:-2], bool)
        for at in np.ndindex(failed.shape):
            try:
                (np.linalg.inv if function is np.linalg.solve else function)(a[at])
                benign[at] = a[at]
            except np.linalg.LinAlgError:
                failed[at] = True
        results = function(benign, *args, **options)
        for result in results if isinstance(results, tuple) else (results,):
            result[failed] = np.nan
        return results

    on_each_matrix.__name__ = function.__name__
    return on_each_matrix


def _counterpart(module, name):
    host = importlib.import_module(module.replace("cupyx.", "").replace("cupy", "numpy"))
    found = getattr(host, name)
    if isinstance(found, np.ufunc) and found.signature is None:
        return arrays.ufunc(found)
    if inspect.isclass(found) or not callable(found):
        return found
    if host is np.linalg and name in ("cholesky", "inv", "solve", "eigh", "eigvalsh", "svd"):
        found = _without_errors(found)
    return arrays.forward(found, arrays.NAMES[module][name])


def _module(name, **members):
    def look_up(attribute):
        if attribute not in arrays.NAMES.get(name, ()):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        setattr(module, attribute, _counterpart(name, attribute))
        return getattr(module, attribute)

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(
        members, __getattr__=look_up, __file__=__file__, __path__=[], __spec__=ModuleSpec(name, None)
    )
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def install():
    settings = SimpleNamespace(
        COMPUTE_TYPE_DEFAULT=1,
        COMPUTE_TYPE_TF32=7,
        get_compute_type=_compute_types.__getitem__,
        set_compute_type=_compute_types.__setitem__,
    )
    _module(
        "cupy",
        __version__=f"14.3.0+emulated.{toolchain.fingerprint()}",
        _core=SimpleNamespace(_routines_linalg=settings),
        ndarray=arrays.ndarray,
        ufunc=arrays.ufunc,
        array=arrays.array,
        asarray=arrays.asarray,
        asanyarray=arrays.asarray,
        asnumpy=arrays.asnumpy,
        from_dlpack=lambda array: array.__dlpack__(),
        empty=arrays.empty,
        empty_like=arrays.empty_like,
    )
    sys.modules["cupy"].__path__ = [str(Path(__file__).parent)]  # so that its code counts as a library's
    _module("cupy.cuda", **cuda_api.NAMES)
    _module("cupy.cuda.nccl", **nccl.NAMES)
    for name in ("nvmath", "nvmath.bindings"):
        _module(name)
    _module("nvmath.bindings.cublas", **libraries.CUBLAS)
    _module("cupyx", errstate=_errstate)
    for name in ("cupy.lib", "cupyx.scipy", *arrays.NAMES):
        if name not in ("cupy", "cupy.ndarray"):
            _module(name)
    _module("cupyx.scipy.sparse", **sparse.CLASSES)
