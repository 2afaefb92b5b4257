"""The second stage's inputs in a short, even form, in which they are kept and learned from.

The way there is linear, so it is folded into the weights afterwards, and detection knows nothing of it.
"""

from dataclasses import dataclass

import numpy as np

from gpuhog.backends import Layer

_COMPONENTS = 24
"""Of a block. Blocks overlap and their bins are alike: 16 lost accuracy, and more only cost time."""

COLOUR_GRID = (4, 4)
_CELLS = COLOUR_GRID[0] * COLOUR_GRID[1]

# Each extra input is centred and scaled by its usual value and spread in everyday photos.
_PLACE_MEANS = (-1.2, -0.75, 0.1, 0.1, 0.1, 0.1)
_PLACE_SCALES = (3, 4, 20, 20, 20, 20)
_OPPONENT_COLOURS = np.array([[1, 12, 0], [1, -12, 12], [1, 0, -12]])
"""From red, green and blue to brightness, red less green, and green less blue."""

_EXTRA_MEANS = np.concatenate([_PLACE_MEANS, np.full(3 * _CELLS, 0.45)])
_EXTRA_AXES = np.pad(np.diag(_PLACE_SCALES), (0, 3 * _CELLS)).astype(np.float64)
_EXTRA_AXES[-3 * _CELLS :, -3 * _CELLS :] = np.kron(np.eye(_CELLS), _OPPONENT_COLOURS)

EXTRAS = len(_EXTRA_MEANS)
"""The columns below are counted from the end of a row."""

PLACE = np.arange(len(_PLACE_MEANS)) - EXTRAS
SIZE, GAPS = PLACE[0], PLACE[2:]
COLOUR = np.arange(-3 * _CELLS, 0)
HUE = COLOUR.reshape(_CELLS, 3)[:, 1:].ravel()


@dataclass(frozen=True)
class Encoding:
    """Each block as its first principal components, half whitened, and then the extra inputs."""

    blocks: int
    block_mean: np.ndarray
    block_axes: np.ndarray  # [value of a block, component]

    @classmethod
    def fitted(cls, features: np.ndarray, block_length: int) -> "Encoding":
        values = features.reshape(-1, block_length).astype(np.float64)
        mean = values.mean(axis=0)
        variances, axes = np.linalg.eigh((values - mean).T @ (values - mean) / len(values))
        spreads = np.sqrt(variances[-_COMPONENTS:].clip(0) + 1e-3 * variances[-1] + 1e-12)
        axes = axes[:, -_COMPONENTS:] / np.sqrt(spreads * spreads.mean())  # the mean variance becomes 1
        return cls(features.shape[1] // block_length, mean.astype(np.float32), axes.astype(np.float32))

    @property
    def length(self) -> int:
        return self.blocks * self.block_axes.shape[1] + EXTRAS

    def encode(self, features: np.ndarray, extras: np.ndarray) -> np.ndarray:
        components = features.reshape(-1, len(self.block_mean)) @ self.block_axes - self.block_mean @ self.block_axes
        rows = np.empty((len(features), self.length), np.float16)
        rows[:, :-EXTRAS] = components.reshape(len(features), self.length - EXTRAS)
        rows[:, -EXTRAS:] = (extras - _EXTRA_MEANS) @ _EXTRA_AXES
        return rows

    def layer(self, weights: np.ndarray, biases: np.ndarray, extras: np.ndarray) -> Layer:
        """From weights as [encoded input, output], to those for the descriptor and the `extras` that are used."""
        outputs = weights.shape[1]
        of_blocks = self.block_axes @ weights[:-EXTRAS].reshape(self.blocks, -1, outputs)
        of_extras = (_EXTRA_AXES @ weights[-EXTRAS:])[extras]
        # Weights that float16 holds exactly are saved in half the room. The biases make up for the rounding.
        rounded = np.vstack([*of_blocks, of_extras]).astype(np.float16).astype(np.float64)
        means = np.concatenate([np.tile(self.block_mean, self.blocks), _EXTRA_MEANS[extras]])
        return Layer.checked(rounded.T, biases - means @ rounded, len(rounded))
