"""What a generated program is called with."""

from typing import NamedTuple

import numpy as np

LAYOUTS = ["C", "C", "C", "C", "F", "reversed", "strided", "rotated", "padded"]


class Argument(NamedTuple):
    """`content` is "normal", "halves" or "signs" (many ties), "special", "any", or a count to index into."""

    name: str
    shape: tuple
    dtype: str
    content: str | int
    layout: str  # one of `LAYOUTS`; for no axes, "python" or "scalar"

    @property
    def is_float(self):
        return self.dtype.startswith("float")

    def values(self, rng, hostile=False):
        """With `hostile`, an index array may point far outside its table."""
        if self.dtype == "bool":
            return np.asarray(rng.random(self.shape) < rng.choice([0, 0.1, 0.5, 0.5, 0.5, 0.9, 1]))
        if self.is_float:
            values = np.asarray(rng.normal(size=self.shape))
            if self.content == "halves":
                values = np.asarray(np.round(2 * values) / 2)
            if self.content == "signs":
                values = np.asarray(rng.choice([-1.0, 0.0, 1.0], self.shape, p=rng.dirichlet([2, 4, 2])))
            if self.content == "special":
                odd = rng.random(self.shape) < rng.choice([0.02, 0.2])
                values = np.where(odd, rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], self.shape), values)
            return values.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        low, high = (-100, 100) if self.content == "any" else (-self.content, self.content)
        values = np.array(rng.integers(max(low, limits.min), min(high, limits.max), self.shape), self.dtype)
        if hostile and self.content != "any" and values.size and rng.random() < 0.6:
            wild = [high, low - 1, high + 1000, 1 << 31, 1 << 32, -(1 << 40), 1 << 61, limits.min]
            place = rng.choice([0, values.size - 1, rng.integers(values.size)])
            values.flat[place] = min(max(wild[rng.integers(len(wild))], limits.min), limits.max)
        return values

    def laid_out(self, values):
        """A copy in this argument's layout."""
        if not self.shape:
            return values.item() if self.layout == "python" else values[()]
        shape, dtype = values.shape, values.dtype
        match self.layout:
            case "reversed":
                array = np.zeros(shape, dtype)[::-1]
            case "strided":
                array = np.zeros((*shape, 2), dtype)[..., 1]
            case "rotated":
                array = np.moveaxis(np.zeros((*shape[1:], shape[0]), dtype), -1, 0)
            case "padded":
                array = np.zeros((*shape[:-1], shape[-1] + 3), dtype)[..., 1:-2]
            case order:
                array = np.zeros(shape, dtype, order)
        array[...] = values
        return array
