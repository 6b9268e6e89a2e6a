"""Exact gradients of NumPy functions, compiled to fused CPU and CUDA kernels."""

from jitgrad import losses, optim, random
from jitgrad.blocking import eye_like, stop_gradient
from jitgrad.control import checkpoint, cond, scan, while_loop
from jitgrad.debugging.differences import check_grads
from jitgrad.debugging.explanation import explain
from jitgrad.debugging.nans import debug_nans
from jitgrad.derivatives.api import hessian, hvp, jacobian, jvp, vjp, vmap
from jitgrad.derivatives.custom import custom_jvp, custom_vjp
from jitgrad.derivatives.finite_differences import finite_differences
from jitgrad.numba_bridge import to_numba
from jitgrad.pytorch import to_torch
from jitgrad.runtime.dispatcher import PerformanceWarning
from jitgrad.support.shutdown import park_threads_at_exit
from jitgrad.tracer import TraceError
from jitgrad.tracer.registry import load_plug_ins
from jitgrad.transforms import grad, jit, value_and_grad
from jitgrad.variable import Variable

__all__ = [
    "PerformanceWarning",
    "TraceError",
    "Variable",
    "check_grads",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "explain",
    "eye_like",
    "finite_differences",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "losses",
    "optim",
    "random",
    "scan",
    "stop_gradient",
    "to_numba",
    "to_torch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

load_plug_ins()  # as every trace does, so that the first need not
park_threads_at_exit()
