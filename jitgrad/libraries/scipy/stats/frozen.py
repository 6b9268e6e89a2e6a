"""Frozen distributions, made inside the function or read from outside it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from jitgrad.frontend.access import use
from jitgrad.guards.reads import current_guards
from jitgrad.libraries.scipy.common import untraced_member
from jitgrad.libraries.scipy.stats import continuous, discrete, gammas, lifetimes, noncentral, normals
from jitgrad.libraries.scipy.stats.family import Family
from jitgrad.tracer import Unsupported, asarray, dispatch, implements, stands_in_for
from jitgrad.tracer.convert import carries_gradient, is_traced_array
from jitgrad.tracer.registry import TRACED
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import callee, current_trace

# Importing these registers their families.
__all__ = ["continuous", "discrete", "gammas", "lifetimes", "noncentral", "normals"]

_OF_VECTORS = {
    "multivariate_normal": ("mean", "cov", "allow_singular"),
    "multivariate_t": ("loc", "shape", "df"),
    "dirichlet": ("alpha",),
    "multinomial": ("n", "p"),
    "dirichlet_multinomial": ("alpha", "n"),
}
# Without a rule, these are traced from the source of the distribution's own method.
_DERIVED = [
    "cdf",
    "logcdf",
    "sf",
    "logsf",
    "ppf",
    "isf",
    "median",
    "interval",
    "support",
    "stats",
    "mean",
    "var",
    "std",
    "moment",
    "entropy",
]
_CLASSES = {
    "multivariate_normal": type(stats.multivariate_normal()),
    "multivariate_t": type(stats.multivariate_t()),
    "dirichlet": type(stats.dirichlet([1, 1])),
    "multinomial": type(stats.multinomial(1, [1])),
    "dirichlet_multinomial": type(stats.dirichlet_multinomial([1, 1], 1)),
}


class Frozen(StandIn):
    """A distribution with its parameters. What has no traced version is left to SciPy's own object."""

    def __init__(self, dist: Any, args: Any, kwds: dict[str, Any], original: Any = None) -> None:
        self.dist, self.args, self.kwds, self._original = dist, args, kwds, original

    def original_class(self) -> type:
        if isinstance(self.dist, stats.rv_continuous | stats.rv_discrete):
            return type(self.dist(*[1] * self.dist.numargs))
        return _CLASSES[type(self.dist).__name__.removesuffix("_gen")]

    def plain_value(self, user: str) -> Any:
        args, kwds = dispatch.plain_value((self.args, self.kwds), user)
        return self.dist(*args, **kwds) if self._original is None else self._original

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self.kwds and name in _OF_VECTORS.get(type(self.dist).__name__.removesuffix("_gen"), ()):
            return asarray(self.kwds[name], None if name == "n" else float)
        method = getattr(self.dist, name, None)
        is_derived = (
            name in _DERIVED and hasattr(self.dist, "numargs") and carries_gradient((self.args, self.kwds))
        )
        if callable(method) and (method in TRACED or is_derived):
            return functools.partial(self._call_traced, method)
        if name in ("rvs", "random_state"):
            current_trace().forbid_replay("it draws from a SciPy distribution")
        return untraced_member(self, name, "a frozen distribution")

    def _call_traced(self, method: Any, *args: Any, **options: Any) -> Any:
        if method.__name__ == "stats" and args:
            options["moments"], args = args[0], args[1:]
        point = [options.pop(name) for name in ("x", "k", "q", "confidence", "order") if name in options]
        kwds = {name: x for name, x in self.kwds.items() if name != "allow_singular" or x}
        call = functools.partial(dispatch.call, method) if method in TRACED else callee(method)
        return call(*args, *point, *self.args, **kwds, **options)


def _freezer(dist: Any, names: tuple[str, ...] = ()) -> Callable[..., Frozen]:
    def freeze(*args: Any, **kwds: Any) -> Frozen:
        if names:
            if len(args) > len(names) or not kwds.keys() <= set(names):
                raise Unsupported(f"it is traced with the arguments {', '.join(names)} only")
            given = dict(zip(names, args, strict=False), **kwds)
            factorised = {
                key: x.copy() for key, x in given.items() if key in ("cov", "shape") and is_traced_array(x)
            }
            return Frozen(dist, (), given | factorised)
        dist._parse_args(*args, **kwds)  # SciPy's own error for missing or unknown parameters
        return Frozen(dist, args, kwds)

    return freeze


for _family in Family.registered:
    _dist = getattr(stats, _family.name)
    implements(_dist, _dist.freeze)(_freezer(_dist))
for _name, _names in _OF_VECTORS.items():
    implements(getattr(stats, _name))(_freezer(getattr(stats, _name), _names))


@stands_in_for(stats.distributions.rv_frozen)
def _read_univariate(original: Any, read: Callable[[str], Any]) -> Frozen:
    dist = read("dist")
    shared = getattr(stats, dist.name, None)  # freezing makes a private copy of the distribution
    if type(shared) is not type(dist):
        current_trace().forbid_replay(f"it reads a frozen {type(dist).__name__}, which cannot be guarded")
        shared = dist
    return Frozen(shared, read("args"), dict(use(read("kwds"))), original)


_scatters: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _scatter_of(frozen: Any) -> Any:
    """The matrix that SciPy factorised. Its attribute is the caller's array, which may have changed since."""
    is_normal = hasattr(frozen, "cov_object")
    factors = frozen.cov_object if is_normal else frozen.shape_info
    if factors not in _scatters:
        matrix = np.array(frozen.cov if is_normal else frozen.shape)
        whitening = factors.whiten(np.eye(len(matrix))) if is_normal else factors.U
        rounding = 1e3 * np.finfo(float).eps * np.abs(whitening).T @ np.abs(matrix) @ np.abs(whitening)
        is_intact = np.all(abs(whitening.T @ matrix @ whitening - np.diag(whitening.any(0))) <= rounding)
        _scatters[factors] = matrix if is_intact else (root := np.linalg.pinv(whitening)).T @ root
    return _scatters[factors]


def _reader(name: str) -> Callable[..., Frozen]:
    def read_parameters(original: Any, read: Callable[[str], Any]) -> Frozen:
        guards, parameters = current_guards(), {key: read(key) for key in _OF_VECTORS[name]}
        for key in parameters.keys() & {"cov", "shape"}:
            parameters[key] = guards.read_by(_scatter_of, guards.externals[id(original)])
        return Frozen(getattr(stats, name), (), parameters, original)

    return read_parameters


for _name, _class in _CLASSES.items():
    stands_in_for(_class)(_reader(_name))
