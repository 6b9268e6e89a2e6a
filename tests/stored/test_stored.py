"""What version 0.1.0 wrote opens whole. It wrote the files beside this one, which must not be remade."""

import pickle
from pathlib import Path

import numpy as np

from jitgrad import Variable, optim

HERE = Path(__file__).parent
AFTER_TEN_STEPS = [0.10117961966569068, 1.242265801404407, 1.841665898229714]


def finish_training(optimiser):
    """The files were saved after five of ten steps."""
    for _ in range(5):
        optimiser.step(lambda p: np.sum((p["w"] * p["b"] - np.arange(3.0)) ** 2))


def test_state_dict():
    weights = np.array([0.59834834920013, 1.368373087396925, 1.4005853138974473])
    params = {"w": weights, "b": Variable(0.8930467008006526)}
    optimiser = optim.Adam(params, lr=optim.warmup(optim.cosine_decay(0.1, 50), 3))
    optimiser.load_state_dict(np.load(HERE / "adam-1.npz"))
    finish_training(optimiser)
    np.testing.assert_allclose(weights, AFTER_TEN_STEPS, rtol=1e-12)


def test_pickled_optimiser_with_its_variables():
    optimiser, params = pickle.loads((HERE / "adam-1.pickle").read_bytes())
    finish_training(optimiser)
    np.testing.assert_allclose(params["w"], AFTER_TEN_STEPS, rtol=1e-12)


def test_pickled_function():
    assert pickle.loads((HERE / "function-1.pickle").read_bytes())(0.0) == (0.0, 1.0)
