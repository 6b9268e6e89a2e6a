"""Integrals of functions."""
