"""What a function can learn of its values other than by arithmetic: their identity, memory and text."""

import ast
import json

import numpy as np
import pytest

import jitgrad

pytestmark = pytest.mark.usefixtures("interpreted")
TRAINING = np.arange(4.0)


@pytest.mark.parametrize(
    "question",
    [
        lambda a, b: a is b,
        lambda a, b: a is not TRAINING,
        lambda a, b: np.shares_memory(a, b),
        lambda a, b: np.may_share_memory(a[1:], b),
    ],
)
def test_arguments_that_turn_out_to_be_one_array(question):
    compiled = jitgrad.jit(lambda a, b: a + question(a, b))
    x, y = np.ones(4), np.ones(5)
    for a, b in [(x, y[1:]), (x, x), (TRAINING, x), (y[1:], y[:-1]), (x, y[1:])]:
        assert compiled(a, b).tolist() == (a + question(a, b)).tolist()


def test_containers_that_turn_out_to_be_one():
    compiled, options = jitgrad.jit(lambda x, a, b: x + (a is b)), {"size": 1}
    assert [compiled(1.0, options, other) for other in (dict(options), options)] == [1, 2]


@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
def test_the_text_of_a_list_shows_its_values():
    table = {"[1.0, 2.0]": 10, "[3.0, 2.0]": 20}
    compiled = jitgrad.jit(lambda a, b: a * table[str([a, b])])
    assert [compiled(1.0, 2.0), compiled(3.0, 2.0)] == [10, 60]


@pytest.mark.parametrize(
    "parse",
    [
        lambda x: eval(f"2 * {x}"),
        lambda x: ast.literal_eval(f"[{x}]")[0],
        lambda x: json.loads(f'{{"x": {x}}}')["x"],
        lambda x: np.float64(str(x)),
        lambda x: np.array([str(x)], float)[0],
    ],
)
def test_a_gradient_is_not_lost_in_text(parse):
    with pytest.raises(jitgrad.TraceError, match=r"test_observations.py:\d+: cannot .* through text"):
        jitgrad.grad(parse)(1.25)


@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
def test_a_formula_that_names_its_variables_keeps_their_gradients():
    assert jitgrad.grad(lambda x: eval("x**2 * len(TRAINING)"))(1.5) == 12
