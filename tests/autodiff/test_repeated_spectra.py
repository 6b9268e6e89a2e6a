"""At repeated or zero eigenvalues and singular values, a derivative is its limit, or NaN if it has none."""

import numpy as np
import pytest
from scipy.linalg import expm_frechet

import jitgrad
from jitgrad import grad, jvp, vjp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

la, rng = np.linalg, np.random.default_rng(0)
WEIGHTS, DIRECTION = rng.normal(size=(2, 4, 4))
TURN = la.qr(rng.normal(size=(4, 4))).Q
REPEATED = [np.eye(4), np.diag([1.0, 1, 2, 3]), (TURN * [1, 1, 2, 3]) @ TURN.T]


def vectors(decompose):
    return lambda a: decompose(a)[decompose is not la.svd].real


@pytest.mark.parametrize("decompose", [la.eigh, la.svd, la.eig])
def test_vectors_of_repeated_values_have_no_derivative(interpreted, decompose):
    function = vectors(decompose)
    gradient, tangent = grad(lambda a: np.sum(WEIGHTS * function(a))), jvp(function)
    for a in REPEATED[:2] if decompose is la.eig else REPEATED:
        assert np.isnan(gradient(a)).any()
        assert np.isnan(tangent((a,), (DIRECTION,))[1]).any()


@pytest.mark.parametrize(("f", "slope"), [(np.exp, np.exp), (np.log, np.reciprocal)])
def test_a_chain_rule_that_is_cut_at_the_vectors_does_not_lose_a_term(interpreted, f, slope):
    for a in REPEATED:
        (w, v), pullback = vjp(lambda a: tuple(la.eigh(a)), a)
        cotangents = slope(w) * np.diag(v.T @ WEIGHTS @ v), (WEIGHTS + WEIGHTS.T) @ v * f(w)
        assert np.isnan(pullback(cotangents)[0]).any()


def test_what_is_left_out_of_a_pullback_has_no_effect(interpreted):
    _, pullback = vjp(lambda a: tuple(la.eigh(a)), np.eye(4))
    np.testing.assert_array_equal(pullback((np.ones(4), None))[0], np.eye(4))
    assert vjp(lambda x: (np.sqrt(x), 2 * x), 0.0)[1]((None, 1.0)) == (2,)


def test_a_simple_vector_keeps_its_tangent_beside_repeated_ones(interpreted):
    found = jvp(lambda a: la.eigh(a)[1], (REPEATED[1],), (np.ones((4, 4)),))[1]
    np.testing.assert_allclose(found[:, 3], [0.5, 0.5, 1, 0], atol=1e-7)


def cubed(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * (np.exp(s) - np.exp(-s) + s**3)) @ vh


@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[:, :3], np.s_[:2]], ids=["square", "tall", "wide"])
@pytest.mark.parametrize("unit", [1, 1 + 1j])
def test_a_function_of_singular_values_that_are_zero(interpreted, part, unit):
    weights, direction = WEIGHTS[part], DIRECTION[part] * unit.conjugate()
    tangent, backward = jvp(cubed), vjp(cubed)
    for whole in (np.zeros((4, 4)), np.diag([1.0, 0, 0, 0]), np.outer(TURN[0], TURN[1])):
        a = whole[part] * unit
        expected = (cubed(a + 1e-6 * direction) - cubed(a - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(tangent((a,), (direction,))[1], expected, atol=1e-6)
        (gradient,) = backward(a)[1](weights)
        np.testing.assert_allclose(np.sum(gradient * direction).real, np.sum(weights * expected).real, 1e-6)


@pytest.mark.parametrize("a", [[[1.0, 1], [0, 1]], np.eye(3, k=1), np.eye(4, k=1)])
def test_defective_eigenvalues_have_no_derivative(interpreted, a):
    assert np.isnan(grad(lambda a: np.sum(la.eigvals(a) ** 2).real)(np.array(a))).any()


def test_a_derivative_of_zero_is_not_taken_for_a_pole(interpreted):
    def constant(a):
        v = la.eigh(a)[1]
        return np.sum(WEIGHTS * (v @ v.T))

    gradient, tangent = grad(constant), jvp(constant)
    for seed in range(20):
        turn = la.qr(np.random.default_rng(seed).normal(size=(4, 4))).Q
        a = (turn * [1, 1, 2, 2]) @ turn.T
        np.testing.assert_allclose([*gradient(a).flat, tangent((a,), (DIRECTION,))[1]], 0, atol=1e-6)


def test_each_example_of_a_batch_takes_its_own_limit():
    def loss(a):
        w, v = la.eigh(a + a.T)
        return np.sum(WEIGHTS * ((v * w**2) @ v.T))

    batch = np.stack([np.eye(4), DIRECTION])
    both, weights = batch + batch.mT, WEIGHTS + WEIGHTS.T
    found = jitgrad.vmap(grad(loss))(batch)
    np.testing.assert_allclose(found, both @ weights + weights @ both, atol=1e-6)


def test_a_simple_eigenvalue_beside_defective_ones(interpreted):
    def growth(a):
        w, v = la.eig(a)
        return w.real.max() + v[0, np.argmax(w.real)].real ** 2

    leslie = np.diag(np.full(5, 0.7), -1)
    leslie[0, :3] = 0.5, 1.5, 1
    direction = np.random.default_rng(1).normal(size=(6, 6))
    expected = (growth(leslie + 1e-6 * direction) - growth(leslie - 1e-6 * direction)) / 2e-6
    found = np.sum(grad(growth)(leslie) * direction), jvp(growth, (leslie,), (direction,))[1]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


SMALL_WEIGHTS = np.random.default_rng(0).normal(size=(3, 3))


def weighted_exponential(w, v):
    return np.sum(SMALL_WEIGHTS * ((v * np.exp(w)) @ v.T))


def carried_out(a):
    w, v = np.ones(3), np.eye(3)
    for step in range(12):
        w, v = la.eigh((a + a.T) * (step / 11))
    return weighted_exponential(w, v)


@pytest.mark.parametrize("gap", [0, 3e-15, 2e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9])
def test_eigenvalues_that_nearly_or_exactly_repeat(interpreted, gap):
    turn = la.qr(SMALL_WEIGHTS)[0]
    a = turn @ np.diag([0.5, 0.5 + gap, 0.8]) @ turn.T
    expected = expm_frechet(a + a.T, SMALL_WEIGHTS + SMALL_WEIGHTS.T, compute_expm=False)
    for loss in (lambda a: weighted_exponential(*la.eigh(a + a.T)), carried_out):
        np.testing.assert_allclose(grad(loss)(a), expected, atol=2e-5)


@pytest.mark.parametrize("a", [np.diag([3, 2, 0.5, 0.3]) + 0.01 * WEIGHTS, (WEIGHTS + 1j * DIRECTION)[:, :3]])
def test_a_pseudo_inverse_that_cuts_off_large_values(interpreted, a):
    jitgrad.check_grads(lambda a: la.pinv(a, 0.5), (a,))


def test_a_loop_ends_where_it_does_with_the_spectrum_unmoved(interpreted):
    loadings = np.random.default_rng(1).uniform(0.2, 0.8, (6, 2))

    def varimax(p):  # each step's two singular values are equal, and their sum decides when to stop
        rows = loadings**p
        rows, rotation, best = rows / np.linalg.norm(rows, axis=1, keepdims=True), np.eye(2), 0.0
        for _ in range(200):
            basis = rows @ rotation
            u, sizes, vh = np.linalg.svd(rows.T @ (basis**3 - basis * np.mean(basis**2, axis=0)))
            rotation, before, best = u @ vh, best, sizes.sum()
            if best < before * (1 + 1e-12):
                break
        return np.sum((loadings @ rotation)[0] ** 3)

    p = np.array([1.2, 2.0])
    slopes = [(varimax(p + step) - varimax(p - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(jitgrad.grad(varimax)(p), slopes, rtol=1e-5)
