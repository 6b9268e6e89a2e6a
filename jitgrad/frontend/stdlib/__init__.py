"""The rules for Python's builtins and standard library, on tracers and on objects from outside."""

from jitgrad.frontend.stdlib import classes, copying, iterables, maths, numbers, special_methods

__all__ = ["classes", "copying", "iterables", "maths", "numbers", "special_methods"]
