import copy
import dataclasses
import io
import pickle

import numpy as np
import pytest
from plain_optimisers import RULES, adam, clipped

import jitgrad
from jitgrad import Variable, optim, stop_gradient
from jitgrad.ir.routines.host import on_host
from jitgrad.runtime import dispatcher

pytestmark = pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")

CASES = [
    ("SGD", {}, {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, {"clip_value": 0.05}),
    ("SGD", {"momentum": 0.8, "nesterov": True}, {}),
    ("Adam", {}, {}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}, {"clip_norm": 0.5, "clip_value": 0.2}),
    ("AdamW", {}, {"clip_norm": 0.3}),
    ("RMSProp", {}, {}),
    ("RMSProp", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.01}, {}),
    ("Adagrad", {"weight_decay": 0.05}, {}),
]
RNG = np.random.default_rng(0)
START = [RNG.normal(size=(5, 7)), RNG.normal(size=7), np.array(0.7)]
BATCHES = RNG.normal(size=(100, 6, 5))
SCHEDULE = optim.warmup(optim.cosine_decay(0.02, 80, 0.001), 10)


def model(params, x, tanh=np.tanh):
    w, b, scale = params
    return ((scale * tanh(x @ w + b) - 0.5) ** 2).sum()


def model_gradient(params, x):
    w, b, scale = params
    h = np.tanh(x @ w + b)
    miss = 2 * (scale * h - 0.5)
    inner = miss * scale * (1 - h**2)
    return [x.T @ inner, inner.sum(0), np.sum(miss * h)]


def trained(name, options, clipping, put=np.array):
    params = [put(x) for x in START]
    optimiser = getattr(optim, name)(params, SCHEDULE, **options, **clipping)
    values = [on_host(optimiser.step(model, put(x))) for x in BATCHES]
    return [on_host(x) for x in params], values


def assert_all_close(found, expected, rtol=1e-9):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(on_host(a), b, rtol=rtol, atol=1e-12)


@pytest.fixture
def traces(monkeypatch):
    """Grows by one with each trace."""
    made, record = [], dispatcher.record
    monkeypatch.setattr(dispatcher, "record", lambda *args: (made.append(1), record(*args))[1])
    return made


@pytest.mark.parametrize(("name", "options", "clipping"), CASES)
def test_a_hundred_steps_match_plain_numpy(put, traces, name, options, clipping):
    params, states, values = START, [{}, {}, {}], []
    for step, x in enumerate(BATCHES):
        values.append(model(params, x))
        triples = zip(params, clipped(model_gradient(params, x), **clipping), states, strict=True)
        params = [RULES[name](*triple, SCHEDULE(step), **options) for triple in triples]
    found, losses = trained(name, options, clipping, put)
    assert_all_close([*found, losses], [*params, values])
    assert len(traces) == 1


@pytest.mark.parametrize(("name", "options", "clipping"), CASES)
def test_a_hundred_steps_match_pytorch(name, options, clipping):
    torch = pytest.importorskip("torch")
    params = [torch.tensor(x, requires_grad=True) for x in START]
    peer = getattr(torch.optim, name.replace("Prop", "prop"))(params, **options)
    for step, x in enumerate(BATCHES):
        peer.zero_grad()
        peer.param_groups[0]["lr"] = SCHEDULE(step)
        model(params, torch.tensor(x), torch.tanh).backward()
        if "clip_value" in clipping:
            torch.nn.utils.clip_grad_value_(params, clipping["clip_value"])
        if "clip_norm" in clipping:
            torch.nn.utils.clip_grad_norm_(params, clipping["clip_norm"])
        peer.step()
    assert_all_close(trained(name, options, clipping)[0], [x.detach().numpy() for x in params])


def test_schedules():
    steps = [0, 1, 2, 4, 9]
    assert [optim.step_decay(8.0, 0.5, 2)(n) for n in steps] == [8, 8, 4, 2, 0.5]
    assert [optim.exponential_decay(8.0, 0.25, 2)(n) for n in steps] == [8, 4, 2, 0.5, 8 / 512]
    assert [optim.cosine_decay(3.0, 4, 1.0)(n) for n in steps] == pytest.approx([3, 2 + 0.5**0.5, 2, 1, 1])
    assert [optim.warmup(optim.step_decay(8.0, 0.5, 1), 2)(n) for n in steps] == [4, 8, 8, 2, 1 / 16]


@pytest.mark.parametrize("size", [1, 50_001])
def test_every_gradient_sees_the_old_parameters(put, size):
    a, b = np.random.default_rng(1).uniform(0.5, 1, (2, size))
    params = {"a": put(a), "b": Variable(put(b))}
    optimiser = optim.SGD(params, 0.1)
    for _ in range(2):
        optimiser.step(lambda p: np.sum((p["a"] * p["b"]) ** 2 / 2 + p["a"] * p["b"][::-1]))
        a, b = a - 0.1 * (a * b * b + b[::-1]), b - 0.1 * (a * a * b + a[::-1])
    assert_all_close([params["a"], params["b"].value], [a, b])


def test_tied_weights_move_once_by_the_sum_of_their_gradients():
    w, x = np.arange(1.0, 7.0).reshape(2, 3), np.array([1.0, -2.0])
    held, transposed, expected = Variable(w), w.T, w.copy()
    optimiser, state = optim.Adam([w, {"again": w}, held], 0.1, weight_decay=0.5), {}

    def loss(p):
        return x @ p[0] @ p[1]["again"].T @ x + np.sum(p[2]) + np.sum(held**2) + np.sum(transposed**3)

    for _ in range(3):
        optimiser.step(loss)
        gradient = 2 * np.outer(x, x @ expected) + 1 + 2 * expected + 3 * expected**2
        expected = adam(expected, gradient, state, 0.1, weight_decay=0.5)
    assert_all_close([w], [expected])
    assert held.value is w


def test_no_gradient_is_left_alone_and_a_zero_gradient_is_not(put):
    names = ("used", "unused", "stopped", "compared", "frozen", "cancels", "masked", "chosen")
    params = {name: Variable(put([1.0, 2.0]), trainable=name != "frozen") for name in names}

    def loss(p):
        silent = stop_gradient(p["stopped"]) + (p["compared"] > 0) + p["frozen"]
        silent = silent + np.where(silent[0] > 99, p["chosen"], 0)
        return np.sum(p["used"] * silent + p["cancels"] - p["cancels"] + np.maximum(-p["masked"], 0))

    optimiser = optim.SGD(params, 0.1, momentum=0.5, weight_decay=1.0)
    optimiser.step(loss)
    moved = {name for name in names if on_host(params[name].value).tolist() != [1, 2]}
    assert moved == {"used", "cancels", "masked", "chosen"}
    params["frozen"].trainable, params["used"].trainable = True, False
    before = on_host(params["used"].value).copy()
    optimiser.step(loss)
    assert on_host(params["frozen"].value).tolist() != [1, 2]
    np.testing.assert_array_equal(on_host(params["used"].value), before)


def with_if(p, x):
    if np.sum(x) > 0:
        return np.sum(p[0] ** 2 * x)
    return np.sum(p[1] ** 2)


def with_cond(p, x):
    def square(number):
        return lambda: jitgrad.checkpoint(lambda w: np.sum(w**2))(p[number])

    return jitgrad.cond(x[0] > 0, lambda: jitgrad.cond(x[1] > 0, square(0), square(1)), square(1))


def with_costly_arms(p, x):
    return jitgrad.cond(x[0] > 0, lambda: np.sum(p[0] ** 2), lambda: np.sum(p[1] ** 2))


@pytest.mark.parametrize(("loss", "size"), [(with_if, 2), (with_cond, 2), (with_costly_arms, 30_000)])
def test_a_parameter_rests_while_its_branch_is_not_taken(loss, size):
    params, expected, states = list(np.ones((2, size))), list(np.ones((2, size))), [{}, {}]
    optimiser = optim.Adam(params, 0.1, weight_decay=0.1)
    for side in (0, 0, 1, 0, 1, 1, 0, 1, 0):
        optimiser.step(loss, np.full(size, 1.0 - 2 * side))
        expected[side] = adam(expected[side], 2 * expected[side], states[side], 0.1, weight_decay=0.1)
    assert_all_close(params, expected)


def test_a_step_that_raises_changes_nothing(put):
    params = {"table": put(np.arange(40.0)), "seen": Variable(put(np.zeros(1)), trainable=False)}

    def loss(p, index, matrix):
        p["seen"][0] += 1
        return np.sum(np.linalg.solve(matrix, p["table"][index]) ** 2)

    def snapshot():
        arrays = [params["table"], params["seen"].value, *optimiser.state_dict().values()]
        return [on_host(x).tolist() for x in arrays]

    optimiser, index, matrix = optim.AdamW(params, 0.1), put([1, 2]), put(np.eye(2))
    optimiser.step(loss, index, matrix)
    before = snapshot()
    faults = [(IndexError, put([1, 40]), matrix), (np.linalg.LinAlgError, index, put(np.ones((2, 2))))]
    for error, *batch in [*faults, *faults, (ValueError, index, put(np.eye(3)))]:
        with pytest.raises(error):
            optimiser.step(loss, *batch)
        assert snapshot() == before
    optimiser.step(loss, index, matrix)
    assert (optimiser.steps, snapshot()[1]) == (2, [2])


def test_new_rates_and_new_lambdas_are_not_traced_again(traces):
    w = np.zeros(2)
    optimiser = optim.SGD(w, 1)

    def train(x):
        optimiser.step(lambda w: w @ x)

    for rate in (1, 0.5, np.float32(0.25), lambda step: step):
        optimiser.lr = rate
        train(np.array([1.0, 2.0 * optimiser.steps]))
    assert (w.tolist(), len(traces)) == ([-4.75, -20.0], 1)


def test_a_helper_keeps_its_own_cell_when_the_lambda_moves_on():
    def make(x):
        return (lambda: x), (lambda w: np.sum(w * (x + helpers[0]())))

    helpers = []
    helper, first = make(np.ones(1))
    helpers.append(helper)
    namespace = type("Namespace", (), {"helper": staticmethod(helper)})
    call = jitgrad.jit(lambda f, w: f(w) + namespace.helper()[0])
    assert [call(f, np.ones(1)) for f in (first, make(np.full(1, 10.0))[1])] == [3, 12]


def test_state_restores_exactly(put):
    def resumed(state, params):
        optimiser = optim.Adam(params, SCHEDULE)
        optimiser.load_state_dict(state)
        return optimiser

    first = optim.Adam([put(x) for x in START], SCHEDULE)
    for x in BATCHES[:3]:
        first.step(model, put(x))
    state, file = first.state_dict(), io.BytesIO()
    np.savez(file, **state)
    file.seek(0)
    others = [pickle.loads(pickle.dumps(first)), resumed(np.load(file), copy.deepcopy(first.params))]
    for optimiser in (first, *others):
        for x in BATCHES[3:6]:
            optimiser.step(model, put(x))
        for found, expected in zip(optimiser.params, first.params, strict=True):
            np.testing.assert_array_equal(on_host(found), on_host(expected))
    assert (state["steps"], state["count.0"]) == (3, 3)
    with pytest.raises(ValueError, match=r"mean\.2 is float64 of shape \(3,\)"):
        first.load_state_dict(state | {"mean.2": np.zeros(3)})
    with pytest.raises(ValueError, match="another optimiser"):
        first.load_state_dict(optim.SGD(np.zeros(1)).state_dict())
    assert first.state_dict()["count.0"] == 6


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    b: Variable


def test_dtypes_layouts_and_replaced_values(device):
    flat = np.ones(8, np.float32)
    layer = Layer(np.ones((3, 2)).T, Variable(1.0))
    narrowest = np.float16 if device == "cpu" else np.float32
    params = (layer, flat[:3], flat[3::2], np.ones(2, ">f8"), np.ones(2, narrowest), np.ones(0))
    optimiser = optim.Adam(params, 0.25, clip_norm=1e30, device=device)

    def loss(p):
        return p[0].w.sum() + p[0].b + sum(np.sum(x) for x in p[1:])

    optimiser.step(loss)
    layer.b.value = np.array(5.0)
    optimiser.step(loss)
    assert_all_close([layer.w, *params[1:], layer.b.value], [0.5] * 6 + [4.75], rtol=1e-6)
    assert flat[4] == flat[6] == 1


def test_clipping_survives_a_float32_gradient_whose_square_overflows():
    w = np.zeros(2, np.float32)
    optim.SGD(w, 1.0, clip_norm=5.0).step(lambda w, x: w @ x, np.array([3e25, 4e25], np.float32))
    np.testing.assert_allclose(w, [-3, -4], rtol=1e-6)


def test_steps_inside_a_compiled_function(traces):
    inner, outer = (optim.Adam([x.copy() for x in START], SCHEDULE) for _ in range(2))

    @jitgrad.jit
    def epoch(batches):
        return [inner.step(model, x) for x in batches]

    for batches in BATCHES[:12].reshape(6, 2, 6, 5):
        assert_all_close(epoch(batches), [outer.step(model, x) for x in batches])
    assert_all_close(inner.params, outer.params)
    assert (inner.steps, len(traces)) == (12, 3)  # the count of steps is an input from its first change on


def frozen_array():
    array = np.ones(2)
    array.flags.writeable = False
    return array


SQUARE = np.ones((2, 2))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.SGD({"a": 1.0}), TypeError, r"Variable\(1.0\)"),
        (lambda: optim.SGD(x for x in START), TypeError, "generator"),
        (lambda: optim.SGD([np.arange(3)]), TypeError, "int64"),
        (lambda: optim.SGD([]), ValueError, "no parameters"),
        (lambda: optim.SGD([SQUARE, SQUARE.T]), ValueError, "overlap"),
        (lambda: optim.SGD(frozen_array()), ValueError, "writeable"),
        (lambda: optim.SGD(SQUARE, -1), ValueError, "learning rate"),
        (lambda: optim.SGD(SQUARE, lambda step: np.nan).step(np.sum), ValueError, "nan at step 0"),
        (lambda: optim.SGD(SQUARE, nesterov=True), ValueError, "momentum"),
        (lambda: optim.SGD(SQUARE, clip_norm=0), ValueError, "clip_norm"),
        (lambda: optim.Adam(SQUARE, betas=(0.9, 1)), ValueError, "betas"),
        (lambda: optim.SGD(SQUARE).step(lambda w: w * 2), TypeError, "real scalar"),
        (lambda: setattr(optim.SGD(SQUARE), "momentum", 0.5), AttributeError, "momentum"),
    ],
)
def test_bad_input_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
    assert (SQUARE == 1).all()


def test_a_parameter_may_not_change_its_shape():
    w = Variable(np.ones(2))
    optimiser = optim.Adam(w)
    optimiser.step(np.sum)
    w.value = np.ones(1)
    with pytest.raises(ValueError, match="changed its shape"):
        optimiser.step(np.sum)
