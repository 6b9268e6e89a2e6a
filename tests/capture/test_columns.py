"""A traced column gives pandas' values, labels and dtypes."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from agreement import assert_agrees, assert_follows

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")

LABELS = list("abcde")
GAPS = pd.Series([1, np.nan, 1, 1, 1], LABELS, name="gaps")
LEVELS = pd.Series([0.5, 2, -1, 3, 4], LABELS, name="levels")
COUNTS = pd.Series([3, 0, -4, 7, 0], LABELS)
SITES = pd.DataFrame({"site": list("xyxyx"), "level": LEVELS})
TABLE = pd.DataFrame({"c": LEVELS, "a": LEVELS**2})
DAYS = pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-20", "2024-03-01", "2024-03-02"])
POINTS = np.array([[1.26, 2, -0.5, 2.5, -3], [-1.5, 1, 4, 0.25, 1]])


def assigned(s, key, values, by_label=False):
    s = s.copy()
    (s.loc if by_label else s)[key] = values
    return s


def raised(s, amount):
    s += amount
    return s


def pair(s, index=LABELS):
    return pd.DataFrame({"s": s.values, "t": (s.fillna(1) * LEVELS).values}, index)


def in_a_frame(s):
    df = alias = SITES.copy()
    df["fit"] = s[::-1]
    df["gap"] = df.level - df["fit"]
    df["twice"] = 2 * df.level
    totals = [(rows.gap * rows.twice).sum() for _, rows in df.groupby("site")]
    return [alias.gap, df[df.gap > 0].fit, df.groupby("site")["gap"].mean(), len(df.columns), *totals]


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
    "building": lambda s, k: [
        pd.Series(s.tolist(), LABELS),
        pd.Series(s, ["b", "z"]),
        pd.Series({"x": s["a"]}),
    ],
    "pairs": lambda s, k: [s.corr(LEVELS[::-1]), LEVELS.cov(s), s.apply(lambda v: v * v if v > 0 else 0)],
    "windows": lambda s, k: [s.rolling(2).std(), s.rolling(4, 2, center=True).mean(), s.rolling(3, 1).max()],
    "weights": lambda s, k: [
        s.ewm(span=4).mean(),
        s.ewm(0.4, adjust=False).std(),
        LEVELS.ewm(abs(s["a"])).var(),
    ],
    "later weights": lambda s, k: [s.shift().ewm(halflife=2, min_periods=2, ignore_na=True).mean()],
    "a frame": lambda s, k: in_a_frame(s),
    "a new frame": lambda s, k: [
        pd.DataFrame({"s": s, "t": LEVELS[::-1]}).assign(u=lambda df: df.s * df.t).u,
        pd.DataFrame(np.outer(s, [1, 2]), columns=["a", "b"])["b"],
        SITES.assign(y=lambda df: df.level * s)[["level", "y"]].values.T[1, 0],
    ],
    "arithmetic on frames": lambda s, k: [
        TABLE.mul(s, axis=0) * [1, 2] - TABLE.iloc[1:],
        s.iloc[[2, 0, 3]] * TABLE.T,
        s["a"] / TABLE + np.arange(5)[:, None],
        -(np.exp(pair(s)) ** 2) > pair(s),
        raised(pair(s), 1),
    ],
    "along a frame": lambda s, k: [
        pair(s).pct_change().dropna(),
        pair(s).cumsum(axis=1).clip(0, 2).fillna(s["a"]),
        pair(s)[pair(s) > 0].rolling(2, 1).mean(),
        pair(s).apply(lambda column: column / column.max()).tail(2).drop(columns="t"),
    ],
    "summaries of a frame": lambda s, k: [
        pair(s).std(),
        pair(s).mean(axis=1),
        np.sum(pair(s), axis=1),
        pair(s).quantile(0.2),
        pair(s).cov(),
        pair(s).apply(lambda row: row.s * row["t"], axis=1),
        sum(row.t * len(row.Index) for row in pair(s).itertuples()),
    ],
    "products of frames": lambda s, k: [TABLE.T @ s[::-1], pair(s).T.dot(TABLE), np.ones(5) @ pair(s)],
    "parts of a frame": lambda s, k: [
        pair(s).loc[s > 0, "t"],
        pair(s).iloc[1:3],
        pair(s).loc["c"],
        pair(s).iat[0, 1],
        assigned(pair(s), (s > 0, "t"), 0.0, by_label=True),
    ],
    "joins": lambda s, k: [
        pd.concat([s, LEVELS[2:]]),
        (pd.concat([s, 2 * s], axis=1) ** 2).sum(axis=1),
        pd.concat([s[1:], LEVELS[::-1]], axis=1),
        pd.concat({"x": s, "y": 2 * s}, axis=1),
        pd.concat([pair(s), s.to_frame("t")], ignore_index=True),
    ],
    "groups": lambda s, k: [
        pair(s).assign(site=SITES.site).groupby("site").last(),
        s.groupby(SITES.site).diff(),
        s.groupby(SITES.site).prod(),
        s.groupby(SITES.site).first(),
        s.groupby(pd.Series(pd.Categorical(list("xzxzx"), list("xyz")), LABELS), observed=False).sum(),
        s.expanding().mean(),
    ],
    "functions of groups": lambda s, k: [
        s.groupby(SITES.site).transform(lambda rows: rows / rows.abs().sum()),
        s.groupby(SITES.site).apply(lambda rows: rows.max() * len(rows.name)),
        s.groupby(SITES.site).cumsum(),
        s.groupby(SITES.site).median(),
    ],
    "shapes of samples": lambda s, k: [s.skew(), s.kurt(), s.sem(), s[:3].skew(), pair(s).skew()],
    "long and wide": lambda s, k: [
        SITES.assign(y=s, day=[0, 0, 1, 1, 2]).pivot(index="day", columns="site", values="y"),
        SITES.assign(y=s).sort_values("level").reset_index().set_index(["site", "index"]).y.unstack(),
    ],
    "periods": lambda s, k: [
        pd.Series(s.values, DAYS).resample("W").sum(),
        pair(s, DAYS).resample("ME").mean(),
    ],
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
            elif isinstance(wanted, pd.DataFrame):
                pd.testing.assert_frame_equal(got, wanted)
            else:
                assert got == pytest.approx(wanted, nan_ok=True)


def test_slopes_through_windows_and_frames():
    def f(x):
        fit = pd.Series(x, LABELS) * GAPS
        return (
            fit.ewm(alpha=x[0] / 3).std().sum() + fit.rolling(2, 1).mean().corr(LEVELS) + in_a_frame(fit)[-1]
        )

    x = POINTS[0]
    expected = [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(jitgrad.grad(f)(x), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
@pytest.mark.parametrize("dtype", ["Float64", "Int64"])
@pytest.mark.parametrize(
    "use",
    [
        lambda data, x: data * x,
        lambda data, x: np.multiply(x, data),
        lambda data, x: pd.Series(x) + data,
        lambda data, x: pd.Series(x).mul(data, fill_value=2),
        lambda data, x: (data * x).groupby(level=0).sum(),
    ],
)
def test_a_nullable_column_keeps_its_labels_and_skips_what_is_missing(use, dtype):
    data = pd.Series([1, None, 3], [2, 0, 1], dtype)
    assert_agrees(lambda x: use(data, x).sum() ** 2 + use(data, x).loc[1])


def test_a_part_of_a_key_drops_its_level():
    index = pd.MultiIndex.from_tuples([(0, "a"), (0, "b"), (1, "a")])
    assert_agrees(lambda x: (pd.Series(x, index).loc[0] * pd.Series(x, index)[1]).sum())


def test_the_name_of_an_index_is_followed():
    data = pd.Series([1.0, 2]).rename_axis("a")
    assert_follows(lambda: len((2 * data).index.name), lambda: setattr(data.index, "name", "abc"))


def test_a_frame_from_outside_gets_no_traced_column():
    def f(x):
        SITES["fit"] = x
        return SITES.fit.sum()

    with pytest.raises(jitgrad.TraceError, match="copy"):
        jitgrad.grad(f)(POINTS[0])
    assert list(SITES) == ["site", "level"]


def test_a_frame_from_outside_is_never_stale():
    table = TABLE.copy()
    compiled = jitgrad.grad(lambda w: (table * w).sum(axis=1).sum() + pair(LEVELS * w[0]).T.dot(table).a.s)
    for scale in (1, 2):
        table["a"] = scale * TABLE.a
        with pytest.warns(jitgrad.PerformanceWarning) if scale > 1 else contextlib.nullcontext():
            np.testing.assert_allclose(compiled(np.ones(2)), table.sum() + np.array([LEVELS @ table.a, 0]))


def test_a_write_is_never_lost_or_truncated():
    with pytest.raises(TypeError, match="Invalid value"):
        jitgrad.jit(lambda x: assigned(COUNTS, COUNTS < 0, x))(0.5)
    with pytest.raises(jitgrad.TraceError, match="in place"):
        jitgrad.jit(lambda x: GAPS.fillna(x, inplace=True))(0.5)
