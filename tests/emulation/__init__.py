"""CUDA without a GPU: the kernels' own source runs on the host, behind a stand-in for CuPy."""

import contextlib
import functools


@functools.cache
def has_gpu():
    """Whether the real CuPy is installed and sees a GPU."""
    try:
        import cupy
    except ImportError:
        return False
    return cupy.cuda.is_available()


@functools.cache
def enable():
    """Makes `import cupy` work in this process, with the real thing if there is a GPU, and returns it."""
    if not has_gpu():
        from . import standin

        standin.install()
    import cupy

    return cupy


def stalled():
    """A context in which emulated kernels seem to take for ever, until the host waits for them."""
    if has_gpu():
        return contextlib.nullcontext()
    from . import streams

    return streams.stalled()
