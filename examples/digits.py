"""Fits a small neural network to scikit-learn's handwritten digits, with SciPy's L-BFGS.

The loss is plain NumPy. jitgrad supplies its exact gradient, as compiled code.
"""

import itertools
import statistics
import time
import timeit
from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jitgrad

PIXELS, HIDDEN, CLASSES = 64, 16, 10
FIRST_LAYER = (PIXELS + 1) * HIDDEN
PARAMETERS = FIRST_LAYER + (HIDDEN + 1) * CLASSES


def scores(theta: np.ndarray, images: np.ndarray) -> np.ndarray:
    # The last row of each layer is its bias.
    first = theta[:FIRST_LAYER].reshape(PIXELS + 1, HIDDEN)
    second = theta[FIRST_LAYER:].reshape(HIDDEN + 1, CLASSES)
    return np.tanh(images @ first[:-1] + first[-1]) @ second[:-1] + second[-1]


def loss(theta: np.ndarray, images: np.ndarray, labels: np.ndarray) -> float:
    z = scores(theta, images)
    z = z - z.max(axis=1, keepdims=True)
    correct = np.take_along_axis(z, labels[:, None], axis=1)[:, 0]
    return np.mean(np.log(np.exp(z).sum(axis=1)) - correct) + 1e-4 * np.sum(theta**2)


def microseconds(function: Callable[..., object], *arguments: np.ndarray) -> float:
    return 1e6 * statistics.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=300))


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    theta = np.random.default_rng(0).normal(0, 0.1, PARAMETERS)
    print(f"Fitting {PARAMETERS} parameters to {len(images)} images")

    loss_and_gradient = jitgrad.value_and_grad(loss)
    start = time.perf_counter()
    loss_and_gradient(theta, images, labels)
    print(f"Compiled in {time.perf_counter() - start:.2f} s")

    iterations = itertools.count(1)

    def report(intermediate_result: OptimizeResult) -> None:
        if (iteration := next(iterations)) % 25 == 0:
            print(f"  iteration {iteration:3}: loss {intermediate_result.fun:.5f}")

    start = time.perf_counter()
    fit = minimize(
        loss_and_gradient,
        theta,
        args=(images, labels),
        jac=True,
        method="L-BFGS-B",
        callback=report,
        options={"maxiter": 200},
    )
    print(f"Took {fit.nfev} gradients in {time.perf_counter() - start:.2f} s")

    accuracy = np.mean(scores(fit.x, test_images).argmax(axis=1) == test_labels)
    print(f"Accuracy on {len(test_images)} held-out images: {accuracy:.1%}")
    print(f"jitgrad, loss and gradient: {microseconds(loss_and_gradient, fit.x, images, labels):6.0f} µs")
    print(f"NumPy, loss alone:          {microseconds(loss, fit.x, images, labels):6.0f} µs")


if __name__ == "__main__":
    main()
