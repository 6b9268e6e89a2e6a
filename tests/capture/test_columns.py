"""A traced column gives pandas' values, labels and dtypes."""

import numpy as np
import pandas as pd
import pytest

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")

LABELS = list("abcde")
GAPS = pd.Series([1, np.nan, 1, 1, 1], LABELS, name="gaps")
LEVELS = pd.Series([0.5, 2, -1, 3, 4], LABELS, name="levels")
COUNTS = pd.Series([3, 0, -4, 7, 0], LABELS)
POINTS = np.array([[1.26, 2, -0.5, 2.5, -3], [-1.5, 1, 4, 0.25, 1]])


def assigned(s, key, values, by_label=False):
    s = s.copy()
    (s.loc if by_label else s)[key] = values
    return s


def raised(s, amount):
    s += amount
    return s


USES = {
    "integers by zero": lambda s, k: [k // 0, k % 0, 7 // k, *divmod(k, k[::-1].values), np.mod(k, 2)],
    "rounding": lambda s, k: [round(s), round(s, 1), np.round(s, 1), round(k)],
    "too few to add": lambda s, k: [s.sum(min_count=4), s.sum(min_count=5), k.prod(min_count=6)],
    "nothing to compare": lambda s, k: [s.iloc[:0].max(), s.iloc[:0].mean()],
    "positions": lambda s, k: [
        np.argmax(s),
        s.argmin(),
        s.idxmax(),
        s.count(),
        s.sort_values(ascending=False),
    ],
    "running": lambda s, k: [s.cummax(), k.cumsum(), s.pct_change(), s.ffill(), s.bfill(), s.quantile(0.3)],
    "shifts": lambda s, k: [k.shift(0), k.shift(), k.shift(-1, fill_value=0), k.diff(), s.diff(-1)],
    "bounds": lambda s, k: [s.clip(1, 0), k.clip(0.5, 2), k.clip(0, 2), k.fillna(0.5), s.between(0, 2)],
    "choices": lambda s, k: [s.where(s > 0, 0), s.mask(s > 0), -(k > 0)],
    "labels": lambda s, k: [s.loc["b":"d"], s.loc[s > 0], s.tail(2), np.repeat(s, 2), s.at["c"]],
    "alignment": lambda s, k: [s * LEVELS, s + LEVELS.iloc[::-1], s.iloc[1:].sub(s.iloc[:-1])],
    "a mask and a column": lambda s, k: [assigned(s, s < 0, x) for x in (LEVELS, LEVELS[::-1], -s[s < 0], 0)],
    "assignment": lambda s, k: [assigned(s, ["c", "a"], LEVELS, by_label=True), assigned(k, k < 0, 3.0)],
    "a new dtype in place": lambda s, k: [raised(k, 0.5)],
}


@pytest.mark.parametrize("use", USES)
def test_as_pandas(use):
    def f(x):
        return x.sum(), USES[use](GAPS * x, COUNTS * np.sign(x[0]).astype(int))

    compiled = jitgrad.grad(f, has_aux=True)
    for x in POINTS:
        for got, wanted in zip(compiled(x)[1], f(x)[1], strict=True):
            if isinstance(wanted, pd.Series):
                pd.testing.assert_series_equal(got, wanted)
            else:
                assert got == pytest.approx(wanted, nan_ok=True)


def test_a_write_is_never_lost_or_truncated():
    with pytest.raises(TypeError, match="Invalid value"):
        jitgrad.jit(lambda x: assigned(COUNTS, COUNTS < 0, x))(0.5)
    with pytest.raises(jitgrad.TraceError, match="in place"):
        jitgrad.jit(lambda x: (GAPS * x).interpolate(inplace=True))(0.5)
