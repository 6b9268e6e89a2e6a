"""Loops over the groups and the rows of a data frame."""

import numpy as np
import pandas as pd
import pytest
from rolled import assert_same, assert_slope, graph_of, size_of

import jitgrad

P = np.array([0.5, 2.0, 0.1])


def table(groups, seed=0):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.repeat(np.arange(groups), 1 + np.arange(groups) % 4))
    columns = {"t": rng.random(len(ids)), "y": np.where(ids == 3, np.nan, rng.random(len(ids)))}
    return pd.DataFrame(
        {"id": ids, "name": [f"s{k}" for k in ids], "arm": np.array(["a", "b"])[ids % 2]} | columns
    )


def by_columns(p, frame):
    total = 0.0
    for number, group in frame.groupby("id"):
        errors = group["y"] - p[1] * np.exp(-p[0] * group.t) - p[number % 3]
        total += (errors**2).sum() / len(group) + p[2] * group["t"].iloc[0] * group.t.mean()
    return total


def by_arrays(p, frame):
    groups = frame.groupby(["arm", "name"], sort=False)
    return sum(np.sum(np.sin(g[["t", "id"]].to_numpy() @ p[:2] + g["t"].values)) for _, g in groups)


def with_a_traced_column(p, frame):
    curves = frame.assign(curve=np.exp(-p[0] * frame["t"]))
    return sum(np.log(g["curve"].sum()) * k for k, (_, g) in enumerate(curves.groupby("id")))


def by_tuples(p, frame):
    return sum(np.sin(p[row.id % 3] * row.t) for row in frame.itertuples(index=False) if row.arm == "a")


def by_rows(p, frame):
    total = 0.0
    for label, row in frame.iterrows():
        total += label * np.sin(p[0] * row["t"]) if row.arm == "b" else p[1]
    return total


def with_other_methods(p, frame):
    return sum(p[0] * g.sort_values("t")["t"].iloc[0] + g.shape[0] * p[1] for _, g in frame.groupby("id"))


def with_the_names(p, frame):
    return sum(p[0] * len(name) * g["t"].sum() + (g["arm"] == "a").sum() for name, g in frame.groupby("name"))


def with_a_new_column(p, frame):
    total = 0.0
    for _, group in frame.groupby("id"):
        group["z"] = group["t"] * 2
        total += p[0] * group["z"].sum()
    return total + len(group)


ROLLED = [by_tuples, by_rows]
OTHERS = [by_columns, by_arrays, with_a_traced_column, with_other_methods, with_the_names, with_a_new_column]


@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
@pytest.mark.parametrize("function", ROLLED + OTHERS)
def test_gives_pandas_result_after_an_edit_too(function, interpreted):
    frame, compiled = table(10), jitgrad.jit(function)
    for _ in range(2):
        assert_same(compiled(P, frame), function(P, frame))
        frame.loc[2, ["id", "t"]] = 5, 3.0
    assert_slope(function, P, frame)


@pytest.mark.parametrize("function", ROLLED)
def test_is_rolled(function):
    small, large = (size_of(graph_of(jitgrad.jit(function), P, table(count)).roots) for count in (12, 36))
    assert large <= small + 10


def test_a_list_of_frames_is_read_in_each_call(interpreted):
    def misfit(p, frames):
        return sum(((g["y"] - p[0] * g["t"]) ** 2).sum() / len(g) for g in frames)

    compiled = jitgrad.jit(misfit)
    for seed in range(3):
        frames = [group for _, group in table(30, seed).groupby("id")]
        assert_same(compiled(P, frames), misfit(P, frames))
    assert len(compiled.dispatcher.variants) == 1
    assert size_of(graph_of(compiled, P, frames).roots) < 200
