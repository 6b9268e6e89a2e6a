import ctypes
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import jitgrad
from jitgrad import custom_jvp, custom_vjp, grad, hessian, hvp, jacobian, jit, jvp, vjp, vmap
from jitgrad.autodiff.reverse import NoDerivative

X = np.array([0.3, 1.1, 2.0])


@custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))


# These two claim three times the true slope, so that a result shows whether the rule was used.
@custom_vjp
def sine_reverse(x):
    return np.sin(x)


sine_reverse.defvjp(lambda x: (sine_reverse(x), np.cos(x)), lambda c, g: (3 * c * g,))


@custom_jvp
def sine_forward(x):
    return np.sin(x)


@sine_forward.defjvp
def _(primals, tangents):
    return sine_forward(*primals), 3 * np.cos(*primals) * tangents[0]


@pytest.mark.parametrize("sine", [sine_reverse, sine_forward])
def test_a_rule_serves_every_transformation(interpreted, sine):
    slope = 3 * np.cos(X)

    def total(x):
        return np.sum(sine(x) ** 2)

    curvature = 2 * slope**2 - 6 * np.sin(X) ** 2
    assert_allclose([sine(X), jit(sine)(X)], [np.sin(X)] * 2)
    assert_allclose(grad(total)(X), 2 * np.sin(X) * slope)
    assert_allclose(jvp(sine, (X,), (X,)), (np.sin(X), slope * X))
    assert_allclose(vjp(sine, X)[1](X)[0], slope * X)
    assert_allclose(jacobian(sine)(X), np.diag(slope))
    assert_allclose(vmap(grad(sine))(X), slope)
    assert_allclose(grad(lambda x: np.sum(vmap(sine)(x)))(X), slope)
    assert_allclose(hessian(total)(X), np.diag(curvature))
    assert_allclose(hvp(total)(X, X), curvature * X)
    assert_allclose(grad(grad(grad(sine)))(0.3), -slope[0])


@pytest.mark.parametrize("sine", [sine_reverse, sine_forward])
def test_a_rule_holds_inside_a_loop(device, sine):
    def iterated(x):
        for _ in range(20):
            x = sine(x)
        return np.sum(x)

    x, slope = X, 1
    for _ in range(20):
        x, slope = np.sin(x), slope * 3 * np.cos(x)
    assert_allclose(grad(iterated, device=device)(X), slope)


def test_masks_pass_through_a_linear_rule(interpreted):
    root = custom_vjp(lambda x: np.sqrt(x))
    root.defvjp(lambda x: (np.sqrt(x), x), lambda x, g: (g / (2 * np.sqrt(x)),))
    x = np.array([-1.0, 0.0, 4.0])
    assert_allclose(grad(lambda x: np.sum(np.where(x > 0, root(x), 0)))(x), [0, 0, 0.25])
    assert_allclose(jacobian(root)(x[1:]), [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize(
    "change",
    [
        lambda g: np.clip(g, -1, 1),
        np.sign,
        lambda g: g + 1,
        lambda g: np.ones(3),
        lambda g: g * g,
        lambda g: g / np.linalg.norm(g) if np.linalg.norm(g) > 1 else g,
        lambda g: np.sort(g),
    ],
)
def test_a_backward_rule_need_not_be_linear(interpreted, change):
    same = custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, g: (change(g),))
    gradient = grad(lambda x, w: same(x) @ w)
    for w in (np.array([5.0, -0.5, 2.0]), np.array([0.1, -0.3, 0.2])):
        assert_allclose(gradient(X, w), change(w))
    with pytest.raises(NoDerivative, match="forward mode"):
        jvp(same, (X,), (X,))


def test_jacobians_fall_back_on_reverse_mode(interpreted):
    assert_allclose(jacobian(lambda x: 5 * clipped(x))(X), np.eye(3))
    assert_allclose(hvp(lambda x: np.sum(clipped(x) ** 2) / 10)(X, X), X / 5)


def test_containers_fixed_arguments_defaults_and_integers(interpreted):
    @functools.partial(custom_vjp, nondiff_argnums=(0,))
    def apply(f, model, count, scale=2.0):
        return {"y": f(model["w"]) * scale * count, "n": count, "unused": model["b"]}

    def backward(f, saved, g):
        return {"w": f(saved) * g["y"], "b": g["unused"] + 7}, None, None

    apply.defvjp(lambda f, m, count, scale: (apply(f, m, count, scale), m["w"] * scale), backward)
    found = grad(lambda m: np.sum(apply(np.exp, m, count=3)["y"]))({"w": X, "b": 1.0})
    assert_allclose([*found["w"], found["b"]], [*np.exp(2 * X), 7])


def test_one_rule_for_each_argument(interpreted):
    @custom_jvp
    def product(a, b, c):
        return a * b * c

    product.defjvps(lambda t, y, a, b, c: 2 * t * b, None, lambda t, y, a, b, c: t * y)
    assert grad(product, (0, 1, 2))(2.0, 3.0, 5.0) == (6, 0, 30)


def test_data_that_a_rule_reads_and_a_new_rule_are_never_stale(interpreted):
    weights = np.ones(3)
    same = custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, g: (g * weights,))
    gradient = grad(lambda x: np.sum(same(x)))
    assert_allclose(gradient(X), 1)
    weights[:] = 4
    assert_allclose(gradient(X), 4)
    same.defvjp(lambda x: (x, None), lambda _, g: (-g,))
    assert_allclose(gradient(X), -1)


@pytest.mark.parametrize("backward", [lambda g: g, np.tanh])
@pytest.mark.parametrize("derivative", [grad, jacobian])
def test_a_gradient_through_a_closure_is_refused(interpreted, backward, derivative):
    def loss(w, x):
        scaled = custom_vjp(lambda x: w * x)
        scaled.defvjp(lambda x: (w * x, None), lambda _, g: (backward(g) * w,))
        return scaled(x)

    assert_allclose(derivative(loss, 1)(2.0, 3.0), 2 * backward(1.0))
    with pytest.raises(NoDerivative, match="not one of its differentiable arguments"):
        derivative(loss, (0, 1))(2.0, 3.0)


def test_an_implicit_rule_with_a_loop_and_a_solve(device):
    @custom_jvp
    def root(a):
        x = np.eye(len(a))
        while np.max(np.abs(x @ x - a)) > 1e-13:
            x = (x + np.linalg.solve(x, a)) / 2
        return x

    @root.defjvp
    def _(primals, tangents):
        x, eye = root(*primals), np.eye(3)
        return x, np.linalg.solve(np.kron(x, eye) + np.kron(eye, x.T), tangents[0].ravel()).reshape(3, 3)

    assert_allclose(grad(lambda a: np.trace(root(a)), device=device)(np.diag(X)), np.diag(0.5 / np.sqrt(X)))


def through_pointers(x):
    out = np.empty_like(x)
    ctypes.memmove(out.ctypes.data, np.ascontiguousarray(np.exp(x)).ctypes.data, x.nbytes)
    return out


@custom_vjp
def foreign_reverse(x):
    return through_pointers(x)


foreign_reverse.defvjp(lambda x: (foreign_reverse(x), x), lambda x, g: (through_pointers(x + np.log(g)),))


@custom_jvp
def foreign_forward(x):
    return through_pointers(x)


foreign_forward.defjvps(lambda t, y, x: t * foreign_forward(x))


@pytest.mark.parametrize("foreign", [foreign_reverse, foreign_forward])
def test_foreign_code_is_called_from_the_program(device, put, foreign):
    gradient = jitgrad.value_and_grad(lambda x: np.sum(foreign(2 * x) ** 2))
    for x in (X, X / 2, -X):
        value, slope = gradient(put(x))
        assert_allclose([float(value), *slope.tolist()], [np.sum(np.exp(4 * x)), *4 * np.exp(4 * x)])
    assert len(gradient.dispatcher.variants) == 1


@pytest.mark.parametrize("foreign", [foreign_reverse, foreign_forward])
def test_foreign_code_in_loops_and_batches(device, foreign):
    def iterated(x):
        for _ in range(20):
            x = foreign(x) / 9
        return np.sum(x)

    xs = np.outer(np.arange(12) / 12, X)
    x, slope = xs, 1
    for _ in range(20):
        x, slope = np.exp(x) / 9, slope * np.exp(x) / 9
    assert_allclose(vmap(grad(iterated), device=device)(xs), slope)
    assert_allclose(jit(foreign)(X), np.exp(X))


def test_foreign_code_has_the_higher_derivatives_that_its_rule_gives():
    assert_allclose(hessian(lambda x: np.sum(foreign_forward(x)))(X), np.diag(np.exp(X)))
    with pytest.raises(NoDerivative, match="through_pointers, which cannot be traced"):
        hessian(lambda x: np.sum(foreign_reverse(x)))(X)


def test_a_foreign_rule_for_forward_mode_alone():
    linear = custom_jvp(lambda x: 2 * x)
    linear.defjvp(lambda p, t: (2 * p[0], np.log(through_pointers(2 * t[0]))))
    assert_allclose(jacobian(lambda x: linear(x)[:2])(X), 2 * np.eye(2, 3), atol=1e-15)
    with pytest.raises(NoDerivative, match="reverse mode"):
        grad(lambda x: np.sum(linear(x)))(X)


def test_library_functions_and_callbacks_are_hosted_and_their_errors_come_through():
    @custom_vjp
    def area(b):
        if special.struve(0, b) < 0:
            raise ArithmeticError("negative")
        return integrate.fixed_quad(lambda t: special.struve(0, t), 0, b, n=20)[0]

    area.defvjp(lambda b: (area(b), b), lambda b, g: (g * special.struve(0, b),))
    both = jitgrad.value_and_grad(area)
    for b in (1.0, 2.0):
        assert_allclose(both(b), (area(b), special.struve(0, b)))
    with pytest.raises(ArithmeticError, match="negative"):
        both(5.0)
    assert_allclose(both(1.0)[1], special.struve(0, 1.0))


def test_a_hosted_result_must_keep_its_shape():
    small = custom_vjp(lambda x: np.frombuffer(x[x < 1].tobytes()))
    compiled = jit(small)
    assert_allclose(compiled(X), X[:1])
    with pytest.raises(jitgrad.TraceError, match="must not depend on the values"):
        compiled(X / 2)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ((), "no rule yet"),
        ((lambda x: x, None), "must return a pair"),
        ((lambda x: (x, None), lambda _, g: g), "a tuple of 1"),
        ((lambda x: (x, None), lambda _, g: (g[:2],)), r"float64\[2\] was given for float64\[3\]"),
    ],
)
def test_a_faulty_rule_gets_a_clear_error(rules, message):
    same = custom_vjp(lambda x: x)
    if rules:
        same.defvjp(*rules)
    with pytest.raises((TypeError, ValueError), match=rf"test_custom_rules.py:\d+: .*{message}"):
        grad(lambda x: np.sum(same(x)))(X)


def test_it_pickles(interpreted):
    assert pickle.loads(pickle.dumps(grad(sine_reverse)))(0.0) == 3


def test_foreign_code_that_would_miss_a_write_is_refused():
    shift = np.zeros(3)
    shifted = custom_vjp(lambda x: through_pointers(x) + shift[0] * len(shift.tobytes()))

    def f(x):
        shift[0] = x[0]
        return shifted(x)

    with pytest.raises(jitgrad.TraceError, match="would not see what this call has written"):
        jit(f)(X)


@custom_vjp
def scaled_root(x, scale):
    return scale * np.sqrt(x)


def clipped_slopes(saved, g):
    (x, scale), g = saved, np.clip(g, -5, 5)
    return scale * g / (2 * np.sqrt(x)), np.sum(g * np.sqrt(x))


scaled_root.defvjp(lambda x, scale: (scale * np.sqrt(x), (x, scale)), clipped_slopes)


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, s: np.where(x > 0, scaled_root(x, s), 0),
        lambda x, s: np.where(x > 0, vmap(scaled_root, (0, None))(x, s), 0),
        vmap(lambda x, s: np.where(x > 0, scaled_root(x, s), 0), (0, None)),
        lambda x, s: scaled_root(np.sqrt(x) ** 2, s)[2],
    ],
)
def test_masks_pass_through_a_rule_that_is_not_linear(interpreted, masked):
    found = grad(lambda x, s: 10 * np.sum(masked(x, s)), (0, 1))(np.array([-1.0, 0, 4]), 2.0)
    assert (found[0].tolist(), found[1]) == ([0, 0, 2.5], 10)


def test_a_masked_direction_keeps_what_a_rule_adds_to_it(interpreted):
    centred = custom_vjp(lambda x: x)
    centred.defvjp(lambda x: (x, None), lambda _, g: (np.tanh(g - g.mean()),))
    found = grad(lambda x: centred(x)[0])(np.ones(2))
    assert_allclose(found, np.tanh([0.5, -0.5]))


def test_masks_pass_forward_through_a_rule_that_is_not_linear(interpreted):
    root = custom_jvp(lambda x: np.sqrt(x))
    root.defjvps(lambda t, y, x: np.clip(t, -5, 5) / (2 * y))
    assert jacobian(root)(np.array([0.0, 4.0])).tolist() == [[np.inf, 0], [0, 0.25]]


@pytest.mark.parametrize("has_fixed_length", [True, False])
def test_a_backward_rule_may_iterate_on_its_cotangent(has_fixed_length):
    @custom_vjp
    def fixed_point(a):
        x = np.zeros(3)
        for _ in range(60):
            x = a + np.sin(x) / 2
        return x

    def backward(x, g):
        u = g
        if has_fixed_length:
            for _ in range(60):
                u = g + u * np.cos(x) / 2
        else:
            while np.max(np.abs(g + u * np.cos(x) / 2 - u)) > 1e-14:
                u = g + u * np.cos(x) / 2
        return (u,)

    fixed_point.defvjp(lambda a: (fixed_point(a),) * 2, backward)
    slope = 1 / (1 - np.cos(fixed_point(X)) / 2)
    assert_allclose(jacobian(fixed_point)(X), np.diag(slope))
    assert_allclose(vmap(grad(lambda a: np.sum(fixed_point(a))))(np.stack([X, X])), [slope] * 2)
    if has_fixed_length:
        assert_allclose(jvp(fixed_point, (X,), (X,))[1], slope * X)
