"""Where the sweep draws its arguments. A range is a function of a `Draw` and of the arguments before it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Draw(NamedTuple):
    rng: np.random.Generator
    decades: int  # how far from one an argument may be
    closest: int  # in decades too: how near it may come to an end that is not zero

    def size(self, low=None, high=None):
        """Between these powers of ten: a third of the time near one, a third within 1e3, else anywhere."""
        width = self.rng.choice([1.3, 3, 100])
        low = -self.decades if low is None else max(low, -self.decades)
        high = self.decades if high is None else min(high, self.decades)
        return 10 ** self.rng.uniform(max(low, -width), min(high, width))

    def sign(self):
        return self.rng.choice([-1, 1])

    def gap(self):
        return self.size(-self.closest, -0.3)


def positive(low=None, high=None):
    return lambda draw, *_: draw.size(low, high)


class ThroughZero(NamedTuple):
    """A range in which zero is an ordinary point, so that the scale of a small argument is one."""

    values: Callable

    def __call__(self, *args):
        return self.values(*args)


def real(low=None, high=None):
    return ThroughZero(lambda draw, *_: draw.sign() * draw.size(low, high))


def among(*values):
    return lambda draw, *_: draw.rng.choice(values)


def either(*ranges):
    return lambda draw, *before: ranges[draw.rng.integers(len(ranges))](draw, *before)


def negated(positive_range):
    return lambda *args: -positive_range(*args)


def whole(high):
    return lambda draw, *_: np.floor(draw.size(-0.5, high))


def above_one(draw, *_):
    return 1 + draw.size(-draw.closest)


def unit(draw, *_):
    return draw.size(high=-0.3) if draw.sign() < 0 else 1 - draw.gap()


def probability(draw, *_):
    return draw.size(high=-0.1) ** 3 if draw.sign() < 0 else 1 - draw.gap()


@ThroughZero
def signed_unit(draw, *_):
    return draw.sign() * unit(draw)


def around(centre, spread):
    """Within 100 times the spread of the centre, which are functions of the arguments before."""
    return lambda draw, *before: abs(centre(*before) + draw.sign() * draw.size(-2, 2) * spread(*before))


POSITIVE, REAL = positive(), real()
SHAPE = positive(-3, 6)
WAVE = real(high=7)
