"""Minima and least-squares fits."""
