"""What each rank runs: `ranks.py SCENARIO FOLDER`."""

import importlib
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from jitgrad import Variable, optim

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 3)), RNG.normal(size=11)
MIXED = RNG.normal(size=3).astype("f"), np.array(1 + 2j)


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


def on_gpus(distributed, folder):
    """Each way of summing, on emulated GPUs, with how often it made the host wait."""
    from emulation import streams

    from jitgrad.backends.cuda import collectives

    cupy, results = sys.modules["cupy"], {}
    gradient = distributed.value_and_grad(lambda p, x: np.sum(abs(p[0] * x + p[1]) ** 2))
    for way, gpu, has_nccl, mpi_can in [
        ("NCCL", distributed.rank, True, False),
        ("MPI", distributed.rank, distributed.rank == 0, True),
        ("one GPU", 0, True, True),
        ("host", distributed.rank, False, distributed.rank == 0),
        ("mixed", distributed.rank - 1, True, True),
    ]:
        cupy.cuda.nccl.available, collectives._mpi_reads_gpus = has_nccl, lambda can=mpi_can: can
        distributed._sum_between.cache_clear()
        with cupy.cuda.Device(max(gpu, 0)):
            a, b, x = map(np.asarray if gpu < 0 else cupy.asarray, (*MIXED, distributed.shard(X)))
        with mock.patch.object(cupy.ndarray, "get", autospec=True, side_effect=cupy.ndarray.get) as get:
            gradient((a, b), x)
            get.reset_mock()
            with streams.counting() as tally:
                value, slopes = gradient((a, b), x)
        assert all(type(y) is type(x) and y.device == x.device for y in slopes)
        results[way] = [cupy.asnumpy(y) for y in (value, *slopes)], get.called, tally.waits
    Path(folder, str(distributed.rank)).write_bytes(pickle.dumps(results))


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
    if sys.argv[1] == "on_gpus":
        sys.path.append(str(Path(__file__).parents[1]))
        importlib.import_module("emulation.standin").install()
    from jitgrad import distributed

    if sys.argv[2:]:
        globals()[sys.argv[1]](distributed, sys.argv[2])
    else:
        fail(distributed, sys.argv[1])
