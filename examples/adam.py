"""Trains a small network on scikit-learn's handwritten digits with Adam, and plots how it learns.

Each step (forward, backward, clipping and the update) is one compiled program.
"""

import argparse
import itertools
import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jitgrad
from jitgrad import losses, optim

WIDTHS, EPOCHS, BATCH, SHOWN = (64, 64, 32, 10), 40, 32, 8
Layers = list[dict[str, np.ndarray]]


def new_layers(rng: np.random.Generator) -> Layers:
    return [
        {"w": rng.normal(0, np.sqrt(2 / before), (before, after)), "b": np.zeros(after)}
        for before, after in itertools.pairwise(WIDTHS)
    ]


def scores(layers: Layers, images: np.ndarray) -> np.ndarray:
    h = images
    for layer in layers[:-1]:
        h = np.maximum(h @ layer["w"] + layer["b"], 0)
    return h @ layers[-1]["w"] + layers[-1]["b"]


def loss(layers: Layers, images: np.ndarray, labels: np.ndarray) -> float:
    return losses.softmax_cross_entropy(scores(layers, images), labels)


@jitgrad.jit
def evaluate(layers: Layers, images: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    return loss(layers, images, labels), np.mean(scores(layers, images).argmax(axis=1) == labels)


def plot(history: np.ndarray, layers: Layers, images: np.ndarray, labels: np.ndarray, path: str) -> None:
    """`history[epoch, set]` is a loss and an accuracy."""
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    curves, gallery = figure.subfigures(2, height_ratios=(2.3, 1))
    loss_axes, accuracy_axes = curves.subplots(1, 2)
    epochs = np.arange(1, len(history) + 1)
    for column, name in enumerate(("training", "held out")):
        loss_axes.semilogy(epochs, history[:, column, 0], label=name)
        accuracy_axes.plot(epochs, 100 * history[:, column, 1], label=name)
    loss_axes.set(title="Cross-entropy", xlabel="Epoch")
    accuracy_axes.set(title="Accuracy, %", xlabel="Epoch", ylim=(85, 100.5))
    loss_axes.legend(frameon=False)
    for axes in (loss_axes, accuracy_axes):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e4e4e4")

    logits = scores(layers, images)
    hardest = np.argsort(-losses.softmax_cross_entropy(logits, labels, reduction="none"))[:SHOWN]
    gallery.suptitle("The held-out digits with the highest loss")
    for axes, row in zip(gallery.subplots(1, SHOWN), hardest, strict=True):
        axes.imshow(images[row].reshape(8, 8), cmap="gray_r")
        axes.set(xticks=[], yticks=[], xlabel=f"{labels[row]}, read as {logits[row].argmax()}")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="adam.png", help="where to save the plot")
    path = parser.parse_args().picture

    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    rng, batches = np.random.default_rng(0), len(images) // BATCH
    layers = new_layers(rng)
    schedule = optim.warmup(optim.cosine_decay(5e-3, (EPOCHS - 1) * batches), batches)
    optimiser = optim.Adam(layers, schedule, weight_decay=5e-4, clip_norm=1.0)

    history, seconds = [], []
    for epoch in range(1, EPOCHS + 1):
        start = time.perf_counter()
        for rows in rng.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH):
            optimiser.step(loss, images[rows], labels[rows])
        seconds.append(time.perf_counter() - start)
        history.append([evaluate(layers, images, labels), evaluate(layers, test_images, test_labels)])
        if epoch == 1 or epoch % 5 == 0:
            (training_loss, _), (_, accuracy) = history[-1]
            print(f"epoch {epoch:2}: loss {training_loss:.4f}, held-out accuracy {accuracy:.1%}")

    print(f"{optimiser.steps} steps in {sum(seconds):.2f} s, with {seconds[0]:.2f} s for the first epoch")
    print(f"A compiled step takes {1e6 * np.median(seconds) / batches:.0f} µs")
    plot(np.array(history), layers, test_images, test_labels, path)
    print(f"Drew {path}")


if __name__ == "__main__":
    main()
