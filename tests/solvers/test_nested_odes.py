"""Nested derivatives of a trajectory are right, and do not multiply its code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import jitgrad
from jitgrad import grad, hessian, jacobian, vmap
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.runtime import programs

pytestmark = pytest.mark.usefixtures("interpreted")
TIMES = np.array([0.2, 0.5])
POINT = np.array([0.7, 1.3, 0.4])


def solved(p, times=TIMES, method="RK45"):
    """The logistic equation, with a rate, a capacity and a start."""
    options = {"args": (p[0], p[1]), "rtol": 1e-6, "atol": 1e-8}
    path = integrate.solve_ivp(
        lambda t, y, r, k: r * y * (1 - y / k), (0, 0.6), p[2:3], method, times, **options
    )
    return np.sum(np.sin(path.y))


def exact(p, times=TIMES):
    return np.sum(np.sin(p[1] / (1 + (p[1] / p[2] - 1) * np.exp(-p[0] * times))))


def log_curvature(f):
    return lambda p: np.log(np.sum(hessian(f)(p) ** 2))


NESTINGS = {
    "second": hessian,
    "third": lambda f: grad(log_curvature(f)),
    "in the times too": lambda f: hessian(lambda q: f(q[:3], q[3:])),
    "in different parameters": lambda f: grad(
        lambda p: grad(lambda r, k: f(np.array([r, k, 0.4])))(0.7, p[1]) ** 2
    ),
    "mapped": pytest.param(
        lambda f: lambda p: vmap(hessian(f))(np.outer([1, 1.1], p)), marks=pytest.mark.slow
    ),
    "fourth": pytest.param(lambda f: hessian(log_curvature(f)), marks=pytest.mark.slow),
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_against_the_closed_form(nest):
    point = np.append(POINT, TIMES) if nest is NESTINGS["in the times too"] else POINT
    assert_allclose(nest(solved)(point), nest(exact)(point), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_stiff_method():
    assert_allclose(hessian(lambda p: solved(p, method="Radau"))(POINT), hessian(exact)(POINT), atol=1e-5)


def test_an_infinite_slope_in_one_parameter_spares_the_others():
    def end(p):
        return integrate.odeint(lambda y, t: -p[0] * y + np.sqrt(p[1] * (1 + t)), [1.0], [0, 1], rtol=1e-5)[
            1, 0
        ]

    assert_allclose(hessian(end)(np.array([0.5, 0.0]))[0, 0], np.exp(-0.5), rtol=1e-3)


class Counted(BaseException):
    pass


def nodes_of(function, *args):
    def count(graph, *_):
        raise Counted(sum(1 for _ in with_bodies(ordered(graph.roots))))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Counted) as stop:
        patch.setattr(programs, "compile_graph", count)
        function(*args)
    return stop.value.args[0]


@pytest.mark.slow
def test_reverse_mode_does_not_multiply_the_loops():
    def reversed_thrice(f):
        return grad(lambda p: np.sum(grad(lambda p: np.sum(grad(f)(p) ** 2))(p) ** 2))

    assert (
        nodes_of(reversed_thrice(solved), POINT) < 1.2 * nodes_of(jacobian(hessian(solved)), POINT) < 15_000
    )


def test_a_few_numbers_of_a_long_vector_share_tables():
    def third(f):
        return grad(lambda p: np.sum(grad(lambda p: np.sum(grad(lambda p: f(p[-3::-7]))(p) ** 2))(p) ** 2))

    point = np.ones(20)
    point[-3::-7] = POINT
    assert nodes_of(third(solved), point) < 7000
    assert_allclose(third(solved)(point), third(exact)(point), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_the_hessian_of_a_laplace_term():
    def laplace(f, theta):
        def joint(effects):
            return (f(theta[:3] + effects) - 1) ** 2 * np.exp(theta[6]) + np.sum((effects / theta[3:6]) ** 2)

        mode = optimize.minimize(joint, np.zeros(3), tol=1e-8)
        return mode.fun + np.linalg.slogdet(hessian(joint)(mode.x))[1] / 2

    theta = np.append(POINT, [0.1, 0.2, 0.1, 1.0])
    ours, theirs = (jitgrad.hessian(lambda theta, f=f: laplace(f, theta)) for f in (solved, exact))
    assert_allclose(ours(theta), theirs(theta), rtol=1e-3, atol=1e-3)
