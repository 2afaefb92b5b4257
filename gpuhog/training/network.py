"""Fitting a network of one hidden layer, by AdamW in float32.

For each label it has five outputs: the log-odds that a box fits an object, and the four offsets that would make it fit.
Only the first is kept. Learning the others too makes better hidden units, by 0.03 of AP50 on Pascal VOC's people.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BATCH = 256
_RATE = 2e-3
_WARM_UP = 0.05
_DECAY = 1.0
"""Of the weights. From 0.6 to 1.5 did best on Pascal VOC's people, where dropout only did harm."""

_MOMENTA = (0.9, 0.99)
_OFFSET_SCALE = 4.0
"""Brings offsets to about the spread of log-odds."""

_OFFSET_WEIGHT = 0.4


class Batch(NamedTuple):
    """A row for each box."""

    inputs: np.ndarray  # each with a mean of about 0 and a spread of about 1
    labels: np.ndarray  # as numbers
    targets: np.ndarray  # from 0 for background to 1 for an object
    offsets: np.ndarray
    near: np.ndarray  # whether it has an object, so that the offsets count


class Perceptron(NamedTuple):
    hidden: np.ndarray  # [input, unit]
    hidden_biases: np.ndarray
    output: np.ndarray  # [unit, (label, one of five)]
    output_biases: np.ndarray

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[row, unit] and [row, label, one of five]."""
        units = np.maximum(inputs @ self.hidden + self.hidden_biases, 0)
        return units, (units @ self.output + self.output_biases).reshape(len(inputs), -1, 5)

    def gradients(self, batch: Batch) -> "Perceptron":
        """Of the mean of the cross-entropy and of Huber's loss on the offsets."""
        from scipy.special import expit

        units, outputs = self.forward(batch.inputs)
        own = np.arange(len(outputs)), batch.labels
        misses = (outputs[own][:, 1:] - _OFFSET_SCALE * batch.offsets).clip(-1, 1) * batch.near[:, None]
        errors = np.zeros_like(outputs)
        errors[own] = np.column_stack([expit(outputs[own][:, 0]) - batch.targets, _OFFSET_WEIGHT * misses])
        errors = errors.reshape(len(errors), -1) / len(errors)
        unit_errors = (errors @ self.output.T) * (units > 0)
        return Perceptron(batch.inputs.T @ unit_errors, unit_errors.sum(axis=0), units.T @ errors, errors.sum(axis=0))

    def cross_entropy(self, batch: Batch) -> float:
        odds = self.forward(batch.inputs)[1][np.arange(len(batch.labels)), batch.labels, 0]
        return float(np.mean(np.logaddexp(0, odds) - batch.targets * odds))


def steps_for(rows: int, epochs: float) -> int:
    return int(rows * epochs / _BATCH)


def fit(
    draw: Callable[[int], Batch],
    shape: tuple[int, int, int],
    steps: int,
    random: np.random.Generator,
    on_step: Callable[[int], object] = lambda _: None,
) -> Perceptron:
    """`draw(n)` gives n random rows in float32. `shape` is the numbers of inputs, hidden units and labels."""
    inputs, units, labels = shape
    network = Perceptron(
        random.standard_normal((inputs, units), np.float32) * (0.5 / inputs**0.5),
        np.zeros(units, np.float32),
        random.standard_normal((units, 5 * labels), np.float32) * 0.02,
        np.tile(np.array([-2, 0, 0, 0, 0], np.float32), labels),  # most boxes are background
    )
    means, squares = ([np.zeros_like(array) for array in network] for _ in range(2))
    for step in range(steps):
        rate = _RATE * min((step + 1) / (_WARM_UP * steps), 1) * (1 - step / steps)
        gradients = network.gradients(draw(_BATCH))
        for array, gradient, mean, square in zip(network, gradients, means, squares, strict=True):
            if array.ndim == 2:
                array *= 1 - rate * _DECAY
            array -= _adam_step(gradient, mean, square, rate)
        on_step(step + 1)
    return network


def _adam_step(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float) -> np.ndarray:
    """All in place, which halves the time. The sums stand for the means: for these momenta their factors cancel."""
    mean *= _MOMENTA[0]
    mean += gradient
    square *= _MOMENTA[1]
    square += np.square(gradient, out=gradient)
    step = np.sqrt(square, out=gradient)
    step += 1e-7
    np.divide(mean, step, out=step)
    step *= rate
    return step
