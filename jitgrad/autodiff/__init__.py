"""Differentiation, from graph to graph."""
