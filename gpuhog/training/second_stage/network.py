"""A small network on a region's blocks: convolutions, one layer of hidden units, and the outputs.

For each label it has five outputs: four offsets that move a box onto its object, and the log-odds that the moved box
fits one. Grids are [box, column, row, channel], and all is float32. The arrays are NumPy's or CuPy's, and
NumPy's functions hand the latter to CuPy.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends.refiners import LARGEST_OFFSET
from gpuhog.boxes import around, paired_iou
from gpuhog.geometry import Grid, Sweep
from gpuhog.training.sampling.tables import rows

OFFSET_SCALE = 4.0
"""Brings offsets to about the spread of log-odds."""

_TARGET_IOUS = (0.4, 0.65)
"""The target probability rises from 0 to 1 between these IoUs, so the best-fitting of several boxes scores highest.

The IoU is that of the box after the network has moved it. At one rate of false boxes, that found 23% of Pascal VOC's
people, against 16% with the IoU before the move.
"""

_OFFSET_WEIGHT = 0.6  # of the offsets' loss, beside the cross-entropy
_HUBER_WIDTH = 0.4
_LARGE_ERROR = 0.5
"""Boxes with smaller errors than this are sampled for the backward pass. Most are plain background."""

_INITIAL_LOG_ODDS = -2.0
"""Most boxes are background."""


class Minibatch(NamedTuple):
    """A row for each box. The inputs have a mean of about 0 and a spread of about 1."""

    blocks: np.ndarray
    extras: np.ndarray
    labels: np.ndarray  # as numbers
    offsets: np.ndarray  # the regression targets, from the box to its object
    on_object: np.ndarray  # whether it has an object, so that the offsets count
    contexts: np.ndarray  # the width and height of its region, as multiples of the box's


class Linear(NamedTuple):
    weights: np.ndarray  # [input, output]
    biases: np.ndarray

    @classmethod
    def random(cls, inputs: int, outputs: int, gain: float, random: np.random.Generator) -> "Linear":
        weights = random.standard_normal((inputs, outputs), np.float32) * (gain / inputs**0.5)
        return cls(weights, np.zeros(outputs, np.float32))

    @classmethod
    def gradient(cls, inputs: np.ndarray, errors: np.ndarray) -> "Linear":
        return cls(inputs.T @ errors, np.ones_like(errors[:, 0]) @ errors)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs @ self.weights
        outputs += self.biases
        return outputs


class _Convolved(NamedTuple):
    patches: np.ndarray  # [box, (column, row, tap)]
    responses: np.ndarray  # before pooling: [box, column, x in the pool, row, y in the pool, channel]
    grids: np.ndarray  # after max pooling and the ReLU


class _Activations(NamedTuple):
    convolved: list[_Convolved]
    inputs: np.ndarray  # of the hidden units
    units: np.ndarray
    outputs: np.ndarray  # [box, label, one of five]


class ConvNet(NamedTuple):
    sweeps: Sequence[Sweep]
    layers: Sequence[Linear]  # one for each sweep, then the hidden units, then the outputs

    @classmethod
    def random(
        cls, grid: Grid, sweeps: Sequence[Sweep], extras: int, units: int, labels: int, random: np.random.Generator
    ) -> "ConvNet":
        features = sweeps[-1].target.length if sweeps else grid.length
        filters = [Linear.random(sweep.patch_length, sweep.channels, 1.0, random) for sweep in sweeps]
        hidden, output = (
            Linear.random(features + extras, units, 0.6, random),
            Linear.random(units, 5 * labels, 0.3, random),
        )
        output.biases[4::5] = _INITIAL_LOG_ODDS
        return cls(sweeps, [*filters, hidden, output])

    def forward(self, batch: Minibatch) -> _Activations:
        *filters, hidden, output = self.layers
        grids, convolved = batch.blocks, []
        for sweep, layer in zip(self.sweeps, filters, strict=True):
            convolved.append(_convolve(grids, sweep, layer))
            grids = convolved[-1].grids
        inputs = np.hstack([grids.reshape(len(grids), -1), batch.extras])
        units = np.maximum(hidden(inputs), 0)
        return _Activations(convolved, inputs, units, output(units).reshape(len(units), -1, 5))

    def gradients(self, batch: Minibatch) -> list[Linear]:
        """Backpropagate the boxes' summed cross-entropy and Huber loss. The target probabilities count as constants.

        An "error" is the derivative of that loss with respect to a layer's output.
        """
        *filters, hidden, output = self.layers
        convolved, inputs, units, outputs = self.forward(batch)
        chosen, errors = _sampled_by_size(_output_errors(outputs, batch))
        convolved, inputs, units = [rows(each, chosen) for each in convolved], inputs[chosen], units[chosen]
        unit_errors = (errors @ output.weights.T) * (units > 0)
        gradients = [Linear.gradient(inputs, unit_errors), Linear.gradient(units, errors)]
        if not filters:
            return gradients
        errors = unit_errors @ hidden.weights[: self.sweeps[-1].target.length].T
        for n in reversed(range(len(filters))):
            errors = _backward_through_pooling(errors, convolved[n], self.sweeps[n])
            gradients.insert(0, Linear.gradient(convolved[n].patches.reshape(-1, self.sweeps[n].patch_length), errors))
            if n:
                errors = _backward_through_filters(errors, filters[n], self.sweeps[n])
        return gradients

    def cross_entropy(self, batch: Minibatch) -> float:
        own = self.forward(batch).outputs[np.arange(len(batch.labels)), batch.labels]
        return float(np.mean(np.logaddexp(0, own[:, 4]) - _targets(own, batch) * own[:, 4]))


def _convolve(grids: np.ndarray, sweep: Sweep, filters: Linear) -> _Convolved:
    (across, down, channels), pooling = sweep.target, sweep.pooling
    windows = sliding_window_view(grids, (sweep.side, sweep.side), axis=(1, 2))
    patches = np.moveaxis(windows[:, : across * pooling, : down * pooling], 3, -1).reshape(-1, sweep.patch_length)
    responses = filters(patches).reshape(-1, across, pooling, down, pooling, channels)
    in_a_pool = [responses[:, :, x, :, y] for x, y in np.ndindex(pooling, pooling)]
    return _Convolved(patches.reshape(len(grids), -1), responses, np.maximum(reduce(np.maximum, in_a_pool), 0))


def _targets(own: np.ndarray, batch: Minibatch) -> np.ndarray:
    """Each box's target probability, given the five outputs of its `own` label."""
    predicted, (low, high) = (own[:, :4] / OFFSET_SCALE).clip(-LARGEST_OFFSET, LARGEST_OFFSET), _TARGET_IOUS
    moved, objects = (around(each[:, :2] * batch.contexts, np.exp(each[:, 2:])) for each in (predicted, batch.offsets))
    return ((paired_iou(moved, objects) - low) / (high - low)).clip(0, 1) * batch.on_object


def _output_errors(outputs: np.ndarray, batch: Minibatch) -> np.ndarray:
    """[box, (label, one of five)]. They are 0 except for a box's own label."""
    own = np.arange(len(outputs)), batch.labels
    misses = (outputs[own][:, :4] - OFFSET_SCALE * batch.offsets) / _HUBER_WIDTH
    offset_errors = _OFFSET_WEIGHT * misses.clip(-1, 1) * batch.on_object[:, None]
    probabilities = (1 + np.tanh(outputs[own][:, 4] / 2)) / 2  # the logistic function
    errors = np.zeros_like(outputs)
    errors[own] = np.column_stack([offset_errors, probabilities - _targets(outputs[own], batch)])
    return errors.reshape(len(errors), -1)


def _sampled_by_size(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the boxes, and their errors. One that had a chance of 1 in n counts n times, so there is no bias.

    The boxes come in random order. So one that passes in the first k of n places has a chance of k in n.
    """
    count, sizes = len(errors), np.sqrt(np.square(errors).sum(axis=1))
    places = np.ceil(sizes * (count / _LARGE_ERROR)).clip(1, count)
    chosen = np.flatnonzero(np.arange(count, like=errors) < places)
    return chosen, errors[chosen] * (count / places[chosen, None])


def _backward_through_pooling(grid_errors: np.ndarray, convolved: _Convolved, sweep: Sweep) -> np.ndarray:
    """[(box, column, row), channel]: an error passes the ReLU, and goes to the largest response of its pool."""
    errors = grid_errors.reshape(convolved.grids.shape) * (convolved.grids > 0)
    if sweep.pools:
        over_the_pool = np.s_[:, :, None, :, None]
        errors = errors[over_the_pool] * (convolved.responses == convolved.grids[over_the_pool])
    return errors.reshape(-1, sweep.channels)


def _backward_through_filters(errors: np.ndarray, filters: Linear, sweep: Sweep) -> np.ndarray:
    """The errors of the convolution's input grid, added up over the positions in the filter."""
    across, down = (extent * sweep.pooling for extent in sweep.target[:2])
    weights = filters.weights.reshape(sweep.side, sweep.side, -1, sweep.channels)
    source = np.zeros((len(errors) // (across * down), *sweep.source), errors.dtype, like=errors)
    for x, y in np.ndindex(sweep.side, sweep.side):
        source[:, x : x + across, y : y + down] += (errors @ weights[x, y].T).reshape(len(source), across, down, -1)
    return source
