"""One step of Adam: the loss, its gradient and the update."""

import dataclasses

from numpy.random import Generator

from bench.suites import gradients
from bench.workload import Array, Namespace, Problem, Tree, Workload, workload

TASK = "adam_step"


def _trained(source: Workload, **sizes: tuple[int, ...]) -> Workload:
    return dataclasses.replace(source, task=TASK, sizes=source.sizes | sizes)


rosenbrock = _trained(gradients.rosenbrock)
logistic = _trained(gradients.logistic)
layer_norm = _trained(gradients.layer_norm)
mlp = _trained(gradients.mlp)


@workload("gather", task=TASK, small=(20, 4, 16), cpu=(50_000, 32, 8192), cuda=(1_000_000, 32, 65_536))
def ranking(np: Namespace, rng: Generator, count: int, depth: int, batch: int) -> Problem:
    """Embeddings of users and items under Bayesian personalised ranking."""

    def loss(tables: Tree, users: Array, liked: Array, other: Array) -> Array:
        margins = np.sum(tables["users"][users] * (tables["items"][liked] - tables["items"][other]), axis=1)
        return np.mean(np.log1p(np.exp(-margins)))

    tables = {name: rng.normal(0, 0.3, (count, depth)) for name in ("users", "items")}
    users, liked = rng.integers(count, size=(2, batch))
    return Problem(loss, tables, (users, liked, (liked + rng.integers(1, count, batch)) % count))
