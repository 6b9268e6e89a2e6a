"""What each rank runs: `ranks.py SCENARIO FOLDER`."""

import pickle
import sys
from pathlib import Path

import numpy as np

from jitgrad import Variable, optim

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 3)), RNG.normal(size=11)


def start(offset=0.0):
    return {
        "w": np.full(3, 0.5 + offset),
        "b": Variable(np.float32(0.1)),
        "rare": np.ones(2),
        "idle": np.ones(2),
    }


def loss(p, x, y):
    value = np.sum(np.tanh(x @ p["w"] + p["b"] - y) ** 2)
    return value + np.sum(p["rare"] ** 2) if y[-1] == Y[-1] else value


def with_aux(p, x, y):
    return loss(p, x, y), len(y)


def new_optimiser(params):
    return optim.AdamW(params, optim.cosine_decay(0.1, 20), clip_norm=2.0)


def agree(distributed, folder):
    shards = distributed.shard(X), distributed.shard(Y)
    first = distributed.value_and_grad(with_aux, has_aux=True)(start(), *shards)
    params = start(offset=distributed.rank)
    parallel = distributed.DataParallel(new_optimiser(params))
    values = [parallel.step(loss, *shards) for _ in range(10)]
    Path(folder, str(distributed.rank)).write_bytes(pickle.dumps((first, values, params)))


def fail(distributed, scenario):
    gradient, is_culprit = distributed.value_and_grad(lambda w, i: w[i].sum()), distributed.rank == 1
    gradient(np.ones(3), np.array([0]))
    if is_culprit and scenario == "raises":
        raise FileNotFoundError("no shard here")
    if is_culprit and scenario == "exits":
        sys.exit(0)
    try:
        gradient(np.ones(3), np.array([3 * is_culprit]))
    except IndexError:
        gradient(np.ones(3), np.array([0]))
    print("carried on")


if __name__ == "__main__":
    from jitgrad import distributed

    if sys.argv[1] == "agree":
        agree(distributed, sys.argv[2])
    else:
        fail(distributed, sys.argv[1])
