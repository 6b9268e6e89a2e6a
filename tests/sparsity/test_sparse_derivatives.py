"""A sparse derivative is the dense one, on the smallest pattern that holds at every point."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, ndimage, sparse, special
from scipy.sparse.linalg import spsolve

import jitgrad
from jitgrad import grad, hessian, jacobian, jit
from jitgrad.sparsity import forward, jacobians

pytestmark = pytest.mark.usefixtures("interpreted")

rng = np.random.default_rng(0)
N = 72
X = rng.normal(size=N)
PAIRS, GROUPS, TIMES = rng.integers(N, size=(2, 90)), rng.integers(9, size=N), rng.random(50)
STARTS, COUNTS = np.arange(0, N, 3), rng.integers(1, 4, N // 3)
GRAPH = sparse.random_array((N, N), density=0.03, rng=rng, format="csr")


@pytest.fixture(params=["direct", "coloured"])
def method(request, monkeypatch):
    if request.param == "coloured":
        monkeypatch.setattr(forward, "_RULES", {})


def chain(x):
    return np.sin(x[1:]) * x[:-1]


def periodic_steps(x):
    def rate(u):
        return np.roll(u, 1) * np.roll(u, -1) - u**2

    return x + 0.1 * rate(x + 0.05 * rate(x))


def padded_grid(x):
    u = np.pad(x.reshape(8, 9), 1, mode="edge")
    return np.tanh(u[2:, 1:-1] - 2 * u[1:-1, :-2]) * u[1:-1, 1:-1]


def assembly(x):
    total = np.zeros(N)
    np.add.at(total, PAIRS[0], np.exp(x[PAIRS[0]] - x[PAIRS[1]]))
    return total[PAIRS[1]] ** 2


def overwritten(x):
    y = x**3
    y[::3], y[[1, 4]] = x[1::3] * x[2::3], 2.0
    return y


def appended(x):
    rows = []
    for k in range(N // 2 - 1):
        a, b, c, d = x[2 * k : 2 * k + 4]
        rows.append([c - a * b, d + np.sin(a)])
    return np.array(rows)


def filled(x):
    out = np.zeros(N)
    out[0] = x[0] ** 2
    for k in range(N // 2 - 1):
        out[2 * k + 1 : 2 * k + 3] = x[2 * k : 2 * k + 2] * x[2 * k + 2]
    return out


def filled_in_nested_loops(x):
    u, out, k = x.reshape(4, 18), np.zeros(3 * 17), 0
    for i in range(3):
        for j in range(17):
            out[k] = u[i, j] * u[i + 1, j + 1]
            k += 1
    return out


def filled_backward_twice(x):
    out = np.ones(N)
    for k in reversed(range(N - 2)):
        out[k] = x[k] * x[k + 1]
        out[k + 2] = x[k] ** 3
    return out


def accumulated(x):
    out = np.zeros(N)
    for i, j in zip(PAIRS[0], PAIRS[1], strict=True):
        out[i] += x[i] * x[j]
    return out


def by_elements(x):
    out = np.zeros(3 * N)
    for pair in PAIRS.T:
        out[pair] += x[pair] * np.sum(x[pair] ** 2)
        np.add.at(out, pair[::-1], np.sin(x[pair]))
    return out


def set_and_subtracted(x):
    out, points = np.ones((N // 2, 2)), x.reshape(-1, 2)
    for k in range(N // 2 - 1):
        out[k + 1] = points[k] ** 2
        out[k : k + 2] -= np.sin(points[k : k + 2]) * points[k, 0]
    return out


def shifted_along(x):
    out = np.zeros(N)
    for k in range(N - 24):
        out[k + 24] = out[k] + x[k] ** 2
    return out


def branching(x):
    out = np.zeros(N - 2)
    for k in range(N - 2):
        if x[k] > 0:
            out[k] = x[k] * x[k + 1]
        else:
            out[k] = x[k + 2] ** 2
    return out


def branching_once(x):
    if x[0] > 0:
        return chain(x) * max(x[2], -x[3])
    return x[:0:-1] ** 2 if x[1] < 5 else x[:0:-1]


def ragged(x):
    out = np.zeros(len(STARTS))
    for row in range(len(STARTS)):
        product = 1.0
        for k in range(COUNTS[row]):
            product = np.sin(product) * x[STARTS[row] + k]
        out[row] = product
    return out


def shooting(x):
    state = x.reshape(-1, 3)[:-1]
    for _ in range(30):
        state = state + 0.01 * np.sin(state[:, [1, 0, 2]])
    return state - x.reshape(-1, 3)[1:]


def recurrence(x):
    state, out = x[0], []
    for k in range(1, N):
        state = np.sin(state) + x[k]
        out.append(state)
    return np.array(out)


def until_settled(x):
    y = x
    while np.max(np.abs(y + 0.1 * y**3 - x)) > 1e-13:
        y = y - (y + 0.1 * y**3 - x) / (1 + 0.3 * y**2)
    return y


def blocks(x):
    parts = x.reshape(2, 6, 6)
    return np.linalg.solve(parts + 9 * np.eye(6), parts[:, :, :1] ** 2)


# For these, the entries that are other than zero at some point are the whole pattern.
EXACT = {
    "chain": chain,
    "periodic": periodic_steps,
    "padded": padded_grid,
    "pairs": lambda x: np.exp(x[PAIRS[0]] - 2 * x[PAIRS[1]]),
    "assembly": lambda x: np.bincount(GROUPS, x**3) ** 2,
    "arms": lambda x: np.where(x[1:] > 0, x[1:] * x[:-1], np.maximum(x[:-1], 0) ** 2),
    "fixed arms": lambda x: np.where(np.arange(N) % 3 == 0, x**2, x[::-1] ** 3),
    "triangle": lambda x: np.triu(x[:64].reshape(8, 8) ** 2).sum(0),
    "arrow": lambda x: np.append(x[0] * x[1:] ** 2, x @ x),
    "shared sum": lambda x: np.append(chain(x), np.sum(np.sin(x * np.mean(x)))),
    "small matrices": lambda x: x.reshape(8, 3, 3) @ x.reshape(8, 3, 3),
    "row maxima": lambda x: x.reshape(-1, 2).max(1) ** 2,
    "softmax": lambda x: special.softmax(x.reshape(3, 24), 1),
    "constant matrix": lambda x: (np.eye(N, k=1) - np.eye(N)) @ x**2,
    "sparse matrix": lambda x: GRAPH @ np.sin(GRAPH @ x),
    "convolution": lambda x: np.convolve(x**2, x[:3], "valid"),
    "filter": lambda x: ndimage.uniform_filter(x.reshape(8, 9) ** 2, 3),
    "looked up": lambda x: x[np.searchsorted(np.linspace(0, 1, N), TIMES)] ** 2,
    "running sum": lambda x: np.cumsum(x.reshape(3, 24) ** 2, 1),
    "library function": lambda x: special.iv(1.5, x[1:] ** 2 + 1) * x[:-1],
    "complex result": lambda x: np.exp(1j * x[1:]) * x[:-1],
    "complex inside": lambda x: np.abs(x[1:] + 1j * x[:-1]) ** 3,
    "stopped": lambda x: x[1:] ** 2 * jitgrad.stop_gradient(x[:-1]),
    "constant": lambda x: np.ones(3),
    "empty": lambda x: x[:0],
    **{
        f.__name__.replace("_", " "): f
        for f in (
            *(overwritten, appended, filled, filled_in_nested_loops, filled_backward_twice, accumulated),
            *(
                by_elements,
                set_and_subtracted,
                shifted_along,
                branching,
                ragged,
                shooting,
                recurrence,
                until_settled,
            ),
        )
    },
}
# And these have the number of entries that is given.
COVERED = {
    "sorted rows": (lambda x: np.sort(x.reshape(4, 18), 1) ** 2, 4 * 18 * 18),
    "moving index": (lambda x: x.reshape(4, 18)[np.arange(4), np.argmax(x.reshape(4, 18), 1)] ** 2, N),
    "transforms": (lambda x: np.fft.rfft(x.reshape(4, 18) ** 2), 4 * 10 * 18),
    "stacked solves": (blocks, 2 * 6 * 36),
    "equations": (lambda x: integrate.odeint(lambda y, t: -(y**3), x[:4], [0, 1])[1], 4),
}


def dense(transform, f, x):
    return transform(f)(x).reshape(-1, x.size)


def check(found, expected):
    assert type(found) is sparse.csr_array and found.has_canonical_format
    assert found.dtype == expected.dtype
    assert_allclose(found.toarray(), expected, rtol=1e-9, atol=1e-11)


def pattern(matrix):
    return sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    ).toarray()


@pytest.mark.parametrize("name", EXACT)
def test_a_jacobian_and_its_pattern(name, method):
    ours, theirs = jacobian(EXACT[name], sparse=True), jacobian(EXACT[name])
    ramp = np.linspace(0.5, 1, N)
    expected = [theirs(x).reshape(-1, N) for x in (X, -X, ramp, -ramp)]
    check(ours(X), expected[0])
    assert np.array_equal(pattern(ours(np.zeros(N))), np.any(expected, 0))


@pytest.mark.parametrize("name", COVERED)
def test_a_pattern_that_covers_a_library_call_or_a_moving_index(name):
    f, count = COVERED[name]
    check(found := jacobian(f, sparse=True)(X), dense(jacobian, f, X))
    assert found.nnz == count


@pytest.mark.parametrize("name", [x for x in EXACT if x not in ("complex result", "ragged", "until settled")])
def test_a_hessian(name, method):
    def total(x):
        return np.sum(np.sin(EXACT[name](x)))

    check(found := hessian(total, sparse=True)(X), expected := dense(hessian, total, X))
    assert found.nnz <= np.count_nonzero(expected) or name in ("arms", "row maxima", "branching")


@pytest.mark.parametrize("f", [appended, filled, filled_in_nested_loops, accumulated, by_elements, branching])
def test_a_loop_without_a_recurrence_needs_no_colours(f, monkeypatch):
    monkeypatch.delattr(jacobians, "coloured")
    check(jacobian(f, sparse=True)(X), dense(jacobian, f, X))


def test_the_hessian_of_a_vector_has_a_row_for_each_pair(method):
    check(hessian(chain, sparse=True)(X[:9]), dense(hessian, chain, X[:9]))


def test_edited_indices_are_followed(method):
    pairs = PAIRS.copy()
    found = jacobian(lambda x, scale: scale * x[pairs[0]] * x[pairs[1]], sparse=True)
    for _ in range(3):
        pairs[:] = rng.integers(-N, N, size=pairs.shape)
        check(found(X, 2.0), dense(jacobian, lambda x: 2 * x[pairs[0]] * x[pairs[1]], X))
    pairs[0, 3] = N
    with pytest.raises(IndexError):
        found(X, 2.0)


def test_data_and_masks_leave_the_pattern_alone(method):
    def lagrangian(x, multipliers, mask, counts):
        return multipliers @ chain(x) + np.sum(np.where(mask & (counts > 0), x * x[::-1], 0))

    found = hessian(lagrangian, sparse=True)
    blank = found(X, np.zeros(N - 1), np.zeros(N, bool), np.zeros(N, int))
    check(full := found(X, X[1:], X > 0, GROUPS), hessian(lagrangian)(X, X[1:], X > 0, GROUPS))
    assert np.array_equal(pattern(blank), pattern(full)) and not blank.data.any()


def test_a_branch_outside_a_loop_keeps_both_arms(method):
    found, patterns = jacobian(branching_once, sparse=True), []
    for x in (np.ones(N), -np.ones(N), np.append([1, 1, -3, 2], X[4:])):
        check(found(x), dense(jacobian, branching_once, x))
        patterns.append(pattern(found(x)))
    assert np.all(patterns[0] == patterns) and patterns[0][:, 2:4].all() and patterns[0][0, -1]


def test_what_is_masked_cannot_poison_an_entry(method):
    def f(x):
        return np.sqrt(np.where(x[1:] > 1, x[1:], x[:-1]))

    found = jacobian(f, sparse=True)(np.array([0.0, 1.0, 4.0]))
    assert found.toarray().tolist() == [[np.inf, 0, 0], [0, 0, 0.25]]


def test_a_point_does_not_act_on_itself():
    def energy(x):
        points = x.reshape(-1, 3)
        return np.sum((np.sum((points[:, None] - points) ** 2, -1) + 1e-14) ** -0.5)

    check(hessian(energy, sparse=True)(X), dense(hessian, energy, X))


def test_containers_and_auxiliary_results():
    def f(p, scale):
        return {"rows": chain(p["x"]) * p["gain"], "count": np.arange(3), "sum": scale * p["x"].sum()}, "note"

    point = {"x": X, "gain": 2.0}
    (found, note), (expected, _) = (jacobian(f, (0, 1), True, sparse=x)(point, 3.0) for x in (True, False))
    assert note == "note"
    for name, (by_point, by_scale) in found.items():
        check(by_scale, np.reshape(expected[name][1], (-1, 1)))
        for key, block in by_point.items():
            check(block, np.reshape(expected[name][0][key], (-1, np.size(point[key]))))
    second = hessian(lambda p: np.sum(f(p, 1.0)[0]["rows"]), sparse=True)(point)
    check(second["gain"]["x"], grad(lambda x: chain(x).sum())(X)[None])
    assert second["gain"]["gain"].nnz == 0 and second["x"]["gain"].shape == (N, 1)


@pytest.mark.parametrize(("given", "made"), [("f2", "f4"), ("f4", "f4")])
def test_scipy_has_no_half_precision(given, made, method):
    found = jacobian(chain, sparse=True)(X.astype(given))
    assert found.dtype == made
    assert_allclose(found.toarray(), jacobian(chain)(X), atol=20 * np.finfo(given).eps)


def test_complex_arguments_need_real_results(method):
    z = X[:9] + 1j * X[9:18]
    check(
        jacobian(lambda z: np.abs(chain(z)), sparse=True)(z), dense(jacobian, lambda z: np.abs(chain(z)), z)
    )
    with pytest.raises(TypeError, match="both are complex"):
        jacobian(chain, sparse=True)(z)


@jitgrad.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -0.5, 0.5),))


@jitgrad.custom_jvp
def leaning(x):
    return x


leaning.defjvps(lambda t, y, x: t * y + np.roll(t, 2))


@pytest.mark.parametrize(("rule", "count"), [(clipped, 2 * (N - 1)), (leaning, 4 * (N - 1))])
def test_the_pattern_is_that_of_a_custom_rule(rule, count):
    check(
        found := jacobian(lambda x: chain(rule(x)), sparse=True)(X),
        dense(jacobian, lambda x: chain(rule(x)), X),
    )
    assert found.nnz == count


def residuals(u, load):
    padded = np.pad(u, 1)
    return padded[2:] - 3 * u + padded[:-2] + load * np.exp(-u)


def test_newton_steps_inside_a_trace_are_differentiated(method):
    def solved(load, is_sparse):
        u = np.zeros(20)
        for _ in range(20):
            matrix = jacobian(residuals, sparse=is_sparse)(u, load)
            u = u - (spsolve if is_sparse else np.linalg.solve)(matrix, residuals(u, load))
        return np.sum(u**2)

    assert_allclose(jit(solved)(0.3, True), solved(0.3, False))
    assert_allclose(grad(solved)(0.3, True), grad(solved)(0.3, False))


def test_the_entries_have_derivatives_in_both_modes(method):
    def size(x, is_sparse):
        matrix = hessian(lambda x: np.sum(chain(x) ** 2), sparse=is_sparse)(x)
        return np.sum((matrix @ x) ** 2)

    assert_allclose(grad(size)(X, True), grad(size)(X, False))
    pair = [jitgrad.jvp(lambda x, s=s: size(x, s), (X,), (X[::-1],))[1] for s in (True, False)]
    assert_allclose(*pair)


def test_it_pickles():
    check(pickle.loads(pickle.dumps(jacobian(chain, sparse=True)))(X), dense(jacobian, chain, X))


@pytest.mark.parametrize("transform", [jacobian, hessian])
def test_a_dense_result_that_cannot_fit_is_refused(transform):
    def f(x):
        return chain(x) if transform is jacobian else chain(x).sum()

    with pytest.raises(MemoryError, match=r"test_sparse_derivatives.py:\d+: .* GB.* sparse=True"):
        transform(f)(np.ones(3_000_000))
