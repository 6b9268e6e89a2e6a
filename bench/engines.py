"""jitgrad and its peers behind one interface.

Inputs are put on the device beforehand, in the engine's own array type, and results stay there, so no
engine is timed on a transfer. Float32 products are true float32 in all of them.
"""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy
import optree

# `hvp` and `jvp` go along the parameters themselves, and `captured` has the data in a closure.
DERIVATIVES = ("jacobian", "hessian", "hvp", "per_example", "jit", "jvp", "vjp", "captured")
RATE, BETAS, EPS = 1e-3, (0.9, 0.999), 1e-4  # a smaller epsilon would magnify the rounding of zero gradients


class Engine:
    package: str
    np: Any
    scan: Callable[..., Any] | None = None  # PyTorch has none: it would unroll the loop

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu

    def place(self, x: Any, is_parameter: bool) -> Any:
        raise NotImplementedError

    def fetch(self, x: Any) -> Any:
        return numpy.asarray(x)

    def value_and_grad(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """A function that returns once the value and the gradient are computed."""
        raise NotImplementedError

    def adam_step(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """A function that takes the next step from the parameters of its first call.

        It returns the loss and the new parameters once they are computed.
        """
        raise NotImplementedError

    def derivative(self, task: str, loss: Callable[..., Any]) -> Callable[..., Any]:
        """One of `DERIVATIVES`, as a function that returns once it is computed."""
        raise NotImplementedError


def _per_example(library: Any, loss: Callable[..., Any]) -> Callable[..., Any]:
    return library.vmap(library.grad(loss), (None, *[0] * (loss.__code__.co_argcount - 1)))


def _along_itself(product: Callable[..., Any], parameters: Any, *data: Any) -> Any:
    return product(parameters, parameters, *data)


def _jvp(library: Any, loss: Callable[..., Any], parameters: Any, *data: Any) -> Any:
    return library.jvp(lambda x: loss(x, *data), (parameters,), (parameters,))


def _vjp(library: Any, loss: Callable[..., Any], parameters: Any, *data: Any) -> Any:
    value, pull_back = library.vjp(lambda x: loss(x, *data), parameters)
    return value, pull_back(value)


def _closed_over_data(transform: Callable[..., Any], loss: Callable[..., Any]) -> Callable[..., Any]:
    compiled = None

    def function(parameters: Any, *data: Any) -> Any:
        nonlocal compiled
        compiled = compiled or transform(lambda x: loss(x, *data))
        return compiled(parameters)

    return function


_PRODUCTS = {"jvp": _jvp, "vjp": _vjp}


def _started_once(start: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    step = None

    def function(parameters: Any, *data: Any) -> Any:
        nonlocal step
        step = step or start(parameters)
        return step(*data)

    return function


def _then(function: Callable[..., Any], wait: Callable[[], object]) -> Callable[..., Any]:
    def blocking(*arguments: Any) -> Any:
        results = function(*arguments)
        wait()
        return results

    return blocking


class Jitgrad(Engine):
    package = "jitgrad"

    def __init__(self, on_gpu: bool) -> None:
        import jitgrad

        super().__init__(on_gpu)
        self.jitgrad, self.np, self.scan = jitgrad, numpy, jitgrad.scan
        self.arrays = importlib.import_module("cupy" if on_gpu else "numpy")

    def place(self, x: Any, is_parameter: bool) -> Any:
        return self.arrays.asarray(x)

    def blocking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _then(function, self.arrays.cuda.runtime.deviceSynchronize) if self.on_gpu else function

    def fetch(self, x: Any) -> Any:
        return x.get() if self.on_gpu else numpy.asarray(x)

    def value_and_grad(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        return self.blocking(self.jitgrad.value_and_grad(loss))

    def adam_step(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        def start(parameters: Any) -> Callable[..., Any]:
            optimiser = self.jitgrad.optim.Adam(parameters, RATE, betas=BETAS, eps=EPS)
            return lambda *data: (optimiser.step(loss, *data), parameters)

        return self.blocking(_started_once(start))

    def derivative(self, task: str, loss: Callable[..., Any]) -> Callable[..., Any]:
        if task == "per_example":
            return self.blocking(_per_example(self.jitgrad, loss))
        if task == "captured":
            return self.blocking(_closed_over_data(self.jitgrad.value_and_grad, loss))
        if task in _PRODUCTS:
            return self.blocking(self.jitgrad.jit(functools.partial(_PRODUCTS[task], self.jitgrad, loss)))
        function = getattr(self.jitgrad, task)(loss)
        if task == "hvp":
            function = functools.partial(_along_itself, function)
        return self.blocking(function)


class Jax(Engine):
    package = "jax"

    def __init__(self, on_gpu: bool) -> None:
        import jax

        super().__init__(on_gpu)
        jax.config.update("jax_platforms", "cuda" if on_gpu else "cpu")
        jax.config.update("jax_enable_x64", not on_gpu)
        jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # the faster way to make blocking calls
        self.jax, self.np, self.scan = jax, jax.numpy, jax.lax.scan

    def place(self, x: Any, is_parameter: bool) -> Any:
        return self.jax.device_put(x).block_until_ready()

    def value_and_grad(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        function = self.jax.jit(self.jax.value_and_grad(loss))

        def blocking(*arguments: Any) -> Any:
            results = function(*arguments)
            if self.on_gpu:
                return self.jax.block_until_ready(results)
            results[0].block_until_ready()
            return results

        return blocking

    def adam_step(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        jax, np, each = self.jax, self.np, self.jax.tree.map

        def update(state: Any, *data: Any) -> Any:
            parameters, mean, square, count = state
            value, gradient = jax.value_and_grad(loss)(parameters, *data)
            mean = each(lambda m, g: BETAS[0] * m + (1 - BETAS[0]) * g, mean, gradient)
            square = each(lambda v, g: BETAS[1] * v + (1 - BETAS[1]) * g * g, square, gradient)
            first, second = (-np.expm1((count + 1) * math.log(beta)) for beta in BETAS)
            moved = each(
                lambda x, m, v: x - RATE / first * m / (np.sqrt(v / second) + EPS), parameters, mean, square
            )
            return value, (moved, mean, square, count + 1)

        def start(parameters: Any) -> Callable[..., Any]:
            compiled = jax.jit(update, donate_argnums=0)
            state = (
                each(np.array, parameters),
                each(np.zeros_like, parameters),
                each(np.zeros_like, parameters),
                np.zeros(()),
            )

            def step(*data: Any) -> Any:
                nonlocal state
                value, state = compiled(state, *data)
                return value.block_until_ready(), state[0]

            return step

        return _started_once(start)

    def derivative(self, task: str, loss: Callable[..., Any]) -> Callable[..., Any]:
        jax = self.jax

        def jacobian(x: Any, *data: Any) -> Any:
            is_tall = jax.eval_shape(loss, x, *data).size >= x.size
            return (jax.jacfwd if is_tall else jax.jacrev)(loss)(x, *data)

        def hvp(x: Any, v: Any, *data: Any) -> Any:
            return jax.jvp(lambda x: jax.grad(loss)(x, *data), (x,), (v,))[1]

        choices = {"jacobian": jacobian, "hessian": jax.hessian(loss), "hvp": hvp, "jit": loss}
        choices |= {name: functools.partial(product, jax, loss) for name, product in _PRODUCTS.items()}
        if task == "captured":
            function = _closed_over_data(lambda f: jax.jit(jax.value_and_grad(f)), loss)
        else:
            function = jax.jit(_per_example(jax, loss) if task == "per_example" else choices[task])
        if task == "hvp":
            function = functools.partial(_along_itself, function)

        def blocking(*arguments: Any) -> Any:
            results = function(*arguments)
            if self.on_gpu:
                return jax.block_until_ready(results)
            jax.tree_util.tree_leaves(results)[0].block_until_ready()
            return results

        return blocking


class Torch(Engine):
    package = "torch"

    def __init__(self, on_gpu: bool) -> None:
        import torch

        super().__init__(on_gpu)
        self.torch = torch
        alike = {name: value for name, value in vars(torch).items() if name.islower()}
        renamed = {
            "max": torch.amax,
            "min": torch.amin,
            "take_along_axis": lambda x, indices, axis: torch.gather(x, axis, indices),
        }
        self.np = SimpleNamespace(**alike | renamed)

    def place(self, x: Any, is_parameter: bool) -> Any:
        return self.torch.tensor(x, device="cuda" if self.on_gpu else "cpu", requires_grad=is_parameter)

    def fetch(self, x: Any) -> Any:
        return x.detach().cpu().numpy()

    def blocking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _then(function, self.torch.cuda.synchronize) if self.on_gpu else function

    def differentiate(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        def function(parameters: Any, *data: Any) -> Any:
            value = loss(parameters, *data)
            return value, self.torch.autograd.grad(value, optree.tree_leaves(parameters))

        return function

    def value_and_grad(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        return self.blocking(self.differentiate(loss))

    def adam_step(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        differentiate = self.differentiate(loss)

        def start(parameters: Any) -> Callable[..., Any]:
            leaves = optree.tree_leaves(parameters)
            optimiser = self.torch.optim.Adam(leaves, RATE, BETAS, EPS, fused=True)

            def step(*data: Any) -> Any:
                value, gradients = differentiate(parameters, *data)
                for leaf, gradient in zip(leaves, optree.tree_leaves(gradients), strict=True):
                    leaf.grad = gradient.contiguous()
                optimiser.step()
                return value, parameters

            return step

        return self.blocking(_started_once(start))


class CompiledTorch(Torch):
    """Forward and backward as one graph, which gives the compiler the most to fuse."""

    def place(self, x: Any, is_parameter: bool) -> Any:
        return super().place(x, False)

    def differentiate(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        self.torch.compiler.reset()
        function = self.torch.compile(self.torch.func.grad_and_value(loss), dynamic=False)
        return lambda *arguments: function(*arguments)[::-1]


ENGINES = {"jitgrad": Jitgrad, "jax": Jax, "torch.compile": CompiledTorch, "torch": Torch}


def installed() -> list[str]:
    return [name for name, engine in ENGINES.items() if importlib.util.find_spec(engine.package)]
