"""Locks, forks, signals and lazy imports, for every layer."""
