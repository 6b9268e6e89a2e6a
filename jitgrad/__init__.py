"""Exact gradients of NumPy functions, compiled to fused CPU and CUDA kernels."""

from jitgrad import losses, optim, random
from jitgrad.blocking import eye_like, stop_gradient
from jitgrad.capture import TraceError
from jitgrad.control import checkpoint, cond, scan, while_loop
from jitgrad.explanation import explain
from jitgrad.pytorch import to_torch
from jitgrad.runtime.dispatcher import PerformanceWarning
from jitgrad.transforms import grad, jit, value_and_grad
from jitgrad.variable import Variable

__all__ = [
    "PerformanceWarning",
    "TraceError",
    "Variable",
    "checkpoint",
    "cond",
    "explain",
    "eye_like",
    "grad",
    "jit",
    "losses",
    "optim",
    "random",
    "scan",
    "stop_gradient",
    "to_torch",
    "value_and_grad",
    "while_loop",
]
