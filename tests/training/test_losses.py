import numpy as np
import pytest
from scipy import special

import jitgrad
from jitgrad import Variable, grad, losses
from jitgrad.ir.routines.host import on_host

RNG = np.random.default_rng(0)
SCORES, OTHERS = RNG.normal(0, 2, (2, 6, 5))
SHARES = special.softmax(OTHERS, axis=-1)
CLASSES = RNG.integers(5, size=6)

CASES = {
    "mean_squared_error": (OTHERS, lambda p, t: (p - t) ** 2),
    "mean_absolute_error": (OTHERS, lambda p, t: abs(p - t)),
    "huber": (OTHERS, lambda p, t: special.huber(1.0, p - t)),
    "binary_cross_entropy": (
        SHARES,
        lambda p, t: -t * special.log_expit(p) - (1 - t) * special.log_expit(-p),
    ),
    "softmax_cross_entropy": (SHARES, lambda p, t: -np.sum(t * special.log_softmax(p, -1), -1)),
    "kl_divergence": (SHARES, lambda p, t: special.rel_entr(t, special.softmax(p, -1)).sum(-1)),
    "hinge": (np.sign(OTHERS), lambda p, t: np.maximum(0, 1 - p * t)),
    "bayesian_personalised_ranking": (OTHERS, lambda p, t: -special.log_expit(p - t)),
}


def differences(function, x):
    steps = 1e-7 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / 2e-7 for h in steps], x.shape)


@pytest.mark.parametrize("name", losses.__all__)
def test_values_and_both_gradients(put, name):
    loss, (target, plain) = getattr(losses, name), CASES[name]

    @jitgrad.jit
    def everything(p, t):
        return (
            loss(p, t, reduction="none"),
            loss(p, t, reduction="sum"),
            loss(p, t),
            *grad(loss, (0, 1))(p, t),
        )

    terms = plain(SCORES, target)
    expected = [
        *(terms, terms.sum(), terms.mean()),
        differences(lambda p: plain(p, target).mean(), SCORES),
        differences(lambda t: plain(SCORES, t).mean(), target),
    ]
    for found, wanted, atol in zip(
        everything(put(SCORES), put(target)), expected, [1e-13] * 3 + [1e-7] * 2, strict=True
    ):
        np.testing.assert_allclose(on_host(found), wanted, atol=atol, rtol=1e-12)


def test_integer_labels_are_one_hot_rows_and_keep_float32(put):
    scores = SCORES.astype(np.float32)
    value, gradient = jitgrad.value_and_grad(losses.softmax_cross_entropy)(put(scores), put(CLASSES))
    assert value.dtype == gradient.dtype == np.float32
    one_hot = np.eye(5, dtype=int)[CLASSES]
    np.testing.assert_allclose(
        on_host(value), CASES["softmax_cross_entropy"][1](SCORES, one_hot).mean(), 1e-6
    )
    np.testing.assert_allclose(on_host(gradient), (special.softmax(SCORES, -1) - one_hot) / 6, atol=1e-7)
    np.testing.assert_allclose(losses.softmax_cross_entropy(scores, one_hot), on_host(value), 1e-6)


def test_each_row_picks_its_own_label_at_every_width(put):
    @jitgrad.jit
    def picked(pairs):
        shares = [(np.exp(z), y) for z, y in pairs]
        plain = [e[np.arange(len(y)), y] / e.sum(axis=1) for e, y in shares]
        return plain, [losses.softmax_cross_entropy(z, y, reduction="none") for z, y in pairs]

    shapes = [(37, 3), (450, 10), (70, 16), (33, 17), (9, 300)]
    pairs = [(RNG.normal(size=shape), RNG.integers(shape[1], size=shape[0])) for shape in shapes]
    for (z, y), share, loss in zip(pairs, *picked([(put(z), put(y)) for z, y in pairs]), strict=True):
        expected = special.log_softmax(z, -1)[np.arange(len(y)), y]
        np.testing.assert_allclose([np.log(on_host(share)), -on_host(loss)], [expected] * 2, rtol=1e-12)


INF = np.inf
EXTREMES = [
    ("binary_cross_entropy", [1e4, -1e4, INF, -INF, 50], [0, 1, 1, 0, 1], 2e4, [1, -1, 0, 0, -np.exp(-50)]),
    ("binary_cross_entropy", [50.0], [1.0], np.exp(-50), [-np.exp(-50)]),
    ("softmax_cross_entropy", [1e300, -1e300, -INF], 1, 2e300, [1, -1, 0]),
    ("softmax_cross_entropy", [INF, 0], 0, 0, [0, 0]),
    ("softmax_cross_entropy", [1e9, 1e9, -INF], [1.0, 0, 0], np.log(2), [-0.5, 0.5, 0]),
    ("kl_divergence", [800, -800, -INF], [0.5, 0.5, 0], 800 - np.log(2), [0.5, -0.5, 0]),
    ("huber", [1e200, -0.5, -1], [0, 0, 0], 1e200, [1, -0.5, -1]),
    ("bayesian_personalised_ranking", [-1e4, 1e4, INF], [0, 0, 0], 1e4, [-1, 0, 0]),
    ("hinge", [INF, -3], [1, 1], 4, [0, -1]),
]


def test_extreme_inputs(put):
    @jitgrad.jit
    def everything(names, arrays):
        functions = [jitgrad.value_and_grad(getattr(losses, name)) for name in names]
        return [f(*pair, reduction="sum") for f, pair in zip(functions, arrays, strict=True)]

    found = everything([case[0] for case in EXTREMES], [(put(case[1]), put(case[2])) for case in EXTREMES])
    for (value, gradient), (name, _, _, *expected) in zip(found, EXTREMES, strict=True):
        np.testing.assert_allclose(on_host(value), expected[0], rtol=1e-14, err_msg=name)
        np.testing.assert_allclose(on_host(gradient), expected[1], rtol=1e-14, err_msg=name)


@pytest.mark.parametrize("name", losses.__all__)
def test_a_loss_and_its_gradient_are_one_pass(name):
    scores = np.zeros((4000, 32))
    target = np.zeros(4000, int) if name == "softmax_cross_entropy" else np.ones_like(scores)
    assert jitgrad.explain(jitgrad.value_and_grad(getattr(losses, name)), scores, target).scratch_bytes < 8000


def test_labels_are_stopped_only_by_their_owner(interpreted):
    labels = Variable([1.0, 0.0])
    slope = grad(lambda t: losses.mean_squared_error([2.0, 2.0], t) + 3 * t[0])
    assert slope(labels).tolist() == [2, -2]
    assert labels.trainable
    assert slope(Variable([1.0, 0.0], trainable=False)).tolist() == [0, 0]


def test_any_usual_form_of_input(interpreted):
    assert losses.mean_absolute_error(np.array([1, 5], np.uint8), np.array([3, 1], np.uint8)) == 3
    assert losses.mean_squared_error([1, 3], 2) == losses.mean_squared_error(2.0, (1, 3)) == 1
    assert losses.huber(5.0, 1.0, delta=2) == 6
    assert losses.binary_cross_entropy(np.zeros(2, np.float32), [True, False]) == np.log(np.float32(2))
    assert np.isnan(losses.softmax_cross_entropy([-INF, -INF], 0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: losses.mean_squared_error(np.ones((3, 1)), np.ones(3)), ValueError, "several targets"),
        (lambda: losses.mean_squared_error([1j], [1]), TypeError, "real"),
        (lambda: losses.hinge([1.0], [1], reduction="max"), ValueError, "reduction"),
        (lambda: losses.hinge([1.0, 2.0], [0, 1]), ValueError, "-1 and 1"),
        (lambda: losses.huber(1.0, 2.0, 0.0), ValueError, "delta"),
        (lambda: losses.binary_cross_entropy([1.0], [-1]), ValueError, "0 or 1"),
        (lambda: losses.softmax_cross_entropy(SCORES, np.full(6, -1)), IndexError, "from 0 to 4"),
        (lambda: losses.softmax_cross_entropy(SCORES, np.full(6, 5)), IndexError, "from 0 to 4"),
        (lambda: losses.softmax_cross_entropy(SCORES, CLASSES[:, None]), ValueError, r"shape \(6,\)"),
        (lambda: losses.softmax_cross_entropy(SCORES, CLASSES * 1.0), ValueError, "convert them to integers"),
        (lambda: losses.kl_divergence(1.0, 1.0), ValueError, "last axis"),
    ],
)
def test_bad_input_is_refused(interpreted, call, error, message):
    with pytest.raises(error, match=message):
        call()
