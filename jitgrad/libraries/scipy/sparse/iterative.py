"""Iterative solvers. SciPy's iteration gives the solution, and each derivative is one more iteration."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy.sparse import linalg

from jitgrad.ir.arithmetic import absolute, equal, select
from jitgrad.ir.custom import custom_call
from jitgrad.ir.library import Site
from jitgrad.ir.node import Node
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.libraries.scipy.solvers.callbacks import moves, scalar
from jitgrad.libraries.scipy.solvers.formulas import Formula, first_operand, slopes
from jitgrad.libraries.scipy.solvers.hosted import COUNT, Made, Search
from jitgrad.libraries.scipy.solvers.linear import LinearMap, System
from jitgrad.libraries.scipy.solvers.results import number
from jitgrad.libraries.scipy.solvers.vectors import flat, held, length
from jitgrad.libraries.scipy.sparse.operators import aslinearoperator, operand
from jitgrad.tracer import Tracer, as_node, concrete, implements

_NEAR_ENOUGH = 1e-8  # of the right side: the residual with which an unfinished iteration has a derivative
_METHODS = ("bicg", "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "qmr", "tfqmr")


def _iterate(name: str, *args: Any, **options: Any) -> dict[str, object]:
    return dict(zip(("x", "info"), getattr(linalg, name)(*args, **options), strict=True))


def _moving(x: Node, b: Node, product: Formula, system: System, others: list[Node]) -> Node:
    """`x`, moving so that its product stays `b`. `others` are the operands of the preconditioner."""

    def tangents(site: Site, _: None, side: Node | None, *directions: Node | None) -> list[Node]:
        (x,), operands = site.results, site.operands[2:]
        own, along = operands[: system.count], directions[: system.count]
        (push,) = slopes(lambda *given: product.on(given).all(x), own, along)[1]
        return [system.solve(operands, side - push if side else -push)]

    given = [x, b, *product.operands, *others]
    return custom_call("iterative solution", first_operand(given), given, tangents=tangents)[0]


def _solve(name: str, *given: Any, **named: Any) -> tuple[Tracer, Tracer]:
    options = inspect.signature(getattr(linalg, name)).bind(*given, **named).arguments
    A, b = options.pop("A"), as_node(options.pop("b"))
    dtype = np.result_type(aslinearoperator(A).dtype, b.dtype, 1.0)
    refuse_unless(dtype.char in "dD", "single precision")
    refuse_unless(b.shape[1:] in ((), (1,)) and b.size, "a right side that is not a vector")
    for keyword in ("callback", "outer_v", "CU"):
        refuse_unless(options.get(keyword) is None, f"its argument `{keyword}`")
    b = flat(as_node(b, dtype))
    prepared = functools.partial(
        operand, name, size=b.size, dtype=dtype, with_adjoint=name in ("bicg", "qmr")
    )
    matrix = prepared(A)
    helpers = {key: prepared(options[key]) for key in ("M", "M1", "M2") if options.get(key) is not None}
    work = Made(
        _iterate, name, matrix.argument, b, **options | {key: x.argument for key, x in helpers.items()}
    )
    x, info = Search(name, work, x=(b.shape, dtype), info=COUNT).fields.values()

    product = matrix.product
    if "shift" in options:
        product = Formula.of(lambda v: [matrix.product(v) - scalar(options["shift"]) * v], b)
    if not any(map(moves, (b, *product.operands))):
        return Tracer(x), number(info)
    inverse = Formula.of(lambda v: [functools.reduce(lambda v, M: M.product(v), helpers.values(), v)], b)
    system = System(
        LinearMap(product.graph),
        name if name in ("cg", "minres") else "gcrotmk",
        LinearMap(inverse.graph) if helpers else None,
        tolerance=float(np.clip(concrete(options.get("rtol", 1e-5)), 1e-9, 1e-6)),
    )
    moving = _moving(x, b, product, system, [held(y) for y in inverse.operands])
    is_near = length(absolute(held(product(x) - b))) <= _NEAR_ENOUGH * length(absolute(held(b)))
    validity = select(equal(info, 0) | is_near, full((), 1, dtype), np.nan)
    return Tracer(with_slopes_of(x, moving * validity)), number(info)


for _name in _METHODS:
    implements(getattr(linalg, _name))(functools.partial(_solve, _name))
