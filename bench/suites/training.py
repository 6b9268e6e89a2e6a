"""One step of Adam: the loss, its gradient and the update."""

from bench.suites import gradients
from bench.workload import Problem, Workload, workload

TASK = "adam_step"


def _trained(source: Workload, **sizes: tuple[int, ...]) -> Workload:
    return Workload(source.build, source.family, source.sizes | sizes, source.scans, TASK)


rosenbrock = _trained(gradients.rosenbrock)
logistic = _trained(gradients.logistic)
layer_norm = _trained(gradients.layer_norm)
mlp = _trained(gradients.mlp)


@workload("gather", task=TASK, small=(20, 4, 16), cpu=(50_000, 32, 8192), cuda=(1_000_000, 32, 65_536))
def ranking(np, rng, count, depth, batch):
    """Embeddings of users and items under Bayesian personalised ranking."""

    def loss(tables, users, liked, other):
        margins = np.sum(tables["users"][users] * (tables["items"][liked] - tables["items"][other]), axis=1)
        return np.mean(np.log1p(np.exp(-margins)))

    tables = {name: rng.normal(0, 0.3, (count, depth)) for name in ("users", "items")}
    users, liked = rng.integers(count, size=(2, batch))
    return Problem(loss, tables, (users, liked, (liked + rng.integers(1, count, batch)) % count))
