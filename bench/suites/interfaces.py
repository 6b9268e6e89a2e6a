"""The other ways to call one function: its value alone, `jvp`, `vjp`, and a gradient with captured data."""

from bench.suites import gradients

_PROBLEMS = gradients.curve_fit, gradients.logistic, gradients.multilevel, gradients.ode_fit, gradients.mlp
_WORKLOADS = [problem.taking(task) for task in ("jit", "jvp", "vjp", "captured") for problem in _PROBLEMS]
globals().update({workload.name: workload for workload in _WORKLOADS})
