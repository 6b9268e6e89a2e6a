"""Series and frames with a gradient have pandas' labels, dtypes and values, however they are moved about."""

# A case is one line, however long.
# ruff: noqa: E501

import numpy as np
import pandas as pd
import pytest
from agreement import X
from numpy_functions import snippets

import jitgrad

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("error", "ignore:The inplace"),
]

DAYS = pd.date_range("2020-01-01", periods=5)
PLAIN = pd.DataFrame({"key": [1, 2, 2], "name": [*"xyz"], "size": [0.5, 1.0, 2.0]})
START = "s = pd.Series(np.where(mask, v, np.nan), DAYS); df = pd.DataFrame({'a': u, 'key': [2, 1, 3], 'b': u * u, 'name': [*'xyx']}); "
CASES = snippets.lines("""
    s.shift(1, freq='D'), s.asfreq('12h', fill_value=v[0]), s.reindex(DAYS[::-2]), s.tz_localize('UTC'), s.align(s.iloc[2:]), s.reset_index(), s.iloc[:1].item()
    s.resample('12h').ffill(), s.resample('2D').bfill(), s.interpolate(), s.iloc[[1, 2, 4]].interpolate('time'), s.reindex(DAYS.shift(1)).ffill(limit=1)
    s.replace([np.inf, np.nan], 0), s.replace({np.nan: 2}), s.add(s.iloc[1:], fill_value=1), s.rdiv(2), s.gt(0), s.rank(), s.nlargest(2), s.quantile([0.2, 0.5]), s.agg(['mean', 'std'])
    s.fillna(1).autocorr(), s.pipe(np.sin), pd.isna(s), pd.notna(v[0]), pd.to_numeric(s), s.last_valid_index(), s.hasnans, pd.api.types.is_list_like(v), s.rolling(2).apply(np.prod), s.combine_first(s.shift(2))
    s.fillna(1, inplace=True); s.index = [*'abcde']; s['f'] = v[0]; del s['a']; s, s.pop('b')
    df.merge(PLAIN, on='key', how='left'), pd.merge(PLAIN[['key', 'size']], df), df.join(PLAIN['size']), df.sort_values('key'), df.set_index('name'), df.melt(['key', 'name'])
    df.pivot(index='key', columns='name', values='a'), df.rename(columns={'a': 'c'}), df.reindex([2, 5]), df[['a', 'b']].unstack(), df.to_dict('list'), df.loc[1, ['a', 'b']]
    pd.concat([df, PLAIN], ignore_index=True), pd.concat([s, s.iloc[1:] > 0], axis=1, join='inner'), pd.concat([s, s], axis=1, keys=['x', 'x']).head(2), pd.concat([s.astype('f4'), s.astype('f4')])
    pd.DataFrame([{'x': u[0], 'n': 'a'}, {'x': 1, 'y': u[1]}]), pd.DataFrame(m, dtype=float), pd.DataFrame.from_dict({'x': u}, orient='index'), pd.Series({'x': u[0], 'y': 2}), pd.DataFrame([s, s])
    df.loc[5] = [u[0], 4, 1.0, 'w']; df.loc[df.a > 0, 'b'] = u[1]; df[['c', 'd']] = m[:2, :4].T; df.insert(0, 'e', v[:4]); df.drop(columns='a', inplace=True); df
    table = pd.DataFrame(index=[*'xy'], columns=[*'ab'], dtype=float); table.loc['x', 'a'] = u[0]; table.iloc[1] = u[:2]; table[table < 0] = 0; table.columns = [1, 2]; table
    numbers = df[['a', 'b']]; numbers.apply(lambda row, k: row * k, axis=1, args=(2,)), numbers.rsub(PLAIN[['size']], fill_value=1), df.mean(numeric_only=True), df.dropna(subset='a'), [str(x) for x in df.dtypes]
""")


def assert_same(got, want):
    if isinstance(want, pd.DataFrame | pd.Series):
        (pd.testing.assert_frame_equal if want.ndim == 2 else pd.testing.assert_series_equal)(
            got, want, check_freq=False
        )
    elif isinstance(want, tuple | list | dict):
        assert type(got) is type(want) and len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(got[key], want[key])
    else:
        assert type(got) is type(want) and got == (pytest.approx(want) if isinstance(want, float) else want)


def total(value):
    if isinstance(value, pd.DataFrame):
        return total([column for _, column in value.items()])
    if isinstance(value, tuple | list):
        return sum(np.cos(k) * total(x) for k, x in enumerate(value))
    if isinstance(value, pd.Series):
        return np.nansum(np.cos(np.arange(len(value))) * value.to_numpy()) if value.dtype == float else 0.0
    return value if isinstance(value, float) else 0.0


@pytest.mark.skipif(pd.__version__ < "3", reason="it writes in place to what may be a view")
@pytest.mark.parametrize("case", CASES)
def test_as_pandas_does(case):
    function, args = snippets.function_of(START + case)
    function.__globals__.update(pd=pd, DAYS=DAYS, PLAIN=PLAIN)
    traced = jitgrad.grad(lambda *xs: (0.0, function(*xs)), snippets.differentiable(args), has_aux=True)
    assert_same(traced(*args)[1], function(*args))
    snippets.assert_slopes_match_differences(lambda *xs: total(function(*xs)), args)


@pytest.mark.parametrize(
    "use",
    [
        lambda df: df.merge(PLAIN.rename(columns={"size": "a"})),
        lambda df: df.merge(PLAIN, left_on="a", right_on="size"),
        lambda df: df.set_index("a"),
        lambda df: df.sort_values(["a"]),
        lambda df: df.reindex(df.a),
        lambda df: pd.DataFrame.from_records([(df.a[0], 1.0)], columns=["a", "b"], index="a"),
    ],
)
def test_numbers_with_a_gradient_are_no_keys(use):
    with pytest.raises(jitgrad.TraceError):
        jitgrad.grad(lambda x: use(pd.DataFrame({"a": x, "b": x})).b.sum())(X)


@pytest.mark.parametrize("table", [pd.Series(X), pd.DataFrame({"a": X})])
def test_a_change_to_the_argument_is_not_lost(table):
    def f(table):
        table.drop(0, inplace=True)
        return table.to_numpy().sum()

    with pytest.raises(jitgrad.TraceError):
        jitgrad.grad(f)(table)


def test_a_method_that_a_package_has_added(monkeypatch):
    gradient = jitgrad.grad(lambda x: pd.Series(x).score(2))
    for sign in (1, -1):
        monkeypatch.setattr(pd.Series, "score", lambda s, k, sign=sign: sign * k * s.sum(), raising=False)
        np.testing.assert_array_equal(gradient(X), [2 * sign] * 3)
