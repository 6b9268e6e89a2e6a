"""pandas' methods on plain data run once, and again only when the data has changed."""

import numpy as np
import pandas as pd
import pytest

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")

USES = {
    "groups": lambda df, a: sum(a * rows["t"].sum() * len(name) for name, rows in df.groupby("site")),
    "transform": lambda df, a: np.sum(a * df.groupby("site").t.transform("mean") * df.t),
    "sorted": lambda df, a: a * df.sort_values("t")[["t", "y"]].values[0, 1],
    "tuples": lambda df, a: sum(a * row.t * row.y for row in df.itertuples()),
    "rows": lambda df, a: sum(a * row["t"] for _, row in df.iterrows()),
    "mask": lambda df, a: np.sum(a * df[df.site == "bb"].t) + np.sum(a * df.loc[df.t > 1, "y"]),
    "column": lambda df, a: np.sum(a * df.t.rolling(2).mean()) + a * df.t.iloc[0],
    "scaled": lambda df, a: (
        a * ((df[["t", "y"]] - df[["y", "t"]].mean()) / df[["t", "y"]].std()).values[0, 0]
    ),
    "loop": lambda df, a: sum(a * t for t in df.t),
    "dummies": lambda df, a: a * pd.get_dummies(df["site"]).to_numpy(float)[:, 0] @ df.t.values,
}


def frame():
    return pd.DataFrame(
        {"site": ["a", "bb", "a", "bb"], "t": [1.0, 2.0, 3.0, 4.0], "y": [5.0, 6.0, 7.0, 9.0]}
    )


@pytest.mark.parametrize("use", USES)
def test_replayed_until_the_data_changes(use, recwarn):
    df, function = frame(), USES[use]
    gradient = jitgrad.grad(lambda a: function(df, a))
    for a in range(20):
        assert gradient(float(a)) == pytest.approx(function(df, 1.0))
    assert not recwarn.list
    for row, column, value in (0, "t", 8.0), (0, "site", "bb"), (1, "y", -1.0):
        df.loc[row, column] = value
        assert gradient(1.0) == pytest.approx(function(df, 1.0))


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "min", "max"])
def test_groups_of_a_traced_column(name):
    df = pd.DataFrame({"site": [*"abaab", None, *"bc"], "t": [1, 2, np.nan, 4, 3, 6, 9, 7]})

    def f(a):
        groups = np.sin(a * df.t).groupby(df.site)
        return (getattr(groups, name)() * groups.count()).sum() + (groups.transform(name) * df.t).sum()

    value, slope = jitgrad.value_and_grad(f)(0.3)
    assert value == pytest.approx(f(0.3))
    assert slope == pytest.approx((f(0.3 + 1e-6) - f(0.3 - 1e-6)) / 2e-6)


def test_random_samples_and_callbacks_run_on_each_call():
    df, scale = frame(), [1.0]
    with pytest.warns(jitgrad.PerformanceWarning):
        sampled = jitgrad.grad(lambda a: a * df.sample(1).t.sum())
        assert len({sampled(1.0) for _ in range(40)}) > 1
    with pytest.warns(jitgrad.PerformanceWarning):
        mapped = jitgrad.grad(lambda a: a * df.site.map(lambda name: len(name) * scale[0]).sum())
        assert mapped(1.0) == 6
