"""Sums an array over the ranks of an MPI communicator, without taking it from GPU memory."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.backends.cuda.device import require_cupy
from jitgrad.support.threads import ignoring_warnings, imported

Sum = Callable[[Any], None]  # in place, of a dense float32 or float64 vector on the current GPU


def _mpi_reads_gpus() -> bool:
    """Open MPI and MPICH say so through a function that mpi4py does not wrap."""
    library = ctypes.CDLL(imported("mpi4py.MPI").__file__)
    return bool(getattr(library, "MPIX_Query_cuda_support", int)())


def _by_nccl(comm: Any, nccl: Any) -> Sum:
    cuda, job = require_cupy().cuda, comm.bcast(None if comm.rank else nccl.get_unique_id())
    ranks = nccl.NcclCommunicator(comm.size, job, comm.rank)

    def add(x: Any) -> None:
        kind = nccl.NCCL_FLOAT32 if x.dtype == np.float32 else nccl.NCCL_FLOAT64
        ranks.allReduce(x.data.ptr, x.data.ptr, x.size, kind, nccl.NCCL_SUM, cuda.get_current_stream().ptr)

    return add


def _by_mpi(comm: Any) -> Sum:
    cuda, mpi = require_cupy().cuda, imported("mpi4py.MPI")

    def add(x: Any) -> None:
        cuda.get_current_stream().synchronize()  # MPI knows nothing of streams
        # It blocks, since Open MPI's other reductions cannot take GPU memory.
        comm.Allreduce(mpi.IN_PLACE, [mpi.buffer.fromaddress(x.data.ptr, x.nbytes), x.dtype.char])

    return add


def sum_on_gpus(comm: Any) -> Sum | None:
    """The best way that all ranks have, if any. They call this together, each with its own GPU current."""
    with ignoring_warnings():  # that NCCL is not installed
        nccl = imported("cupy.cuda.nccl")
    gpu = imported("mpi4py.MPI").Get_processor_name(), require_cupy().cuda.Device().pci_bus_id
    gpus, have_nccl, have_mpi = zip(*comm.allgather((gpu, nccl.available, _mpi_reads_gpus())), strict=True)
    if all(have_nccl) and len(set(gpus)) == comm.size:  # NCCL refuses ranks that share a GPU
        return _by_nccl(comm, nccl)
    return _by_mpi(comm) if all(have_mpi) else None
