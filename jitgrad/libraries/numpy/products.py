"""Matrix and tensor products. All are contractions of labelled axes."""

from __future__ import annotations

import math
import string
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitgrad.ir import reductions
from jitgrad.ir.arithmetic import add, cast
from jitgrad.ir.extents import agree, broadcast_shapes, is_one, most, typical
from jitgrad.ir.indexing import GATHER
from jitgrad.ir.node import INDEX, DType, Node
from jitgrad.ir.views import Walk, base_of, reshape, view
from jitgrad.libraries.numpy.common import deliver, laid_out
from jitgrad.tracer import as_node, asarray, concrete, implements, result_type, wrap

# Merging axes into one matrix makes an operand leave its kernel. BLAS repays that only if the product
# does at least this many multiplications for each element that it reads or writes.
_BLAS_INTENSITY = 6

Labels = Sequence[Hashable]


class _Term(NamedTuple):
    """An array with a distinct label for each axis."""

    node: Node
    labels: Labels

    def arranged(self, labels: Labels, extents: dict[Hashable, int]) -> Node:
        """The array with its axes in this order, broadcast along the labels that it lacks."""
        return view(self.node, [Walk(labels.index(x)) for x in self.labels], [extents[x] for x in labels])

    def summed_to(self, kept: Labels) -> _Term:
        folded = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(reductions.reduce(add, self.node, folded), [x for x in self.labels if x in kept])


def _contract(a: _Term, b: _Term, kept: Labels, extents: dict[Hashable, int]) -> _Term:
    a, b = a.summed_to([*kept, *b.labels]), b.summed_to([*kept, *a.labels])
    batch = [x for x in a.labels if x in b.labels and x in kept]
    inner = [x for x in a.labels if x in b.labels and x not in kept]
    if GATHER in (base_of(a.node).op, base_of(b.node).op):
        inner.sort(key=lambda x: typical(extents[x]))  # windows must be copied, which is fastest in long runs
    left, right = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]
    m, k, n = (math.prod(extents[x] for x in group) for group in (left, inner, right))
    labels, merges = [*batch, *left, *right], max(map(len, (left, inner, right))) > 1
    if not inner or (merges and typical(m * k * n) < _BLAS_INTENSITY * typical(m * k + k * n + m * n)):
        every = [*batch, *left, *inner, *right]
        return _Term(a.arranged(every, extents) * b.arranged(every, extents), every).summed_to(labels)
    stack = [extents[x] for x in batch]
    product = reductions.matmul(
        reshape(a.arranged([*batch, *left, *inner], extents), (*stack, m, k)),
        reshape(b.arranged([*batch, *inner, *right], extents), (*stack, k, n)),
    )
    return _Term(reshape(product, [extents[x] for x in labels]), labels)


def _window(shape: Sequence[int], labels: Labels, onto: Labels) -> list[Walk]:
    return [Walk(None if is_one(n) else onto.index(x)) for n, x in zip(shape, labels, strict=True)]


def contract(
    operands: Sequence[Any],
    inputs: Sequence[Labels],
    output: Labels,
    dtype: DType | None = None,
    path: Sequence[Sequence[int]] = (),
) -> Any:
    """The product of the operands, summed over the labels not in `output`. Length one broadcasts.

    `path` lists which operands to combine first, as `np.einsum_path` does.
    """
    dtype = result_type(*operands) if dtype is None else dtype
    working = {"?": INDEX, "e": np.dtype(np.float32)}.get(dtype.char, dtype)
    extents: dict[Hashable, int] = {}
    terms = []
    for operand, labels in zip(operands, inputs, strict=True):
        node = cast(as_node(operand, dtype), working)
        long = {x: n for x, n in zip(labels, node.shape, strict=True) if not is_one(n)}
        if any(not is_one(extents.get(x, 1)) and extents[x] != n for x, n in long.items()):
            raise ValueError("operands could not be broadcast together")
        extents = dict.fromkeys(labels, 1) | extents | long
        squeezed = view(node, _window(node.shape, labels, list(long)), list(long.values()))
        terms.append(_Term(squeezed, list(long)))
    for group in path or [range(len(terms))]:
        combined, *others = (terms[k] for k in sorted(group))
        terms = [term for k, term in enumerate(terms) if k not in group]
        while others:
            other, *others = others
            needed = [*output, *(x for term in (*terms, *others) for x in term.labels)]
            combined = _contract(combined, other, needed, extents)
        terms.append(combined)
    return wrap(cast(terms[0].summed_to(output).arranged(output, extents), dtype))


def _require_aligned(name: str, a: Any, a_axis: int, b: Any, b_axis: int) -> None:
    if not agree(a.shape[a_axis], b.shape[b_axis]):
        raise ValueError(
            f"{name}: shapes {a.shape} and {b.shape} not aligned: a mismatch in their core dimension, "
            f"{a.shape[a_axis]} (dim {a_axis % a.ndim}) != {b.shape[b_axis]} (dim {b_axis % b.ndim})"
        )


def _stacked_product(name: str, a: Any, a_core: str, b: Any, b_core: str, core: str) -> Any:
    """The contraction over "k" of the trailing axes, with the leading ones broadcast."""
    if a.ndim < len(a_core) or b.ndim < len(b_core):
        raise ValueError(f"{name}: operands of shapes {a.shape} and {b.shape} do not have enough dimensions")
    _require_aligned(name, a, a_core.index("k") - len(a_core), b, b_core.index("k") - len(b_core))
    batch = broadcast_shapes(a.shape[: -len(a_core)], b.shape[: -len(b_core)])
    inputs = [[*range(len(labels) - x.ndim, 0), *labels] for x, labels in ((a, a_core), (b, b_core))]
    return contract([a, b], inputs, [*range(-len(batch), 0), *core])


@implements(np.matmul)
def matmul(a: Any, b: Any, *, axes: Any = None) -> Any:
    if axes is not None:
        given = [np.atleast_1d(core).astype(int).tolist() for core in axes]
        a, b = (np.moveaxis(x, core, range(-len(core), 0)) for x, core in zip((a, b), given, strict=False))
        return np.moveaxis(matmul(a, b), range(-len(given[2]), 0), given[2])
    left, right = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    return _stacked_product("matmul", a, f"{left}k", b, f"k{right}", left + right)


@implements(np.vecdot)
def vecdot(a: Any, b: Any, *, axis: Any = -1, keepdims: bool = False) -> Any:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    result = _stacked_product("vecdot", a.conj(), "k", b, "k", "")
    return np.expand_dims(result, axis) if keepdims else result


implements(np.matvec)(lambda a, b: _stacked_product("matvec", a, "mk", b, "k", "m"))
implements(np.vecmat)(lambda a, b: _stacked_product("vecmat", a.conj(), "k", b, "kn", "n"))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = asarray(a), asarray(b), concrete(axes)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError(f"shape-mismatch for sum: axes {first} of {a.shape} and {second} of {b.shape}")
    paired = dict(zip(second, first, strict=True))
    labels = [paired.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract([a, b], [range(a.ndim), labels], [x for x in (*range(a.ndim), *labels) if x not in first])


def _dot_along(name: str, a: Any, b: Any, b_axis: int) -> Any:
    a, b = asarray(a), asarray(b)
    if not a.ndim or not b.ndim:
        return a * b
    b_axis = max(b_axis, -b.ndim)
    _require_aligned(name, a, -1, b, b_axis)
    return tensordot(a, b, (-1, b_axis))


@implements(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    return deliver(_dot_along("dot", a, b, -2), out)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return _dot_along("inner", a, b, -1)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    a, b = asarray(a), asarray(b)
    return tensordot(a.conj(), b.reshaped(a.shape), a.ndim)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(asarray(a).ravel()[:, None], asarray(b).ravel(), out=out)


def _subscripts(sublist: Any) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    if any(x is not ... and not 0 <= x < len(letters) for x in sublist):
        raise ValueError("subscript is not within the valid range [0, 52)")
    return "".join("..." if x is ... else letters[x] for x in sublist)


def _labels(subscripts: str, broadcast: int) -> list[Hashable]:
    """Letters, and negative numbers for the `broadcast` axes that an ellipsis stands for."""
    before, dots, after = subscripts.partition("...")
    return [*before, *range(-broadcast if dots else 0, 0), *after]


def _einsum_arguments(arguments: Sequence[Any]) -> tuple[str, list[Any]]:
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), [asarray(x) for x in arguments[1:]]
    inputs = ",".join(map(_subscripts, concrete(list(arguments[1::2]))))
    output = f"->{_subscripts(concrete(arguments[-1]))}" if len(arguments) % 2 else ""
    return inputs + output, [asarray(x) for x in arguments[:-1:2]]


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    subscripts, arrays = _einsum_arguments(operands)
    # NumPy checks the subscripts and dtypes on operands cut to one element, and the lengths in the path.
    corners = [np.zeros([min(most(n), 1) for n in a.shape], a.dtype) for a in arrays]
    dtype = np.einsum(subscripts, *corners, dtype=dtype, casting=casting).dtype
    path = np.einsum_path(subscripts, *(a.layout() for a in arrays), optimize=optimize or ("greedy", 2**62))[
        0
    ][1:]
    given, arrow, wanted = subscripts.partition("->")
    parts = given.split(",")
    spans = [a.ndim - len(part.replace("...", "")) for a, part in zip(arrays, parts, strict=True)]
    inputs = list(map(_labels, parts, spans))
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    output, first = _labels(wanted, max(spans)), arrays[0]
    for a, labels in zip(arrays, inputs, strict=True):
        if len(set(zip(labels, a.shape, strict=True))) != len(set(labels)):
            raise ValueError(
                f"dimensions for a collapsing index don't match in an operand of shape {a.shape}"
            )
    if len(arrays) == 1 and output and set(output) == set(inputs[0]) and dtype == first.dtype:
        shape = [first.shape[inputs[0].index(x)] for x in output]
        return deliver(first.windowed([Walk(output.index(x)) for x in inputs[0]], shape), out)
    result = contract(arrays, inputs, output, dtype, path)
    return deliver(laid_out(result.node, "F") if order == "F" and result.ndim else result, out)
