"""Orthogonal polynomials, by their three-term recurrences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jitgrad.libraries.scipy.special.functions import by_order
from jitgrad.tracer import implements

# `(n, x, *parameters) -> (factor, weight)`, where `p[n + 1] = factor * p[n] - weight * p[n - 1]`.
Recurrence = Callable[..., tuple[Any, Any]]


def _laguerre(n: int, x: Any, alpha: Any = 0) -> tuple[Any, Any]:
    return (2 * n + 1 + alpha - x) / (n + 1), (n + alpha) / (n + 1)


def _gegenbauer(n: int, x: Any, alpha: Any = 0.5) -> tuple[Any, Any]:
    return 2 * (n + alpha) / (n + 1) * x, (n + 2 * alpha - 1) / (n + 1)


def _jacobi(n: int, x: Any, alpha: Any, beta: Any) -> tuple[Any, Any]:
    if n == 0:
        return 0.5 * ((alpha + beta + 2) * x + alpha - beta), 0
    total = 2 * n + alpha + beta
    scale = 2 * (n + 1) * (n + alpha + beta + 1) * total
    factor = (total + 1) * (total * (total + 2) * x + alpha**2 - beta**2)
    return factor / scale, 2 * (n + alpha) * (n + beta) * (total + 2) / scale


_RECURRENCES: dict[Any, Recurrence] = {
    special.eval_legendre: _gegenbauer,
    special.eval_sh_legendre: lambda n, x: _gegenbauer(n, 2 * x - 1),
    special.eval_gegenbauer: _gegenbauer,
    special.eval_chebyt: lambda n, x: (2 * x if n else x, 1),
    special.eval_chebyu: lambda n, x: (2 * x, 1),
    special.eval_hermite: lambda n, x: (2 * x, 2 * n),
    special.eval_hermitenorm: lambda n, x: (x, n),
    special.eval_laguerre: _laguerre,
    special.eval_genlaguerre: _laguerre,
    special.eval_jacobi: _jacobi,
}


def _evaluator(recurrence: Recurrence) -> Callable[..., Any]:
    def evaluate(degree: Any, *operands: Any) -> Any:
        *parameters, x = operands
        values = [0, np.ones_like(x)]

        def of_degree(wanted: int) -> Any:
            for n in range(len(values) - 2, wanted):
                factor, weight = recurrence(n, x, *parameters)
                values.append(factor * values[-1] - weight * values[-2])
            return values[wanted + 1]

        return by_order(degree, of_degree)

    return evaluate


for _ufunc, _recurrence in _RECURRENCES.items():
    implements(_ufunc)(_evaluator(_recurrence))
