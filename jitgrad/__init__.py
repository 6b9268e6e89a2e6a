"""Exact gradients of NumPy functions, compiled to fused CPU and CUDA kernels."""

from jitgrad import random
from jitgrad.blocking import eye_like, stop_gradient
from jitgrad.capture import TraceError
from jitgrad.explanation import explain
from jitgrad.runtime.dispatcher import PerformanceWarning
from jitgrad.transforms import grad, jit, value_and_grad
from jitgrad.variable import Variable

__all__ = [
    "PerformanceWarning",
    "TraceError",
    "Variable",
    "explain",
    "eye_like",
    "grad",
    "jit",
    "random",
    "stop_gradient",
    "value_and_grad",
]
