"""Scores of windows that share no blocks, for many templates: a product of two matrices, in register tiles."""

import numpy as np

from gpuhog.backends.cpu.dalal_triggs.blocks import compute_blocks
from gpuhog.backends.cpu.dalal_triggs.constants import Constants
from gpuhog.backends.cpu.jit import aligned, inner
from gpuhog.backends.cpu.simd import LANES, fma, lane_sum, load, registers, store, zeros
from gpuhog.backends.protocol import Templates
from gpuhog.geometry import DalalTriggs

TEMPLATES = 4
WINDOWS = 4 if LANES == 16 else 2
_SUMS = TEMPLATES * WINDOWS


def arrange_weights(templates: Templates, descriptor: DalalTriggs) -> np.ndarray:
    """[group of templates, vector, template, lane], with a window's values as (block row, value, block column)."""
    (rows, columns), count = descriptor.blocks, len(templates)
    weights = templates.weights.reshape(count, columns, rows, -1).transpose(0, 2, 3, 1).reshape(count, -1)
    padded = np.pad(weights, [(0, -count % TEMPLATES), (0, -descriptor.length % LANES)])
    return np.ascontiguousarray(padded.reshape(len(padded) // TEMPLATES, TEMPLATES, -1, LANES).swapaxes(1, 2))


@inner
def _pack(blocks: np.ndarray, columns: int, features: np.ndarray) -> None:
    """Close the gaps that spare lanes leave. Each store overwrites those of the one before."""
    n = 0
    for row in range(len(blocks)):
        for value in range(blocks.shape[2]):
            for vector in range(blocks.shape[1]):
                store(features, n + vector * LANES, load(blocks, (row, vector, value)))
            n += columns
    store(features, n, zeros())


def score_lone_windows(
    image: np.ndarray,
    channels: int,
    taps: np.ndarray,
    scans: np.ndarray,
    constants: Constants,
    weights: np.ndarray,
    biases: np.ndarray,
) -> np.ndarray:
    """[template, window]."""
    scores, vectors = np.empty((len(biases), len(scans)), np.float32), weights.shape[1]
    features = aligned(WINDOWS * (vectors + 1) * LANES).reshape(WINDOWS, -1)
    for first in range(0, len(scans), WINDOWS):
        count = min(WINDOWS, len(scans) - first)
        for w in range(count):
            _pack(compute_blocks(image, channels, taps, scans[first + w], constants), constants.blocks[1], features[w])
        for group in range(len(weights)):
            total = registers(_SUMS)
            for vector in range(vectors):
                for w in range(WINDOWS):
                    feature = load(features, (min(w, count - 1), vector * LANES))
                    for t in range(TEMPLATES):
                        total[w * TEMPLATES + t] = fma(
                            feature, load(weights, (group, vector, t)), total[w * TEMPLATES + t]
                        )
            for w in range(WINDOWS):
                for t in range(TEMPLATES):
                    row = group * TEMPLATES + t
                    if w < count and row < len(biases):
                        scores[row, first + w] = lane_sum(total[w * TEMPLATES + t]) + biases[row]
    return scores
