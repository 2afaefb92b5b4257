"""Box regression: ridge regression from a jittered box's features to the offsets that lead back to its object."""

from dataclasses import replace

import numpy as np

from gpuhog.backends import Device
from gpuhog.backends.refiners import BoxRegression
from gpuhog.detection.model import MARGIN
from gpuhog.training.sampling.positives import Jitter
from gpuhog.training.second_stage.encoding import as_layer
from gpuhog.training.second_stage.network import Linear
from gpuhog.training.second_stage.samples import Sampler

WIDE_JITTER = Jitter(shift=0.9, scale=0.14, aspect=0.12, per_patch=5)
_WIDER_JITTER = Jitter(shift=1.3, scale=0.2, aspect=0.2, per_patch=5)
"""For templates whose mining did not converge, since their hits also land further from the objects."""

_PENALTY = 2.0
"""For each input. A quarter of it lost much AP75 with four photos, and four times as much lost a little."""

_MOST_BOXES = 24_000
_BYTES_PER_VALUE = 16
"""The memory for one input of one box: its copies in bytes, its copy in float32, and its share of the Gram matrix."""


def train_box_regression(sampler: Sampler, converged: bool) -> BoxRegression:
    context, encoding = sampler.context, sampler.encoding
    count = min(context.memory // (_BYTES_PER_VALUE * encoding.grid.length), _MOST_BOXES)
    samples = sampler.positives("boxes", count, WIDE_JITTER if converged else _WIDER_JITTER)
    blocks, fitted = samples.blocks.reshape(len(samples.poses), -1), []
    for pose in range(len(context.spec.poses)):
        own = samples.poses == pose
        fitted.append(_ridge(encoding.decode(blocks[own]), samples.offsets[own], context.backend.device))
    layer = as_layer(encoding.folded_into(Linear(*map(np.hstack, zip(*fitted, strict=True)))))
    return BoxRegression(replace(sampler.proposals, gate=MARGIN + 0.15), layer)


def _ridge(inputs: np.ndarray, targets: np.ndarray, device: Device) -> Linear:
    """As scikit-learn's `Ridge`, which is slow to import. With fewer samples than inputs, it solves the dual."""
    import scipy.linalg

    (count, length), input_mean, target_mean = inputs.shape, inputs.mean(axis=0), targets.mean(axis=0)
    inputs -= input_mean
    targets = targets - target_mean
    on_device = device.to_device(inputs)  # the Gram matrix is nearly all of the work
    gram = device.to_host(on_device @ on_device.T if count < length else on_device.T @ on_device)
    gram[np.diag_indices_from(gram)] += _PENALTY * length
    factor = scipy.linalg.cho_factor(gram, overwrite_a=True)
    if count < length:
        weights = inputs.T @ scipy.linalg.cho_solve(factor, targets)
    else:
        weights = scipy.linalg.cho_solve(factor, inputs.T @ targets)
    return Linear(weights, target_mean - input_mean @ weights)
