"""Sparse Jacobians, from graph to graph. `jacobians` is the way in."""
