"""Data parallelism over MPI: each rank differentiates its own shard, and one collective adds the results.

Every rank makes the same calls in the same order. A rank that fails, or leaves early, ends the job.
"""

from __future__ import annotations

import atexit
import functools
import importlib.util
import itertools
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import numpy as np

from jitgrad import transforms
from jitgrad.backends.cuda.collectives import Sum, sum_on_gpus
from jitgrad.frontend.trees import leaves_of, with_leaves
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.routines.host import on_host
from jitgrad.optim.gradients import Slope
from jitgrad.optim.optimiser import Optimiser, TracedOptimiser, parameter_arrays
from jitgrad.signatures import returns_a_pair
from jitgrad.tracer import TraceError, as_node, wrap
from jitgrad.tracer.kinds import beside, is_cupy_array
from jitgrad.tracer.trace import is_tracing

try:
    from mpi4py import MPI
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("jitgrad.distributed needs mpi4py: install the `mpi` extra") from error
except RuntimeError as error:
    error.add_note("mpi4py found no MPI. Load your cluster's, or install jitgrad's `mpich` extra")
    raise

__all__ = ["DataParallel", "rank", "shard", "size", "value_and_grad"]

rank: int = MPI.COMM_WORLD.rank
size: int = MPI.COMM_WORLD.size


def _end_job(reason: str) -> NoReturn:
    print(f"jitgrad: {reason}, so the job ends", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(1)  # an abort drops what the launcher has not passed on yet
    MPI.COMM_WORLD.Abort(1)
    os._exit(1)  # `Abort` can return before the launcher has stopped this rank


class _Ring:
    """Collectives that cannot wait for a rank that has gone: on leaving, each rank tells the next."""

    def __init__(self) -> None:
        self.comm, self._started = MPI.COMM_WORLD.Dup(), 0
        self._left_after = np.zeros(1, np.int64)  # how many collectives the previous rank joined
        self._farewell = self.comm.Irecv(self._left_after, (rank - 1) % size)
        atexit.register(self._leave)

    def wait(self, request: MPI.Request) -> None:
        self._started += 1
        MPI.Request.Waitany([request, self._farewell])
        if not self._farewell and self._left_after[0] < self._started:
            _end_job(f"rank {(rank - 1) % size} has left while rank {rank} still needs it")
        request.Wait()

    def _leave(self) -> None:
        if not MPI.Is_finalized():
            MPI.Request.Waitall(
                [self.comm.Isend(np.array([self._started]), (rank + 1) % size), self._farewell]
            )


def _end_job_after(hook: Callable[..., Any], *failure: Any) -> None:
    hook(*failure)
    _end_job(f"rank {rank} failed")


_ring = _Ring()
_all_have_cupy = all(_ring.comm.allgather(bool(sys.modules.get("cupy") or importlib.util.find_spec("cupy"))))
if size > 1:
    sys.excepthook = functools.partial(_end_job_after, sys.excepthook)


@contextmanager
def _together() -> Iterator[None]:
    """An error here cannot be left to the caller, since the other ranks have gone on to the collective."""
    if is_tracing():
        raise TraceError("a distributed call cannot be part of a compiled function. Make it the outermost")
    try:
        yield
    except Exception:
        if size > 1:
            traceback.print_exc()
            _end_job(f"rank {rank} failed")
        raise


def _like(model: Any, values: Any) -> Any:
    values = (values if model.dtype.kind == "c" else values.real).astype(model.dtype).reshape(model.shape)
    if is_cupy_array(model):
        return beside(model, values)
    return values if isinstance(model, np.ndarray) else values[()]


@functools.cache
def _sum_between(gpus: tuple[int, ...]) -> Sum | None:
    return sum_on_gpus(_ring.comm) if min(gpus) >= 0 else None


def _gpus_of_ranks(gpu: int) -> tuple[int, ...]:
    """This also shows that no rank has left, which the collectives of GPUs would not notice."""
    gpus = np.full(size, gpu)
    _ring.wait(_ring.comm.Iallgather(MPI.IN_PLACE, gpus))
    return tuple(gpus.tolist())


def _total(tree: Any) -> Any:
    """The sum over all ranks of each array of floats in `tree`."""
    leaves = leaves_of(tree)
    dtype = np.result_type(np.float32, *{x.dtype for x in leaves})
    gpu = leaves[0].device.id if all(map(is_cupy_array, leaves)) else -1
    with leaves[0].device if gpu >= 0 else nullcontext():
        if _all_have_cupy and (add := _sum_between(_gpus_of_ranks(gpu))):
            message = sys.modules["cupy"].concatenate([x.astype(dtype, copy=False).ravel() for x in leaves])
            add(message.view(np.finfo(dtype).dtype))
        else:
            message = np.concatenate([on_host(x) for x in leaves], axis=None, dtype=dtype)
            _ring.wait(_ring.comm.Iallreduce(MPI.IN_PLACE, message))
        ends = itertools.accumulate(x.size for x in leaves)
        return with_leaves(
            tree, [_like(x, message[end - x.size : end]) for x, end in zip(leaves, ends, strict=True)]
        )


def shard(array: Any) -> Any:
    """This rank's rows of `array`. The shards are consecutive, and differ in length by at most one."""
    return array[len(array) * rank // size : len(array) * (rank + 1) // size]


@returns_a_pair
def value_and_grad(
    f: Callable[..., Any] | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    device: str | None = None,
) -> Any:
    """Like `jitgrad.value_and_grad`, but every rank gets the sums of all ranks' values and gradients.

    `aux` is this rank's own.
    """
    if f is None:
        return functools.partial(value_and_grad, argnums=argnums, has_aux=has_aux, device=device)
    local = transforms.value_and_grad(f, argnums, has_aux, device=device)

    @functools.wraps(f, updated=())
    def summed(*args: Any, **kwargs: Any) -> Any:
        with _together():
            result, gradient = local(*args, **kwargs)
            value, gradient = _total((result[0] if has_aux else result, gradient))
        return ((value, result[1]) if has_aux else value), gradient

    return summed


def _differentiate(optimiser: Optimiser, loss: Callable[..., Any], /, *batch: Any, **options: Any) -> Any:
    value, slopes = TracedOptimiser(optimiser).differentiate(loss, batch, options)
    return value, [(wrap(x.gradient), wrap(cast(x.is_present, np.float32))) for x in slopes]


def _update(optimiser: Optimiser, rate: float, sums: Sequence[tuple[Any, Any]]) -> None:
    TracedOptimiser(optimiser).update([Slope(as_node(x), as_node(ranks) > 0) for x, ranks in sums], rate)


class DataParallel:
    """Makes an optimiser follow the sum of all ranks' losses. All start from the parameters of rank 0."""

    def __init__(self, optimiser: Optimiser) -> None:
        self.optimiser = optimiser
        self._differentiate = transforms.jit(_differentiate, device=optimiser.device)
        self._update = transforms.jit(_update, device=optimiser.device)
        with _together():
            for array, is_trained in parameter_arrays(optimiser.params):
                if is_trained:
                    values = np.array(on_host(array), order="C")
                    _ring.wait(_ring.comm.Ibcast(values.reshape(-1).view(np.uint8)))
                    array[...] = _like(array, values)

    def step(self, loss: Callable[..., Any], /, *batch: Any, **options: Any) -> Any:
        """`Optimiser.step`, where `batch` is this rank's shard. It returns the sum of the losses."""
        optimiser = self.optimiser
        with _together():
            rate = optimiser.next_rate()
            value, sums = _total(self._differentiate(optimiser, loss, *batch, **options))
            self._update(optimiser, rate, sums)
        optimiser.steps += 1
        return value
