"""Random numbers as functions of a key: one key gives one stream, traced or not, on any device.

A key is an array of two uint32. Use each for one draw, and `split` it for more.
"""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jitgrad.ir import generators
from jitgrad.ir.arithmetic import cast, select
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.graph import Graph
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import variable
from jitgrad.ir.node import DType, Node, Shape, native
from jitgrad.ir.routines.host import on_host
from jitgrad.tracer import as_node, check, concrete, wrap
from jitgrad.tracer.kinds import beside, is_cupy_array
from jitgrad.tracer.trace import is_tracing
from jitgrad.variable import as_operand

__all__ = ["bernoulli", "key", "multinomial", "normal", "normal_like", "split", "uniform", "uniform_like"]

ShapeLike = int | Sequence[int]


def key(seed: Any) -> Any:
    """The key for an integer seed, which is taken modulo 2**64."""
    seed = as_operand(np.uint64(int(seed) % 2**64) if type(seed) is int else seed)
    if seed.shape or seed.dtype.kind not in "iu":
        raise TypeError(f"a seed must be one integer, not {seed.dtype} of shape {seed.shape}")
    return _draw(generators.seeded, [seed])


def split(key: Any, num: ShapeLike = 2) -> Any:
    """Independent keys, as the rows of an array."""
    return _draw(generators.split, [_key(key)], _shape(num))


def normal(key: Any, shape: ShapeLike = (), dtype: DTypeLike = float) -> Any:
    """Draws from the standard normal distribution."""
    return _draw(generators.normal, [_key(key)], _shape(shape), _float_dtype(dtype))


def uniform(
    key: Any, shape: ShapeLike = (), dtype: DTypeLike = float, minval: Any = 0.0, maxval: Any = 1.0
) -> Any:
    """Draws from `[minval, maxval)`. The bounds broadcast to `shape`, and are differentiable."""
    key, shape, dtype = _key(key), _shape(shape), _float_dtype(dtype)
    if isinstance(minval, numbers.Real) and isinstance(maxval, numbers.Real) and (minval, maxval) == (0, 1):
        return _draw(generators.uniform, [key], shape, dtype)
    bounds = _parameter("minval", minval, shape), _parameter("maxval", maxval, shape)
    return _draw(_uniform_between, [key, *bounds], shape, dtype)


def bernoulli(key: Any, p: Any = 0.5, shape: ShapeLike | None = None) -> Any:
    """Booleans that are true with probability `p`, in the shape of `p` unless another is given."""
    shape = as_operand(p).shape if shape is None else _shape(shape)
    return _draw(_bernoulli, [_key(key), _parameter("p", p, shape)], shape)


def normal_like(key: Any, x: Any) -> Any:
    """`normal` in the shape and float dtype of `x`, which gets no gradient."""
    return _like(generators.normal, key, x)


def uniform_like(key: Any, x: Any) -> Any:
    """`uniform` in the shape and float dtype of `x`, which gets no gradient."""
    return _like(generators.uniform, key, x)


def multinomial(key: Any, logits: Any, num_samples: int) -> Any:
    """Indices into the last axis, drawn with replacement from `softmax(logits)`, which gets no gradient.

    The result has the shape `(*logits.shape[:-1], num_samples)`.
    """
    logits = _parameter("logits", logits, None)
    if not logits.shape or not logits.shape[-1]:
        raise ValueError(f"logits need a last axis with at least one class, not the shape {logits.shape}")
    drawn = _draw(generators.categorical, [_key(key), logits], *_shape([num_samples]))
    problem = "each row of logits needs a value above -inf, and no NaN"
    if is_tracing():
        check(as_node(drawn) < 0, lambda _: ValueError(problem))
    elif (drawn < 0).any():
        raise ValueError(problem)
    return drawn


def _uniform_between(key: Node, low: Node, high: Node, shape: Shape, dtype: DType) -> Node:
    low, high = cast(low, dtype), cast(high, dtype)
    drawn = low + generators.uniform(key, shape, dtype) * (high - low)
    return select((low < high) & (drawn >= high), low, drawn)  # rounding can reach the open end


def _bernoulli(key: Node, p: Node, shape: Shape) -> Node:
    dtype = generators.SINGLE if p.dtype == generators.SINGLE else generators.DOUBLE
    return generators.uniform(key, shape, dtype) < cast(p, dtype)


def _like(generator: Callable[..., Node], key: Any, x: Any) -> Any:
    x = as_operand(x)
    drawn = _draw(generator, [_key(key)], x.shape, _float_dtype(float if x.dtype.kind in "biu" else x.dtype))
    return beside(x, drawn)


def _key(key: Any) -> Any:
    key = as_operand(key)
    if key.shape != (2,) or native(key.dtype) != generators.WORD:
        raise TypeError(
            f"a key is an array of two uint32, not {key.dtype} of shape {key.shape}. "
            "Make one with jitgrad.random.key(seed), or take one row of jitgrad.random.split(key)"
        )
    return key


def _shape(shape: Any) -> Shape:
    shape = concrete(shape)
    extents = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    if any(extent < 0 for extent in extents):
        raise ValueError(f"negative dimensions are not allowed, but {extents} was asked for")
    return extents


def _float_dtype(dtype: DTypeLike) -> DType:
    if np.dtype(dtype).char not in "efd":
        raise TypeError(f"random draws are float16, float32 or float64, not {np.dtype(dtype)}")
    return native(np.dtype(dtype))


def _parameter(name: str, value: Any, shape: Shape | None) -> Any:
    value = as_operand(value)
    if value.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, not {value.dtype}")
    if shape is not None and broadcast_shapes(value.shape, shape) != shape:
        raise ValueError(f"{name} has the shape {value.shape}, which does not broadcast to shape={shape}")
    return value


def _draw(generator: Callable[..., Node], operands: Sequence[Any], *options: Hashable) -> Any:
    if is_tracing():
        return wrap(generator(*operands, *options))
    types = tuple((x.shape, native(x.dtype)) for x in operands)
    (drawn,) = interpret(_graph(generator, types, options), [on_host(x) for x in operands])
    return next((beside(x, drawn) for x in operands if is_cupy_array(x)), drawn)


@functools.lru_cache(maxsize=64)
def _graph(
    generator: Callable[..., Node], types: tuple[tuple[Shape, DType], ...], options: tuple[Hashable, ...]
) -> Graph:
    inputs = tuple(variable(shape, dtype) for shape, dtype in types)
    return Graph(inputs, (generator(*inputs, *options),))
