"""Optimisers whose `step` is one compiled program, and schedules for their learning rates."""

from jitgrad.optim.methods import SGD, Adagrad, Adam, AdamW, RMSProp
from jitgrad.optim.optimiser import Optimiser
from jitgrad.optim.schedules import cosine_decay, exponential_decay, step_decay, warmup

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimiser",
    "RMSProp",
    "cosine_decay",
    "exponential_decay",
    "step_decay",
    "warmup",
]
