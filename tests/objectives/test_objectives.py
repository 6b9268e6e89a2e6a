import numpy as np
import optree
import pytest

import jitgrad
from objectives import PROBLEMS, SMALL_PROBLEMS, direction, moved, problem

pytestmark = pytest.mark.filterwarnings(
    "error::jitgrad.PerformanceWarning", "ignore:the matrix subclass", "ignore:.*DataFrame.apply"
)

ALSO_COMPILED = ("speckle_strain_correlation", "bioequivalence_sample_size")
SLOW_TO_INTERPRET = (
    "neutropenia_friberg",
    "tumour_growth_dosing_cycles",
    "mie_particle_sizing",
    "hopper_periodic_gait",
    "ring_pucker_restraints",
    "even_tempered_helium",
    "infusion_steady_state_target",
    "aspheric_singlet_spot",
    "repeated_dose_michaelis_menten",
    "reactor_feed_profile",
    "hand_eye_calibration",
    "transmon_drag_pulse",
    "butane_force_field",
    "merton_implied_vols",
    "heston_by_quadrature",
    "h2_gaussian_basis",
    "mie_absorbing_sphere",
)
# SciPy's own value is noisy where its solver steps over corners, and a short difference amplifies that.
LONG_STEPS = {"reactor_feed_profile": 1e-2}


def slope(objective, point, way, step):
    def central(h):
        return (objective(moved(point, way, h)) - objective(moved(point, way, -h))) / (2 * h)

    return (4 * central(step) - central(2 * step)) / 3


def check(name, directions):
    objective, start = problem(name)
    compiled = jitgrad.value_and_grad(objective)
    rng = np.random.default_rng(1)
    for point in start, moved(start, direction(start, rng), 0.05):
        value, gradient = compiled(point)
        assert np.isfinite(value)
        assert value == pytest.approx(objective(point), rel=1e-7)
        for _ in range(directions):
            way = direction(point, rng)
            terms = np.concatenate(
                optree.tree_leaves(optree.tree_map(lambda g, d: np.ravel(g * d), gradient, way))
            )
            assert terms.any()
            assert terms.sum() == pytest.approx(
                slope(objective, point, way, LONG_STEPS.get(name, 1e-5)), abs=1e-4 * np.linalg.norm(terms)
            )


@pytest.mark.parametrize("name", [*PROBLEMS, *ALSO_COMPILED])
def test_value_and_gradient_at_two_points(name):
    check(name, directions=2)


@pytest.mark.parametrize("name", [name for name in SMALL_PROBLEMS if name not in SLOW_TO_INTERPRET])
def test_small_problem_interpreted(name, interpreted):
    check(name, directions=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_PROBLEMS)
def test_small_problem_compiled(name):
    check(name, directions=2)
