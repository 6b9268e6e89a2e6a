"""The optimisers in plain NumPy, from their papers. Each takes one step of one parameter."""

import numpy as np


def sgd(x, g, state, lr, momentum=0.0, nesterov=False, weight_decay=0.0):
    g = g + weight_decay * x
    state["v"] = momentum * state["v"] + g if "v" in state else g
    return x - lr * (g + momentum * state["v"] if nesterov else state["v"])


def adam(x, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    g = g + weight_decay * x
    t = state["t"] = state.get("t", 0) + 1
    m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g**2
    return x - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)


def adamw(x, g, state, lr, weight_decay=0.01, **options):
    return adam(x, g, state, lr, **options) - lr * weight_decay * x


def rmsprop(x, g, state, lr, alpha=0.99, eps=1e-8, momentum=0.0, weight_decay=0.0):
    g = g + weight_decay * x
    state["v"] = alpha * state.get("v", 0) + (1 - alpha) * g**2
    state["b"] = momentum * state.get("b", 0) + g / (np.sqrt(state["v"]) + eps)
    return x - lr * state["b"]


def adagrad(x, g, state, lr, eps=1e-10, weight_decay=0.0):
    g = g + weight_decay * x
    state["v"] = state.get("v", 0) + g**2
    return x - lr * g / (np.sqrt(state["v"]) + eps)


RULES = {"SGD": sgd, "Adam": adam, "AdamW": adamw, "RMSProp": rmsprop, "Adagrad": adagrad}


def clipped(gradients, clip_norm=None, clip_value=None):
    if clip_value:
        gradients = [np.clip(g, -clip_value, clip_value) for g in gradients]
    if clip_norm:
        norm = np.sqrt(sum(np.sum(g**2) for g in gradients))
        gradients = [g * min(1, clip_norm / (norm + 1e-6)) for g in gradients]
    return gradients
