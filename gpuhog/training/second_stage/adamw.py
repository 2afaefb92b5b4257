"""Fitting a network by AdamW."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain
from operator import iadd

import numpy as np

from gpuhog.training.sampling.tables import rows
from gpuhog.training.second_stage.network import ConvNet, Linear, Minibatch

BATCH = 256
_PARTS = [slice(first, first + 32) for first in range(0, BATCH, 32)]
"""A part's patches stay in the cache. The parts are summed in order, so the number of threads changes nothing."""

_RATE = 3e-3
_WARM_UP = 0.05
_DECAY = 0.3
_MOMENTA = (0.9, 0.99)


def fit(
    network: ConvNet,
    draw: Callable[[int], Minibatch],
    steps: int,
    threads: int,
    on_step: Callable[[int], object] = lambda _: None,
) -> None:
    """Change the network's arrays in place. `draw(n)` gives n random boxes."""
    from threadpoolctl import threadpool_limits

    arrays = list(_arrays(network.layers))
    means, squares = ([np.zeros_like(array) for array in arrays] for _ in range(2))
    with ThreadPoolExecutor(threads) as executor, threadpool_limits(1, "blas"):
        for step in range(steps):
            rate, batch = _RATE * min((step + 1) / (_WARM_UP * steps), 1) * (1 - step / steps), draw(BATCH)
            parts = executor.map(network.gradients, [rows(batch, part) for part in _PARTS])
            gradients = [reduce(iadd, terms) for terms in zip(*map(_arrays, parts), strict=True)]
            for array, gradient, mean, square in zip(arrays, gradients, means, squares, strict=True):
                if array.ndim == 2:
                    array *= 1 - rate * _DECAY
                array -= _adam_step(gradient, mean, square, rate)
            on_step(step + 1)


def _arrays(layers: Iterable[Linear]) -> Iterator[np.ndarray]:
    return chain.from_iterable(layers)


def _adam_step(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float) -> np.ndarray:
    """All in place, which halves the time. The sums stand for the means: for these momenta their factors cancel."""
    mean *= _MOMENTA[0]
    mean += gradient
    square *= _MOMENTA[1]
    square += np.square(gradient, out=gradient)
    step = np.sqrt(square, out=gradient)
    step += 1e-5
    np.divide(mean, step, out=step)
    step *= rate
    return step
