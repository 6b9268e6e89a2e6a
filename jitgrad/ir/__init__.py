"""The array IR. Builders simplify as they build, so a graph is always in simplified form."""

# Defining an elementwise primitive enters it in `ELEMENTWISE`.
from jitgrad.ir import arithmetic, division, edges, powers, transcendental

__all__ = ["arithmetic", "division", "edges", "powers", "transcendental"]
