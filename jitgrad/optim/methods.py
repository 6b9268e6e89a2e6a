"""The optimisers. Their formulas and defaults are PyTorch's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from jitgrad.ir.arithmetic import cast, sqrt
from jitgrad.ir.node import Node
from jitgrad.ir.transcendental import expm1
from jitgrad.optim.optimiser import COUNT, Optimiser
from jitgrad.optim.schedules import Schedule


def _setting(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and less than {below:g}, not {value!r}")
    return float(value)


def _decayed(gradient: Node, x: Node, weight_decay: float) -> Node:
    return gradient + weight_decay * x if weight_decay else gradient


def _averaged(mean: Node, latest: Node, decay: float) -> Node:
    return decay * mean + (1 - decay) * latest


def _share_seen(decay: float, count: Node) -> Node:
    """`1 - decay ** count`: the weight in a running average that is not its start of zero."""
    return -expm1(cast(count, float) * (math.log(decay) if decay else -math.inf))


@dataclass(frozen=True)
class _Momentum:
    momentum: float
    nesterov: bool
    weight_decay: float

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def __call__(self, x: Node, gradient: Node, rate: Node, memory: dict[str, Node]) -> Node:
        direction = gradient = _decayed(gradient, x, self.weight_decay)
        if self.momentum:
            velocity = memory["velocity"] = self.momentum * memory["velocity"] + gradient
            direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return x - cast(rate, x.dtype) * direction


@dataclass(frozen=True)
class _Adam:
    mean_decay: float
    square_decay: float
    eps: float
    weight_decay: float
    is_decoupled: bool
    slots = ("mean", "square", COUNT)

    def __call__(self, x: Node, gradient: Node, rate: Node, memory: dict[str, Node]) -> Node:
        if self.is_decoupled:
            x = x * cast(1 - rate * self.weight_decay, x.dtype)
        else:
            gradient = _decayed(gradient, x, self.weight_decay)
        count = memory[COUNT] = memory[COUNT] + 1
        mean = memory["mean"] = _averaged(memory["mean"], gradient, self.mean_decay)
        square = memory["square"] = _averaged(memory["square"], gradient * gradient, self.square_decay)
        length = cast(rate / _share_seen(self.mean_decay, count), x.dtype)
        scale = cast(1 / sqrt(_share_seen(self.square_decay, count)), x.dtype)
        return x - length * (mean / (sqrt(square) * scale + self.eps))


@dataclass(frozen=True)
class _RMSProp:
    alpha: float
    eps: float
    momentum: float
    weight_decay: float

    @property
    def slots(self) -> tuple[str, ...]:
        return ("square", "velocity") if self.momentum else ("square",)

    def __call__(self, x: Node, gradient: Node, rate: Node, memory: dict[str, Node]) -> Node:
        gradient = _decayed(gradient, x, self.weight_decay)
        square = memory["square"] = _averaged(memory["square"], gradient * gradient, self.alpha)
        direction = gradient / (sqrt(square) + self.eps)
        if self.momentum:
            direction = memory["velocity"] = self.momentum * memory["velocity"] + direction
        return x - cast(rate, x.dtype) * direction


@dataclass(frozen=True)
class _Adagrad:
    eps: float
    weight_decay: float
    slots = ("square",)

    def __call__(self, x: Node, gradient: Node, rate: Node, memory: dict[str, Node]) -> Node:
        gradient = _decayed(gradient, x, self.weight_decay)
        square = memory["square"] = memory["square"] + gradient * gradient
        return x - cast(rate, x.dtype) * (gradient / (sqrt(square) + self.eps))


def _adam(betas: tuple[float, float], eps: float, weight_decay: float, is_decoupled: bool) -> _Adam:
    first, second = (_setting("each of betas", beta, below=1) for beta in betas)
    return _Adam(first, second, _setting("eps", eps), _setting("weight_decay", weight_decay), is_decoupled)


class SGD(Optimiser):
    """Gradient descent, with momentum or Nesterov's momentum."""

    __slots__ = ()

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        device: str | None = None,
    ) -> None:
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum, such as momentum=0.9")
        rule = _Momentum(_setting("momentum", momentum), nesterov, _setting("weight_decay", weight_decay))
        super().__init__(params, lr, rule, clip_norm, clip_value, device)


class Adam(Optimiser):
    """Steps along the running mean of the gradient, over the root of its running mean square."""

    __slots__ = ()

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(params, lr, _adam(betas, eps, weight_decay, False), clip_norm, clip_value, device)


class AdamW(Optimiser):
    """Adam, whose weight decay shrinks the parameters directly instead of joining the gradient."""

    __slots__ = ()

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(params, lr, _adam(betas, eps, weight_decay, True), clip_norm, clip_value, device)


class RMSProp(Optimiser):
    """Steps along the gradient, over the root of its running mean square, which decays by `alpha`."""

    __slots__ = ()

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        device: str | None = None,
    ) -> None:
        rule = _RMSProp(
            _setting("alpha", alpha, below=1),
            _setting("eps", eps),
            _setting("momentum", momentum),
            _setting("weight_decay", weight_decay),
        )
        super().__init__(params, lr, rule, clip_norm, clip_value, device)


class Adagrad(Optimiser):
    """Steps along the gradient, over the root of the sum of all its squares so far."""

    __slots__ = ()

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        *,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        device: str | None = None,
    ) -> None:
        rule = _Adagrad(_setting("eps", eps), _setting("weight_decay", weight_decay))
        super().__init__(params, lr, rule, clip_norm, clip_value, device)
