"""An extent computes as the integer that it stands for, under the guards that it leaves."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitgrad.ir.extents import at_most, broadcast_shapes, least, most, same
from jitgrad.ir.lengths import Lengths


class Pinned(Exception):
    pass


def give_up(pins):
    raise Pinned


def two_lengths(n, m):
    lengths = Lengths(give_up)
    return lengths, lengths.open("n", n, 0, 0), lengths.open("m", m, 1, 0)


OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
formulas = st.recursive(
    st.sampled_from(["n", "m", -3, -1, 1, 2, 5, 16]),
    lambda parts: st.tuples(st.sampled_from(OPERATIONS), parts, parts),
    max_leaves=6,
)


def computed(formula, **lengths):
    if type(formula) is not tuple:
        return lengths.get(formula, formula)
    return formula[0](*(computed(x, **lengths) for x in formula[1:]))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(formulas, st.lists(st.tuples(st.integers(2, 40), st.integers(2, 40)), min_size=8, max_size=8))
def test_right_at_every_length_that_the_guards_let_through(formula, others):
    lengths, n, m = two_lengths(23, 9)
    try:
        extent = computed(formula, n=n, m=m)
    except (ZeroDivisionError, Pinned):
        return
    evaluate = lengths.evaluator([extent])
    assert evaluate([np.empty(23), np.empty(9)]) == (computed(formula, n=23, m=9),)
    for a, b in others:
        if (found := evaluate([np.empty(a), np.empty(b)])) is not None:
            assert found == (computed(formula, n=a, m=b),)
            assert least(extent) <= found[0] <= most(extent)


def test_identities_leave_no_guard():
    lengths, n, m = two_lengths(23, 9)
    assert same((n + 1) * (n - 1), n * n - 1) and same(n * m // m, n) and (2 * n + 1) % 2 == 1
    assert n + m > n and at_most(n - 1, n) and not at_most(m, n)
    assert lengths.evaluator([n * m])([np.empty(2), np.empty(200)]) == (400,)


def test_a_comparison_keeps_out_the_lengths_that_would_answer_otherwise():
    lengths, n, m = two_lengths(23, 9)
    assert n > m and n <= 30
    evaluate = lengths.evaluator([])
    assert [evaluate([np.empty(a), np.empty(12)]) for a in (12, 13, 30, 31)] == [None, (), (), None]


@pytest.mark.parametrize("use", [range, np.zeros, float, lambda n: n == 23, lambda n: n / 2])
def test_a_use_of_the_number_pins_it(use):
    with pytest.raises(Pinned):
        use(two_lengths(23, 9)[1])


def test_other_lengths_do_not_broadcast():
    _, n, m = two_lengths(23, 9)
    assert same(broadcast_shapes((n, 1), (m,)), (n, m))
    with pytest.raises(ValueError, match="could not be broadcast"):
        broadcast_shapes((n,), (m,))
