"""Jacobians and Hessians as SciPy's sparse arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.autodiff.reverse import NoDerivative, pullback
from jitgrad.derivatives.jacobians import require_a_real_side
from jitgrad.derivatives.special_points import at_special_points
from jitgrad.derivatives.varying import Argnums, Function, Run, run_varying, transformed
from jitgrad.frontend.trees import with_leaves
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.indexing import gather
from jitgrad.ir.node import Node
from jitgrad.ir.views import full, reshape
from jitgrad.sparsity.assembly import Entries
from jitgrad.sparsity.jacobians import sparse_jacobian
from jitgrad.sparsity.loops import without_loops
from jitgrad.sparsity.places import Places, table_of
from jitgrad.support.threads import imported
from jitgrad.tracer import Tracer
from jitgrad.tracer.registry import TRACED, load_plug_ins
from jitgrad.tracer.trace import current_trace


def _pairs(run: Run, function: Function) -> Iterator[tuple[Node, Node]]:
    """Each output with each binder."""
    require_a_real_side(run, function)
    current_trace().note_primal(run.nodes)
    return ((y, x) for y in without_loops(run.nodes, run.binders, current_trace()) for x in run.binders)


def _entries(y: Node, x: Node, point: list[Node]) -> Entries:
    trace = current_trace()
    plain = sparse_jacobian(y, x, point, trace)

    def derive(outputs: Sequence[Node]) -> list[Node]:
        found = sparse_jacobian(outputs[0], x, point, trace)
        wanted, keys = (entries.rows * x.size + entries.columns for entries in (plain, found))
        return [
            gather(
                found.values, [table_of(np.where(np.isin(wanted, keys), np.searchsorted(keys, wanted), -1))]
            )
        ]

    (values,) = at_special_points(
        [y], [x], derive, [plain.values], plain=[plain.values], entry_rows=plain.rows
    )
    return plain._replace(values=values or plain.values)


def _in_containers(run: Run, blocks: Sequence[Any]) -> Any:
    width = len(run.inputs)
    rows = [
        with_leaves(run.arguments, list(blocks[k * width : (k + 1) * width])) for k in range(len(run.outputs))
    ]
    return with_leaves(run.result, rows)


def _matrix(rows: Places, entries: Entries, shape: tuple[int, int]) -> Any:
    csr_array = imported("scipy.sparse").csr_array
    load_plug_ins()
    return TRACED[csr_array]((Tracer(entries.values), (rows, entries.columns)), shape)


@dataclass(frozen=True)
class SparseJacobian:
    argnums: Argnums
    has_aux: bool

    def __str__(self) -> str:
        return "jacobian"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        run, blocks = self._run(function, args, kwargs), []
        for y, x in _pairs(run, function):
            entries = _entries(y, x, run.binders)
            blocks.append(_matrix(entries.rows, entries, (y.size, x.size)))
        return self._result(run, blocks, run.aux)

    def _run(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Run:
        """With both arms of each branch, so that the pattern holds whichever is taken."""
        flow = current_trace().flow
        before, flow.merges_at_once = flow.merges_at_once, True
        try:
            return run_varying(function, args, kwargs, self.argnums, self.has_aux)
        finally:
            flow.merges_at_once = before

    def _result(self, run: Run, blocks: Sequence[Any], aux: Any) -> Any:
        return (_in_containers(run, blocks), aux) if self.has_aux else _in_containers(run, blocks)


class SparseHessian(SparseJacobian):
    """The Jacobian of the entries of the Jacobian, each of which is the row of its place in that."""

    def __str__(self) -> str:
        return "hessian"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        layouts: list[tuple[Places, int]] = []

        def first(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            run, blocks = self._run(function, args, kwargs), []
            for y, x in _pairs(run, function):
                entries = _gradient(y, x) or _entries(y, x, run.binders)
                layouts.append((entries.rows * x.size + entries.columns, y.size * x.size))
                blocks.append(Tracer(entries.values))
            return self._result(run, blocks, run.aux)

        run, blocks = run_varying(transformed(function, first), args, kwargs, self.argnums, self.has_aux), []
        for number, (y, x) in enumerate(_pairs(run, function)):
            places, height = layouts[number // len(run.binders)]
            entries = _entries(y, x, run.binders)
            blocks.append(_matrix(places[entries.rows], entries, (height, x.size)))
        return self._result(run, blocks, run.aux)


def _gradient(y: Node, x: Node) -> Entries | None:
    """The one row of a real scalar, if reverse mode can give it."""
    with contextlib.suppress(NoDerivative):
        if y.size == 1 and y.dtype.kind == "f":
            seed = full(y.shape, 1, y.dtype)
            (found,) = at_special_points(
                [y], [x], lambda outputs: pullback(outputs, [seed], [x]).gradients, [x]
            )
            if found is not None:
                found = cast(found, np.result_type(x.dtype, y.dtype))
                return Entries(np.zeros(x.size, int), np.arange(x.size), reshape(found, (x.size,)))
    return None
