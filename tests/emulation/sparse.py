"""The stand-in's `cupyx.scipy.sparse`: matrices that take device arrays and keep them there."""

from scipy import sparse

from . import arrays


class spmatrix:
    def __init__(self, given, shape):
        data, *rest = (given[0], *given[1]) if len(given) == 2 else given
        assert all(isinstance(x, arrays.ndarray) for x in (data, *rest))
        self.format, self.shape, self.data = type(self).__name__[:3], shape, data
        self._host = getattr(sparse, type(self).__name__)(arrays.unwrap(given), shape)

    def asformat(self, format):
        other = object.__new__(CLASSES[f"{format}_matrix"])
        vars(other).update(vars(self), format=format, _host=self._host.asformat(format))
        return other

    def get(self):
        return self._host.copy()


CLASSES = {f"{x}_matrix": type(f"{x}_matrix", (spmatrix,), {}) for x in ("csr", "csc", "coo", "dia")}
