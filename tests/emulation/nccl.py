"""The stand-in's `cupy.cuda.nccl`, which sums through MPI."""

import ctypes

import numpy as np

from .streams import current, enqueue

JOB, SUM, KINDS = b"a unique id", 0, {7: ctypes.c_float, 8: ctypes.c_double}


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._comm, self._device = MPI.COMM_WORLD.Dup(), current.device
        assert (ndev, commId, rank) == (self._comm.size, JOB, self._comm.rank)
        assert len(set(self._comm.allgather(self._device))) == ndev, "Duplicate GPU detected"

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert (op, current.device) == (SUM, self._device)
        given, total = (
            np.frombuffer((KINDS[datatype] * count).from_address(x), KINDS[datatype])
            for x in (sendbuf, recvbuf)
        )
        enqueue(stream, lambda: self._comm.Allreduce(given.copy(), total))


NAMES = {
    "available": True,
    "get_unique_id": lambda: JOB,
    "NcclCommunicator": NcclCommunicator,
    "NCCL_SUM": SUM,
    "NCCL_FLOAT32": 7,
    "NCCL_FLOAT64": 8,
}
