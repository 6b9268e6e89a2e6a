"""Jacobians and Hessians."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.autodiff.jacobians import Blocks, forward_blocks, reverse_blocks
from jitgrad.autodiff.reverse import NoDerivative
from jitgrad.derivatives.special_points import at_special_points
from jitgrad.derivatives.varying import (
    Argnums,
    Function,
    Run,
    defined_at,
    is_continuous,
    run_varying,
    transformed,
)
from jitgrad.frontend.trees import leaves_of, with_leaves
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import Node
from jitgrad.ir.views import base_of, full
from jitgrad.tracer import Kind, Tracer
from jitgrad.tracer.trace import current_trace

_LARGE = 128  # columns


def _forward(run: Run) -> Blocks:
    return forward_blocks(run.nodes, run.binders)


def _reverse(run: Run) -> Blocks:
    blocks, stops = reverse_blocks(run.nodes, run.binders)
    current_trace().stops += stops
    return blocks


def _is_bound_by_its_writes(run: Run) -> bool:
    """Whether the Jacobian is large and cheap. It is then best made row by row, as it lies in memory."""
    size = sum(x.size for x in run.inputs)
    work = ordered(run.nodes, set(run.binders))
    return size >= _LARGE and all(x.size <= size and not x.op.several_results for x in work)


def require_a_real_side(run: Run, function: Function) -> None:
    if all(any(x.dtype.kind == "c" for x in side) for side in (run.inputs, run.outputs)):
        raise TypeError(
            f"{defined_at(function)}a Jacobian needs real arguments or real results, but both are complex. "
            "Pass or return the real and imaginary parts"
        )


def _blocks(run: Run) -> Blocks:
    """By the mode that takes fewer directions, or else by the one that the rules allow."""
    sides = {_forward: run.inputs, _reverse: list(filter(is_continuous, run.outputs))}
    modes = [mode for mode, seeds in sides.items() if all(x.dtype.kind == "f" for x in seeds)]
    tie_goes_to = _reverse if _is_bound_by_its_writes(run) else _forward
    best, *others = sorted(
        modes, key=lambda mode: (sum(x.size for x in sides[mode]), mode is not tie_goes_to)
    )
    try:
        return best(run)
    except NoDerivative:
        if not others:
            raise
    return others[0](run)


def _model(y: Tracer, x: Tracer) -> Node:
    dtype = np.result_type(x.dtype, y.dtype) if is_continuous(y) else x.dtype
    return full((*y.shape, *x.shape), 0, dtype)


def _block(y: Tracer, x: Tracer, node: Node | None) -> Tracer:
    node = cast(node or _model(y, x), _model(y, x).dtype)
    return Tracer(node, Kind.ARRAY if node.shape or x.kind is Kind.ARRAY else Kind.SCALAR)


def _refuse_if_too_large(jacobian: Any, function: Function) -> None:
    """A block that only feeds fused work is never stored, so the decision waits for the end of the call."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else np.inf
    large = {base_of(x.node): x.node for x in leaves_of(jacobian) if x.node.nbytes > memory}

    def check(result: Any) -> None:
        roots = [x.node for x in leaves_of(result) if isinstance(x, Tracer)]
        operands = (x for node in ordered(roots) if node.op.several_results for x in node.args)
        for x in (*roots, *operands):
            if x.nbytes > memory and (block := large.get(base_of(x))):
                raise MemoryError(
                    f"{defined_at(function)}this derivative has the shape {block.shape}, and as a dense "
                    f"array needs {block.nbytes / 1e9:,.0f} GB. The machine has {memory / 1e9:,.0f} GB. "
                    "If most of it is zero, pass sparse=True. Otherwise use jvp, vjp or hvp"
                )

    if large:
        current_trace().finishers.add(check)


@dataclass(frozen=True)
class Jacobian:
    argnums: Argnums
    has_aux: bool

    def __str__(self) -> str:
        return "jacobian"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        run = run_varying(function, args, kwargs, self.argnums, self.has_aux)
        require_a_real_side(run, function)

        def derive(outputs: Sequence[Node]) -> list[Node | None]:
            moved = run._replace(outputs=list(map(Tracer.holding, run.outputs, outputs)))
            return [block for row in _blocks(moved) for block in row]

        models = [_model(y, x) for y in run.outputs for x in run.inputs]
        blocks = iter(at_special_points(run.nodes, run.binders, derive, models, by_output=True))
        rows = [
            with_leaves(run.arguments, [_block(y, x, next(blocks)) for x in run.inputs]) for y in run.outputs
        ]
        current_trace().note_primal(run.nodes)
        jacobian = with_leaves(run.result, rows)
        _refuse_if_too_large(jacobian, function)
        return (jacobian, run.aux) if self.has_aux else jacobian


class Hessian(Jacobian):
    def __str__(self) -> str:
        return "hessian"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return super().__call__(transformed(function, Jacobian(self.argnums, self.has_aux)), args, kwargs)
