"""`scipy.sparse.linalg`'s direct solvers. A column ordering changes only their speed, so any is accepted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jitgrad.guards.reads import current_guards
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import INDEX, DType, Node, Shape
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.routines.sparse import solve_sparse
from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.common import held, refuse_unless, untraced_member
from jitgrad.libraries.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.tracer import Tracer, as_node, asarray, concrete, implements, plain_value, stands_in_for
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.stand_in import StandIn


class Factored(StandIn):
    """Stands in for SuperLU's factors. The routine itself reuses them between solves."""

    def __init__(self, matrix: Any, raises: bool = True) -> None:
        self._entries, self._raises, self.shape = as_sparse(matrix).copy().entries, raises, matrix.shape
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"only a square matrix can be factored, not one of shape {self.shape}")

    def original_class(self) -> type:
        return linalg.SuperLU

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        (rows, columns, values), b = self._entries[:3], asarray(rhs)
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError(
                f"a right-hand side of shape {b.shape} does not fit a matrix of shape {self.shape}"
            )
        dtype = np.result_type(values.dtype, b.dtype, np.float32)
        values, sides = values.conj() if trans == "H" else values, b[:, None] if b.ndim == 1 else b
        x, singular = solve_sparse(
            rows.node, columns.node, as_node(values, dtype), as_node(sides, dtype), trans != "N"
        )
        if self._raises:
            fail_if(singular, RuntimeError, "Factor is exactly singular")
        return Tracer(x).reshaped(b.shape)


def _substitute(*operands: Any, factors: Callable[..., linalg.SuperLU], trans: str) -> list[Any]:
    try:
        return [factors(*operands[:-1]).solve(operands[-1], trans)]
    except RuntimeError:
        return [np.nan]


def _substituted(operands: Sequence[Node], b: Node, **options: Any) -> Node:
    return call(_SUBSTITUTE, [*operands, b], [(b.shape, b.dtype)], **options)[0]


def _transposed(site: Site, cotangent: Node) -> Node:
    trans = "T" if site.options["trans"] == "N" else "N"
    return _substituted(site.operands[:-1], cotangent, **site.options | {"trans": trans})


_SUBSTITUTE = Routine("the matrix of incomplete factors", host_routine(_substitute), transpose=_transposed)


class HostFactors(StandIn, Inert):
    """SciPy's own factors, which `factors` gives from the values of `operands`. Those get no gradient."""

    def __init__(
        self, factors: Callable[..., linalg.SuperLU], operands: Sequence[Node], shape: Shape, dtype: DType
    ) -> None:
        self._factors, self._operands, self.shape, self._dtype = factors, operands, shape, dtype

    def original_class(self) -> type:
        return linalg.SuperLU

    def plain_value(self, user: str) -> linalg.SuperLU:
        return self._factors(*plain_value([Tracer(x) for x in self._operands], user))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return untraced_member(self, name, "sparse factors")

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        b = asarray(rhs)
        if b.ndim > 2 or b.shape[:1] != self.shape[:1] or trans not in ("N", "T", "H"):
            raise ValueError(f"factors of shape {self.shape} cannot solve for shape {b.shape} with {trans=}")
        if trans == "H":
            return self.solve(b.conj(), "T").conj()
        side = b.astype(self._dtype, casting="safe").node
        return Tracer(_substituted(self._operands, side, factors=self._factors, trans=trans))


@stands_in_for(linalg.SuperLU)
def _read(original: linalg.SuperLU, read: Callable[[str], Any]) -> HostFactors:
    """Nothing can change factors once they are made."""
    guards = current_guards()
    guards.prologue.require_identity(guards.externals[id(original)].ref, original)
    dtype = original.solve(np.zeros(original.shape[0], bool)).dtype
    return HostFactors(lambda: original, [], original.shape, dtype)


@implements(linalg.spilu)
def spilu(A: Any, *args: Any, **options: Any) -> HostFactors:
    """Incomplete factors serve as a preconditioner, which needs no derivative."""
    rows, columns, values, shape, _ = as_sparse(A).entries
    dtype, (args, options) = np.result_type(values.dtype, np.float32), concrete((args, options))

    @functools.lru_cache(maxsize=1)
    def factored(rows: bytes, columns: bytes, values: bytes) -> linalg.SuperLU:
        places = np.frombuffer(rows, INDEX), np.frombuffer(columns, INDEX)
        return linalg.spilu(sparse.csc_array((np.frombuffer(values, dtype), places), shape), *args, **options)

    if shape[0] != shape[1]:
        raise ValueError(f"only a square matrix can be factored, not one of shape {shape}")
    operands = [rows.node, columns.node, as_node(values, dtype)]
    factors = HostFactors(lambda *arrays: factored(*(x.tobytes() for x in arrays)), operands, shape, dtype)
    fail_if(
        np.isnan(held(factors.solve(np.zeros(shape[0], bool)))), RuntimeError, "Factor is exactly singular"
    )
    return factors


@implements(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if is_sparse(b):
        refuse_unless(b.shape[1] == 1, "a sparse right side of several columns")
        b = as_sparse(b).toarray()
    x = Factored(as_sparse(A), raises=False).solve(b)
    return x[:, 0] if x.shape[1:] == (1,) else x


@implements(linalg.splu)
def splu(A: Any, permc_spec: Any = None) -> Factored:
    return Factored(as_sparse(A))


@implements(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve
