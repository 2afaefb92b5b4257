"""Compressing and standardising the second stage's inputs: a box's HOG blocks, and its "extras" of place and colour.

Samples are stored and learned from in this form. The encoding is linear, so it is folded into the first layer's weights
after training, and detection works on raw inputs.
"""

from dataclasses import dataclass

import numpy as np

from gpuhog.backends import Layer
from gpuhog.geometry import Grid
from gpuhog.training.second_stage.network import Linear

_COMPONENTS = 24
"""The principal components that are kept of each block. 16 lost accuracy, and more only cost time."""

COLOUR_GRID = (4, 4)
_CELLS = COLOUR_GRID[0] * COLOUR_GRID[1]

# Each extra input is standardised by its usual mean and spread in everyday photos. A box's place is log2 of its share
# of its frame's height, log2 of its aspect ratio, and its gaps to the photo's four edges.
_PLACE_MEANS = (-1.2, -0.75, 0.1, 0.1, 0.1, 0.1)
_PLACE_SCALES = (3, 4, 20, 20, 20, 20)
_OPPONENT_COLOURS = np.array([[1, 12, 0], [1, -12, 12], [1, 0, -12]])
"""From red, green and blue to brightness, red less green, and green less blue."""

_EXTRA_MEANS = np.concatenate([_PLACE_MEANS, np.full(3 * _CELLS, 0.45)])
_EXTRA_AXES = np.pad(np.diag(_PLACE_SCALES), (0, 3 * _CELLS)).astype(np.float64)
_EXTRA_AXES[-3 * _CELLS :, -3 * _CELLS :] = np.kron(np.eye(_CELLS), _OPPONENT_COLOURS)

EXTRAS = len(_EXTRA_MEANS)
PLACE, COLOUR = np.split(np.arange(EXTRAS), [len(_PLACE_MEANS)])
"""Columns of the extra inputs. A box's shape counts as part of its place."""

SIZE, SHAPE, GAPS = PLACE[0], PLACE[1], PLACE[2:]
HUE = COLOUR.reshape(_CELLS, 3)[:, 1:].ravel()


@dataclass(frozen=True)
class Encoding:
    """PCA of each block. A component is divided by the square root of its spread, and quantised to a byte."""

    grid: Grid
    mean: np.ndarray
    axes: np.ndarray  # [value of a block, component]
    step: float  # of the quantisation

    @classmethod
    def fitted(cls, features: np.ndarray, grid: Grid) -> "Encoding":
        values = features.reshape(-1, grid.channels).astype(np.float64)
        mean = values.mean(axis=0)
        variances, axes = np.linalg.eigh((values - mean).T @ (values - mean) / len(values))
        spreads = np.sqrt(variances[-_COMPONENTS:].clip(0) + 1e-3 * variances[-1] + 1e-12)
        axes = axes[:, -_COMPONENTS:] / np.sqrt(spreads * spreads.mean())  # the mean variance becomes 1
        widest = 2 * max(float(np.abs((values - mean) @ axes).max()), 1)  # with room for what the sample lacks
        return cls(grid._replace(channels=len(spreads)), mean.astype(np.float32), axes.astype(np.float32), widest / 127)

    def encode(self, features: np.ndarray) -> np.ndarray:
        """From raw features to bytes, shaped [box, column, row, component]."""
        axes = self.axes / self.step
        steps = features.reshape(-1, len(self.mean)) @ axes
        steps -= self.mean @ axes
        return np.rint(steps, out=steps).clip(-127, 127, out=steps).astype(np.int8).reshape(-1, *self.grid)

    def decode(self, blocks: np.ndarray) -> np.ndarray:
        """From bytes to the components, which are the network's inputs."""
        return np.multiply(blocks, self.step, dtype=np.float32)

    def folded_into(self, linear: Linear) -> Linear:
        """Turn a layer that takes the components of blocks into one that takes their raw values."""
        outputs = len(linear.biases)
        weights = _rounded(self.axes @ linear.weights.reshape(-1, self.grid.channels, outputs))
        return Linear(weights.reshape(-1, outputs), linear.biases - self.mean @ weights.sum(axis=0))


def encode_extras(extras: np.ndarray) -> np.ndarray:
    return ((extras - _EXTRA_MEANS) @ _EXTRA_AXES).astype(np.float16)


def with_extras(linear: Linear, extra_weights: np.ndarray, used: np.ndarray) -> Linear:
    """Append the `used` raw extras to a layer's inputs. `extra_weights` has a row for each of the encoded extras."""
    given = np.union1d(used, PLACE) if SHAPE in used else used  # detection gives a box's place whole, or not at all
    weights = _rounded((_EXTRA_AXES @ extra_weights)[given] * np.isin(given, used)[:, None])
    return Linear(np.vstack([linear.weights, weights]), linear.biases - _EXTRA_MEANS[given] @ weights)


def _rounded(weights: np.ndarray) -> np.ndarray:
    """Weights that float16 holds exactly are saved in half the room. Biases are computed from the rounded ones."""
    return weights.astype(np.float16).astype(np.float64)


def as_layer(linear: Linear) -> Layer:
    return Layer.checked(_rounded(linear.weights.T), linear.biases, len(linear.weights))
