"""Fitting a network: the weights of its hidden layers by Muon, and the rest by AdamW.

Muon (Jordan and others, 2024) steps equally far along every direction of a weight matrix's momentum, strong or weak.
That reaches AdamW's accuracy on half the samples, in a third of the time.
"""

from collections.abc import Callable
from functools import reduce
from itertools import chain
from operator import iadd

import numpy as np

from gpuhog import blas
from gpuhog.backends import Device
from gpuhog.pool import Pool
from gpuhog.training.sampling.tables import rows
from gpuhog.training.second_stage.network import ConvNet, Linear, Minibatch

BATCH_SIZE = 128
_PARTS = [slice(first, first + 32) for first in range(0, BATCH_SIZE, 32)]
"""For convolutions on a CPU, a minibatch is split into parts that fit the cache. Their gradients are summed in order,
so the number of threads does not change the result."""

_MUON_RATE, _ADAM_RATE = 0.03, 0.003
_WARM_UP = 0.05  # the share of the steps in which the rates rise, before they fall linearly to 0
_WEIGHT_DECAY = 0.0015  # in a step at the top rate
_BETAS = (0.9, 0.99)

_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
"""The coefficients of the odd polynomial that Muon applies to singular values. It drives them all to about 1."""


class _Muon:
    def __init__(self, weights: np.ndarray) -> None:
        inputs, outputs = weights.shape
        self._momentum, self._rate = np.zeros_like(weights), _MUON_RATE * max(outputs / inputs, 1) ** 0.5

    def step(self, gradient: np.ndarray) -> np.ndarray:
        self._momentum *= _BETAS[0]
        self._momentum += gradient
        return self._rate * orthogonalised(gradient + _BETAS[0] * self._momentum)


class _Adam:
    def __init__(self, array: np.ndarray) -> None:
        self._mean, self._square = np.zeros_like(array), np.zeros_like(array)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Adam scales each new term by 1 - beta. That is left out, since 0.1 / sqrt(0.01) leaves the step as it is."""
        self._mean = _BETAS[0] * self._mean + gradient
        self._square = _BETAS[1] * self._square + np.square(gradient)
        return _ADAM_RATE * self._mean / (np.sqrt(self._square) + 1e-5)


def orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """With the same singular vectors, and singular values of about 1. It is quickest if the columns are few."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (np.sqrt(np.square(matrix).sum()) + 1e-9)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix.T @ matrix
        matrix = linear * matrix + matrix @ (cubic * gram + quintic * (gram @ gram))
    return matrix


def fit(
    network: ConvNet,
    draw: Callable[[int], Minibatch],
    steps: int,
    device: Device,
    threads: int,
    on_step: Callable[[int], object] = lambda _: None,
    top_rate: float = 1.0,
) -> ConvNet:
    """`draw(n)` gives a random minibatch of n samples. That and both networks are in main memory.

    `top_rate` is a share of the usual learning rates.
    """
    network = network._replace(layers=[Linear(*(device.to_device(a.copy()) for a in each)) for each in network.layers])
    arrays, output_weights = list(chain.from_iterable(network.layers)), network.layers[-1].weights
    rules = [_Muon(array) if array.ndim == 2 and array is not output_weights else _Adam(array) for array in arrays]
    parts = _PARTS if network.sweeps and not device.runtime else [slice(None)]
    with blas.limited(1):
        for step in range(steps):
            rate = top_rate * min((step + 1) / (_WARM_UP * steps), 1) * (1 - step / steps)
            batch = Minibatch(*map(device.to_device, draw(BATCH_SIZE)))
            by_part = Pool(threads).map(network.gradients, [rows(batch, part) for part in parts])
            gradients = [reduce(iadd, terms) for terms in zip(*map(chain.from_iterable, by_part), strict=True)]
            for array, gradient, rule in zip(arrays, gradients, rules, strict=True):
                if array.ndim == 2:  # weights decay, and biases do not
                    array *= 1 - rate * _WEIGHT_DECAY
                array -= rate * rule.step(gradient)
            on_step(step + 1)
    return network._replace(layers=[Linear(*map(device.to_host, each)) for each in network.layers])
