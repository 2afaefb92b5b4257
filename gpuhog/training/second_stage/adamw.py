"""Fitting a network by AdamW."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain
from operator import iadd

import numpy as np

from gpuhog import blas
from gpuhog.backends import Device
from gpuhog.training.sampling.tables import rows
from gpuhog.training.second_stage.network import ConvNet, Linear, Minibatch

BATCH_SIZE = 256
_PARTS = [slice(first, first + 32) for first in range(0, BATCH_SIZE, 32)]
"""For convolutions on a CPU, a minibatch is split into parts that fit the cache. Their gradients are summed in order,
so the number of threads does not change the result."""

LEARNING_RATE = 3e-3
_WARM_UP = 0.05  # the share of the steps in which the rate rises, before it falls linearly to 0
_WEIGHT_DECAY = 0.3
_BETAS = (0.9, 0.99)


def fit(
    network: ConvNet,
    draw: Callable[[int], Minibatch],
    steps: int,
    device: Device,
    threads: int,
    on_step: Callable[[int], object] = lambda _: None,
    top_rate: float = LEARNING_RATE,
) -> ConvNet:
    """`draw(n)` gives a random minibatch of n samples. That and both networks are in main memory."""
    network = network._replace(layers=[Linear(*(device.to_device(a.copy()) for a in each)) for each in network.layers])
    arrays = list(chain.from_iterable(network.layers))
    means, squares = ([np.zeros_like(array) for array in arrays] for _ in range(2))
    parts = _PARTS if network.sweeps and not device.runtime else [slice(None)]
    with ThreadPoolExecutor(threads) as executor, blas.limited(1):
        map_parts = executor.map if min(threads, len(parts)) > 1 else map
        for step in range(steps):
            rate = top_rate * min((step + 1) / (_WARM_UP * steps), 1) * (1 - step / steps)
            batch = Minibatch(*map(device.to_device, draw(BATCH_SIZE)))
            by_part = map_parts(network.gradients, [rows(batch, part) for part in parts])
            gradients = [reduce(iadd, terms) for terms in zip(*map(chain.from_iterable, by_part), strict=True)]
            for array, gradient, mean, square in zip(arrays, gradients, means, squares, strict=True):
                if array.ndim == 2:  # weights decay, and biases do not
                    array *= 1 - rate * _WEIGHT_DECAY
                array -= _adam_step(gradient, mean, square, rate)
            on_step(step + 1)
    return network._replace(layers=[Linear(*map(device.to_host, each)) for each in network.layers])


def _adam_step(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float) -> np.ndarray:
    """Update the two moments, and give the step. Working in place halves the time, and overwrites `gradient`.

    Adam scales each new term by 1 - beta. That is left out: it would scale the step by 0.1 / sqrt(0.01), which is 1.
    """
    mean *= _BETAS[0]
    mean += gradient
    square *= _BETAS[1]
    square += np.square(gradient, out=gradient)
    step = np.sqrt(square, out=gradient)
    step += 1e-5
    np.divide(mean, step, out=step)
    step *= rate
    return step
