import dataclasses
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import jitgrad
from jitgrad import Variable, grad, hessian, hvp, jacobian, jit, jvp, stop_gradient, vjp, vmap
from jitgrad.autodiff import jacobians

RNG = np.random.default_rng(0)
X, V, A = RNG.uniform(0.5, 1.5, 4), RNG.standard_normal(4), RNG.standard_normal((6, 4))


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def by_differences(f, x):
    def column(step):
        return (8 * (f(x + step) - f(x - step)) - f(x + 2 * step) + f(x - 2 * step)) / 12e-4

    columns = [column(1e-4 * e.reshape(x.shape)) for e in np.eye(x.size)]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def filled(x):
    out = np.zeros(12)
    for t in range(1, 12):
        out[t] = np.sin(out[t - 1] * x[0] + x[t % 4])
    return out


def converged(x):
    y = np.ones(4)
    while np.max(np.abs(y * y - x)) > 1e-14:
        y = (y + x / y) / 2
    return y


def branching(x):
    return np.array([x[0] * x[1], max(x[2], x[3])]) if x[0] > x[1] else np.exp(x[:2] * x[3])


FUNCTIONS = {
    "tall": lambda x: np.tanh(A @ x),
    "wide": lambda x: np.cumprod(x)[2:],
    "scalars": lambda b: b[0] * np.exp(-b[1] * A[:, 0]) + b[2] / (1 + b[3] * A[:, 1] ** 2),
    "matrix": lambda x: np.outer(x, np.sort(x)[:2]),
    "solve": lambda x: np.linalg.solve(A @ A.T + np.diag(x[[0, 1, 2, 3, 0, 1]]), A @ x),
    "spectrum": lambda x: np.linalg.eigvalsh(A.T @ A + np.outer(x, x)),
    "fft": lambda x: np.abs(np.fft.rfft(x**2)),
    "masked": lambda x: np.where(x > 1, np.sqrt(x - 1), x**3),
    "filled": filled,
    "converged": converged,
    "branching": branching,
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_derivative_of_every_kind_of_code(interpreted, f):
    def total(x):
        return np.sum(np.sin(f(x)))

    wanted, weights = by_differences(f, X), np.cos(f(X))
    assert_allclose(jacobian(f)(X), wanted, atol=1e-7)
    assert_allclose(jvp(f, (X,), (V,))[1], wanted @ V, atol=1e-7)
    assert_allclose(vjp(f, X)[1](weights)[0], np.tensordot(weights, wanted, weights.ndim), atol=1e-7)
    curvature = by_differences(grad(total), X)
    assert_allclose(hessian(total)(X), curvature, atol=1e-6)
    assert_allclose(hvp(total)(X, V), curvature @ V, atol=1e-6)
    xs = np.stack([X, X[::-1], X * 1.1])
    assert_allclose(vmap(f)(xs), [f(x) for x in xs], atol=1e-12)
    assert_allclose(vmap(jacobian(f))(xs)[0], wanted, atol=1e-7)
    assert_allclose(jacobian(vmap(f))(xs)[0, ..., 0, :], wanted, atol=1e-7)


def test_compiled_on_each_device(device, put):
    @jit
    def everything(x, v):
        return hessian(rosenbrock)(x), hvp(rosenbrock)(x, v), jacobian(filled)(x), vmap(grad(np.sin))(x)

    wanted = optimize.rosen_hess(X), optimize.rosen_hess_prod(X, V), by_differences(filled, X), np.cos(X)
    for found, expected in zip(everything(put(X), put(V)), wanted, strict=True):
        assert_allclose(found.tolist(), expected, atol=1e-7)
    for x in (put(X), X):
        value, pullback = vjp(np.exp, x, device=device)
        (found,) = pullback(value)
        assert type(found) is type(x)
        assert_allclose(found.tolist(), np.exp(2 * X))


def test_they_compose_in_any_order(interpreted):
    h, eye = optimize.rosen_hess(X), np.eye(4)
    forms = [
        jacobian(grad(rosenbrock)),
        lambda x: vmap(hvp(rosenbrock), (None, 0))(x, eye),
        lambda x: vmap(lambda v: jvp(grad(rosenbrock), (x,), (v,))[1])(eye),
        jit(lambda x: vmap(vjp(grad(rosenbrock), x)[1])(eye)[0]),
        lambda x: vmap(vjp(grad(rosenbrock), x)[1])(eye)[0],
        lambda x: vmap(grad(lambda x, v: jvp(rosenbrock, (x,), (v,))[1]), (None, 0))(x, eye),
        jacobian(lambda x: vjp(rosenbrock, x)[1](1.0)[0]),
        lambda x: jacobian(lambda v: hvp(rosenbrock)(x, v))(V),
    ]
    for form in forms:
        assert_allclose(form(X), h, atol=1e-9)
    assert_allclose(jacobian(hessian(rosenbrock))(X), by_differences(optimize.rosen_hess, X), atol=1e-6)
    assert jvp(lambda x: x * jvp(lambda y: x + y, (1.0,), (1.0,))[1], (1.0,), (1.0,))[1] == 1


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    bias: float


def test_containers_argnums_and_aux(interpreted):
    def f(model, label, scale):
        return {"y": model.weights * scale + model.bias, "n": np.argmax(model.weights)}, label

    model = Model(X, 2.0)
    found, aux = jacobian(argnums=(0, 2), has_aux=True)(f)(model, "text", scale=3.0)
    assert aux == "text"
    assert_allclose(found["y"][0].weights, 3 * np.eye(4))
    assert_allclose([found["y"][0].bias, found["y"][1], found["n"][0].weights], [np.ones(4), X, np.zeros(4)])
    value, tangent, aux = jvp(lambda m: f(m, "a", 3.0), (model,), (Model(list(V), 1),), has_aux=True)
    assert_allclose([value["y"], tangent["y"]], [3 * X + 2, 3 * V + 1])
    value, pullback, aux = vjp(lambda m: f(m, "b", 3.0), model, has_aux=True)
    (back,) = pullback({"y": V, "n": None})
    assert_allclose([*back.weights, back.bias], [*3 * V, V.sum()])
    blocks, aux = hessian(lambda a, b: (a**2 * np.sum(b**3), a), (0, 1), has_aux=True)(2.0, X)
    assert_allclose([blocks[0][1], blocks[1][0], np.diag(blocks[1][1])], [12 * X**2, 12 * X**2, 24 * X])
    assert aux == 2
    assert_allclose(hvp(lambda a, b: a * np.sum(b**3), 1)(2.0, V, X), 12 * X * V)


def test_dtypes_and_odd_shapes(interpreted):
    single = X.astype(np.float32)
    assert {x.dtype for x in (hessian(rosenbrock)(single), *jvp(np.sin, (single,), (V,)))} == {single.dtype}
    assert jacobian(np.sin)(np.zeros((0, 2))).shape == (0, 2, 0, 2)
    assert jacobian(np.sin)(np.zeros((1, 1))).shape == (1, 1, 1, 1)
    assert type(hessian(np.sin)(1.0)) is np.float64
    assert_allclose(jacobian(lambda m: m.T @ m)(A), by_differences(lambda m: m.T @ m, A), atol=1e-8)
    assert_allclose(jacobian(lambda x: np.exp(1j * np.sum(x)))(X), np.full(4, 1j * np.exp(1j * X.sum())))
    assert_allclose(jacobian(lambda z: np.abs(z) ** 2)(X + 1j * V), np.diag(2 * (X - 1j * V)))


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_an_infinite_slope_stays_in_its_own_entry(interpreted, rows):
    x, wanted = np.array([0.0, 4.0, 0.0]), np.diag([np.inf, 0.25, np.inf])[:rows]
    assert_allclose(jacobian(lambda x: np.sqrt(x)[:rows])(x), wanted)
    assert_allclose(jacobian(lambda x: np.stack([np.sqrt(x[i]) for i in range(rows)]))(x), wanted)
    spoilt = np.where(A > 1, np.inf, A)[: 2 * rows]
    assert_allclose(jacobian(lambda x: spoilt @ x)(X), spoilt)


def test_second_order_at_an_edge_is_never_a_wrong_number(interpreted):
    h = hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(2))
    assert np.all(np.isnan(h) | (h == 2 * np.eye(2)))


def test_stopped_gradients_hold_in_every_mode(interpreted):
    def f(x):
        return x * stop_gradient(x)

    assert jvp(f, (3.0,), (1.0,)) == (9.0, 3.0)
    assert (jacobian(f)(3.0), hessian(f)(3.0), hvp(f)(3.0, 1.0), vjp(f, 3.0)[1](1.0)) == (3, 0, 0, (3,))
    assert jacobian(lambda a, b: a * b, (0, 1))(Variable(2.0, trainable=False), Variable(5.0)) == (0, 2)


@pytest.mark.parametrize("f", [lambda m: np.tanh(m @ A.T) @ A, lambda m: (np.tanh(m @ A.T) @ A)[:2]])
def test_directions_that_do_not_fit_go_in_chunks(monkeypatch, f):
    whole = jitgrad.explain(jacobian(f), A[:5])
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", 2000)
    assert "loop" in jitgrad.explain(jacobian(f), A[:5]).adjoint_ir
    assert "loop" not in whole.adjoint_ir
    assert_allclose(jacobian(f)(A[:5]), by_differences(f, A[:5]), atol=1e-7)


def test_a_large_banded_hessian():
    x = np.linspace(-1, 1, 203)
    assert_allclose(hessian(rosenbrock)(x), optimize.rosen_hess(x), atol=1e-10)


def test_a_large_hessian_keeps_within_its_memory():
    data = np.zeros((20_000, 30))
    curvature = hessian(lambda w: np.sum(np.tanh(data @ w) ** 2))
    assert jitgrad.explain(curvature, np.zeros((30, 20))).scratch_bytes < 1.1 * jacobians.CHUNK_BYTES


def test_a_pullback_uses_the_values_of_its_forward_pass(interpreted):
    x, scale, rng = X.copy(), np.ones(4), np.random.default_rng(1)

    def f(x):
        return x * x * scale * rng.random(4)

    first, early = vjp(f, x)
    x[:], scale[:], wanted = 10, 7, 2 * first / X
    second, late = vjp(f, x)
    first[:] = 0
    assert_allclose([early(np.ones(4))[0], late(np.ones(4))[0]], [wanted, second / 5])


def test_repeated_products_are_not_traced_again(interpreted, capsys):
    class Owner:
        def f(self, x):
            print("traced")
            return np.sin(x)

    owner = Owner()
    with warnings.catch_warnings(action="error"):
        for x in np.linspace(0, 1, 40):
            assert jvp(owner.f, (x,), (2.0,))[1] == pytest.approx(2 * np.cos(x))
            assert vjp(owner.f, x)[1](2.0)[0] == pytest.approx(2 * np.cos(x))
    assert capsys.readouterr().out.count("traced") == 2


def test_writes_to_arguments_do_not_reach_a_direction(interpreted):
    def doubled(x):
        x *= 2
        return x * x

    x = X.copy()
    assert_allclose(jvp(doubled, (x,), (x,))[1], 8 * X * X)
    assert_allclose(x, 2 * X)


def test_they_pickle(interpreted):
    calls = {
        jacobian: (X,),
        hessian: (X,),
        hvp: (X, V),
        jvp: ((X,), (V,)),
        vmap: (A,),
        jitgrad.debug_nans: (X,),
    }
    for transformation, args in calls.items():
        f = transformation(rosenbrock)
        assert f.__wrapped__ is rosenbrock
        assert_allclose(pickle.loads(pickle.dumps(f))(*args), f(*args))
    assert_allclose(pickle.loads(pickle.dumps(vjp(rosenbrock)))(X)[1](1.0)[0], optimize.rosen_der(X))


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def test_results_feed_scipy():
    t = np.linspace(0, 3, 30)
    y = decay(t, 2.0, 0.7)

    def residuals(b, t, y):
        return decay(t, *b) - y

    for method in ("trf", "lm", "dogbox"):
        fit = optimize.least_squares(residuals, [1, 1], jacobian(residuals), method=method, args=(t, y))
        assert_allclose(fit.x, [2, 0.7], rtol=1e-6)
    columns = jacobian(lambda t, b: decay(t, *b), argnums=1)
    for method in ("trf", "lm"):
        found, _ = optimize.curve_fit(decay, t, y, jac=lambda t, *b: columns(t, np.array(b)), method=method)
        assert_allclose(found, [2, 0.7], rtol=1e-6)
    for second in ({"hess": hessian(rosenbrock)}, {"hessp": hvp(rosenbrock)}):
        fit = optimize.minimize(rosenbrock, X, jac=grad(rosenbrock), method="trust-ncg", tol=1e-9, **second)
        assert_allclose(fit.x, 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(np.sin, X, V), "tuple of arguments"),
        (lambda: jvp(np.sin, (X,), (V[:2],)), r"float64\[2\] was given for float64\[4\]"),
        (lambda: jvp(np.sin, (X,), (V, V)), "container like"),
        (lambda: jvp(np.sin, (X,), (1j * V,)), "complex128"),
        (lambda: jvp(np.sin, (3,), (1.0,)), "needs floats"),
        (lambda: vjp(np.sin, X)[1](1.0), "cotangents must match"),
        (lambda: hvp(rosenbrock)(X), "a direction follows"),
        (lambda: jacobian(lambda x: (x, "text"))(X), r"test_transformations.py:\d+: .*has_aux"),
        (lambda: jacobian(np.exp)(X + 1j), "both are complex"),
    ],
)
def test_bad_input_gets_a_clear_error(interpreted, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("f", [lambda w: np.tanh(A @ w), lambda w: np.tanh(np.sum(A * w, axis=1))])
def test_no_product_with_the_identity_is_computed(f):
    explanation = jitgrad.explain(jacobian(f), X)
    assert "masked_matmul" not in explanation.adjoint_ir
    assert "[4, 6, 4]" not in explanation.adjoint_ir
    assert_allclose(jacobian(f)(X), A / np.cosh(A @ X)[:, None] ** 2)
