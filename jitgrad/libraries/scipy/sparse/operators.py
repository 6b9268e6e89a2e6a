"""`LinearOperator`, and matrices and operators as the arguments of SciPy's iterations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jitgrad.frontend import access
from jitgrad.ir.node import DType
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.common import refuse_unless, untraced_member
from jitgrad.libraries.scipy.solvers.callbacks import bound
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.hosted import HostFunction, Made
from jitgrad.libraries.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.tracer import (
    Tracer,
    as_node,
    asarray,
    concrete,
    implements,
    plain_value,
    result_type,
    stands_in_for,
)
from jitgrad.tracer.stand_in import StandIn

Product = Callable[[Any], Any]  # with a vector, or with the columns of a matrix


def _by_columns(vectors: Any, blocks: Any, height: int) -> Product | None:
    """A product from the user's functions for one vector and for several, either of which may be missing."""

    def product(x: Any) -> Any:
        shape = (height, *x.shape[1:])
        if vectors is None or (blocks is not None and x.shape[1:] > (1,)):
            return asarray(bound(blocks, ())(x.reshape(x.shape[0], -1))).reshape(shape)
        if x.shape[1:] > (1,):
            return np.hstack([product(x[:, k : k + 1]) for k in range(x.shape[1])])
        return asarray(bound(vectors, ())(x)).reshape(shape)

    return None if vectors is None and blocks is None else product


def _both(first: Product | None, second: Product | None, join: Callable[..., Product]) -> Product | None:
    return first and second and join(first, second)


class Operator(StandIn):
    """`forward` is the product with the operator, and `backward` that with its conjugate transpose."""

    __array_ufunc__ = None
    ndim = 2

    def __init__(self, shape: Any, dtype: DType, forward: Product | None, backward: Product | None) -> None:
        self.shape, self.dtype, self.forward, self.backward = tuple(shape), dtype, forward, backward

    def original_class(self) -> type:
        return linalg.LinearOperator

    def plain_value(self, user: str) -> linalg.LinearOperator:
        def plain(product: Callable[[Any], Any]) -> Product:
            return lambda x: plain_value(product(asarray(x)), user)

        backward = self.backward and plain(self.rmatvec)
        return linalg.LinearOperator(self.shape, plain(self.matvec), backward, dtype=self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return untraced_member(self, name, "a LinearOperator")

    def matvec(self, x: Any) -> Any:
        if (x := asarray(x)).ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"an operator of shape {self.shape} cannot multiply an array of shape {x.shape}")
        if self.forward is None:
            raise NotImplementedError("this product needs an operator that was given `rmatvec`")
        return self.forward(x)

    def rmatvec(self, x: Any) -> Any:
        return self.H.matvec(x)

    def adjoint(self) -> Operator:
        return Operator(self.shape[::-1], self.dtype, self.backward, self.forward)

    def transpose(self) -> Operator:
        def conjugated(product: Product | None) -> Product | None:
            return product and (lambda x: np.conj(product(np.conj(x))))

        return Operator(self.shape[::-1], self.dtype, conjugated(self.backward), conjugated(self.forward))

    matmat, rmatmat, H, T = matvec, rmatvec, property(adjoint), property(transpose)

    def dot(self, other: Any) -> Any:
        if is_operator(other):
            inner = aslinearoperator(other)
            if inner.shape[0] != self.shape[1]:
                raise ValueError(f"operators of the shapes {self.shape} and {inner.shape} have no product")
            products = [
                _both(*pair, lambda f, g: lambda x: f(g(x)))
                for pair in ((self.forward, inner.forward), (inner.backward, self.backward))
            ]
            return Operator(
                (self.shape[0], inner.shape[1]), np.result_type(self.dtype, inner.dtype), *products
            )
        if np.ndim(other):
            return self.matvec(other)
        forward, backward = self.forward, self.backward
        return Operator(
            self.shape, result_type(np.empty(0, self.dtype), other),
            forward and (lambda x: other * forward(x)), backward and (lambda x: np.conj(other) * backward(x)),
        )  # fmt: skip

    __matmul__ = __mul__ = __call__ = dot

    def __rmul__(self, other: Any) -> Any:
        return self.T.matvec(asarray(other).T).T if np.ndim(other) else self.dot(other)

    __rmatmul__ = __rmul__

    def __truediv__(self, other: Any) -> Any:
        return self.dot(1.0 / other)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __pow__(self, exponent: Any) -> Any:
        if (exponent := concrete(exponent)) < 0 or self.shape[0] != self.shape[1]:
            raise ValueError("only a square operator has powers, and none is negative")
        return (
            self.dot(self ** (exponent - 1))
            if exponent
            else Operator(self.shape, self.dtype, np.copy, np.copy)
        )

    def __add__(self, other: Any) -> Any:
        if not is_operator(other):
            return NotImplemented
        if (term := aslinearoperator(other)).shape != self.shape:
            raise ValueError(f"operators of the shapes {self.shape} and {term.shape} have no sum")
        sums = [
            _both(*pair, lambda f, g: lambda x: f(x) + g(x))
            for pair in ((self.forward, term.forward), (self.backward, term.backward))
        ]
        return Operator(self.shape, np.result_type(self.dtype, term.dtype), *sums)

    def __sub__(self, other: Any) -> Any:
        return self + -other


def is_operator(value: object) -> bool:
    return isinstance(value, Operator | linalg.LinearOperator)


@implements(linalg.LinearOperator)
def linear_operator(
    shape: Any, matvec: Any, rmatvec: Any = None, matmat: Any = None, dtype: Any = None, rmatmat: Any = None
) -> Operator:
    height, width = map(int, concrete(tuple(shape)))
    forward, backward = _by_columns(matvec, matmat, height), _by_columns(rmatvec, rmatmat, width)
    if dtype is None and forward is not None:  # the narrowest vector shows the operator's own dtype
        dtype = forward(Tracer(full((width,), 0, np.int8))).dtype
    return Operator((height, width), np.dtype(dtype), forward, backward)


@implements(linalg.aslinearoperator)
def aslinearoperator(A: Any) -> Operator:
    if isinstance(A, Operator):
        return A
    if isinstance(A, linalg.LinearOperator):  # a subclass, which SciPy asks for these methods
        methods = [access.user_method(A, x) for x in ("_matvec", "_rmatvec", "_matmat", "_rmatmat")]
        refuse_unless(methods[0] or methods[2], "an operator that SciPy composed outside the function")
        shape, dtype = (access.get_attribute(A, name) for name in ("shape", "dtype"))
        return linear_operator(shape, methods[0], methods[1], methods[2], dtype, methods[3])
    matrix = as_sparse(A) if is_sparse(A) else np.atleast_2d(asarray(A))
    return Operator(matrix.shape, matrix.dtype, lambda x: matrix @ x, lambda x: matrix.T.conj() @ x)


@stands_in_for(type(linalg.LinearOperator((1, 1), abs, dtype=float)))
def _read_functions(original: linalg.LinearOperator, read: Callable[[str], Any]) -> Operator:
    # SciPy keeps each function under a private name that ends in its own.
    names = {
        x: next(key for key in vars(original) if f"_{x}_" in key)
        for x in ("matvec", "rmatvec", "matmat", "rmatmat")
    }
    return linear_operator(read("shape"), dtype=read("dtype"), **{x: read(key) for x, key in names.items()})


@stands_in_for(type(linalg.aslinearoperator(np.eye(1))))
def _read_matrix(original: linalg.LinearOperator, read: Callable[[str], Any]) -> Operator:
    return aslinearoperator(read("A"))


class Operand(NamedTuple):
    """A square matrix or operator: for SciPy, and as its product with a vector."""

    argument: object
    product: Formula


def _compressed(values: Any, rows: Any, columns: Any, size: int) -> sparse.csc_array:
    return sparse.csc_array((values, (rows, columns)), shape=(size, size))


def operand(solver: str, A: Any, size: int, dtype: DType, *, with_adjoint: bool = False) -> Operand:
    operator, example = aslinearoperator(A), full((size,), 1, dtype)
    if operator.shape != (size, size):
        raise ValueError(f"{solver} needs a matrix of shape {(size, size)} here, not one of {operator.shape}")
    if not is_operator(A):
        product = Formula.of(lambda v: [as_node(operator.matvec(Tracer(v)), dtype)], example)
        if not is_sparse(A):
            return Operand(asarray(A, dtype), product)
        rows, columns, values = as_sparse(A).entries[:3]
        return Operand(Made(_compressed, asarray(values, dtype), rows, columns, size), product)

    def hosted(product: Product) -> HostFunction:
        return HostFunction(solver, lambda v: asarray(product(v), dtype), example)

    forward, backward = hosted(operator.matvec), hosted(operator.rmatvec) if with_adjoint else None
    made = Made(linalg.LinearOperator, operator.shape, forward, backward, dtype=dtype)
    return Operand(made, forward.callback.formula)
