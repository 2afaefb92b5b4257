"""Scores of windows that share no blocks, for many templates: a product of two matrices, in register tiles."""

import numpy as np

from gpuhog.backends.cpu.jit import aligned, inner
from gpuhog.backends.cpu.lattice.variants import Constants, compute_blocks
from gpuhog.backends.cpu.simd import LANES, fma, lane_sum, load, registers, store, zeros
from gpuhog.backends.cpu.sources import Reductions, reduction_number
from gpuhog.backends.layers import Layer
from gpuhog.geometry import Descriptor, Grid

TEMPLATES = 4
WINDOWS = 4 if LANES == 16 else 2
_SUMS = TEMPLATES * WINDOWS

CHUNK = 16
"""Windows whose features stay in the second-level cache while the weights stream past them once."""


def arrange_weights(templates: Layer, descriptor: Descriptor) -> np.ndarray:
    """For packed blocks, which are a planar grid."""
    return in_groups(templates.weights[:, Grid.of(descriptor).planar_order()])


def in_groups(weights: np.ndarray) -> np.ndarray:
    """From [template, value] to [group of templates, vector, template, lane]."""
    padded = np.pad(weights, [(0, -len(weights) % TEMPLATES), (0, -weights.shape[1] % LANES)])
    return np.ascontiguousarray(padded.reshape(len(padded) // TEMPLATES, TEMPLATES, -1, LANES).swapaxes(1, 2))


@inner
def pack(blocks: np.ndarray, columns: int, features: np.ndarray) -> None:
    """Close the gaps that spare lanes leave. Each store overwrites those of the one before."""
    n = 0
    for row in range(len(blocks)):
        for value in range(blocks.shape[2]):
            for vector in range(blocks.shape[1]):
                store(features, n + vector * LANES, load(blocks, (row, vector, value)))
            n += columns
    store(features, n, zeros())


@inner
def multiply(features: np.ndarray, weights: np.ndarray, biases: np.ndarray, scores: np.ndarray) -> None:
    """Fill `scores[window, template]` from the first rows of `features`."""
    for group in range(len(weights)):
        for first in range(0, len(scores), WINDOWS):
            total = registers(_SUMS)
            for vector in range(weights.shape[1]):
                for w in range(WINDOWS):
                    feature = load(features, (min(first + w, len(scores) - 1), vector * LANES))
                    for t in range(TEMPLATES):
                        weight = load(weights, (group, vector, t))
                        total[w * TEMPLATES + t] = fma(feature, weight, total[w * TEMPLATES + t])
            for w in range(WINDOWS):
                for t in range(TEMPLATES):
                    row = group * TEMPLATES + t
                    if first + w < len(scores) and row < len(biases):
                        scores[first + w, row] = lane_sum(total[w * TEMPLATES + t]) + biases[row]


def score_lone_windows(
    reductions: Reductions,
    channels: int,
    taps: np.ndarray,
    scans: np.ndarray,
    constants: Constants,
    weights: np.ndarray,
    biases: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores[window, template]`."""
    features = aligned(CHUNK * (weights.shape[1] + 1) * LANES).reshape(CHUNK, -1)
    for first in range(0, len(scans), CHUNK):
        for w in range(min(CHUNK, len(scans) - first)):
            scan = scans[first + w]
            blocks = compute_blocks(reductions[reduction_number(scan)], channels, taps, scan, constants)
            pack(blocks, constants.blocks[1], features[w])
        multiply(features, weights, biases, scores[first : first + CHUNK])
