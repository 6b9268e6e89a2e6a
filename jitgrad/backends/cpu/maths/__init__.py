"""Elementary functions of float32 and float64 values, as vector code of any number of lanes.

On one machine, a result has the same bits at every lane count and position, whatever the other lanes hold.
The error is about 1 ULP for exp, log, log1p, sin, cos, rsqrt and power, 1.5 for expm1, and 2.5 for the rest.
"""

from __future__ import annotations

import functools

from jitgrad.backends.cpu.builder import Function, Value
from jitgrad.backends.cpu.maths import exponential, logarithmic, special, trigonometric
from jitgrad.backends.cpu.maths.common import by_libm
from jitgrad.backends.cpu.maths.definitions import Definition, invoke

_DEFINITIONS: dict[str, Definition] = {
    name: getattr(module, name)
    for module, names in (
        (exponential, "exp exp2 expm1 sinh cosh tanh"),
        (logarithmic, "log log2 log10 log1p arcsinh arccosh arctanh cbrt rsqrt power"),
        (trigonometric, "tan arcsin arccos arctan arctan2"),
        (special, "erf erfc hypot nextafter"),
    )
    for name in names.split()
}
_PAIR = ("sin", "cos")
NAMES = frozenset((*_DEFINITIONS, *_PAIR, "fmod"))


def apply(f: Function, name: str, *operands: Value) -> Value:
    """The NumPy or SciPy function `name` of the operands."""
    if name not in NAMES:
        raise ValueError(f"there is no vector code for {name}")
    args = f.unify(*operands)
    # The vector code needs fused multiply-adds, which x86-64 processors older than AVX2 lack.
    if name == "fmod" or not (f.module.machine.has_fma or name == "rsqrt"):
        return invoke(name, functools.partial(by_libm, name), args)[0]
    if name in _PAIR:
        return invoke("sin_and_cos", trigonometric.sin_and_cos, args)[_PAIR.index(name)]
    if name == "power":
        args = [*args, *invoke("precise_log", logarithmic.precise_log, args[:1])]
    return invoke(name, _DEFINITIONS[name], args)[0]
