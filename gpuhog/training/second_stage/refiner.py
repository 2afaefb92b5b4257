"""Training the refiner: a network that rescores the candidates and fits their boxes, or else box regression alone."""

import math
from dataclasses import replace

import numpy as np

from gpuhog.backends import Layer, Refiner
from gpuhog.boxes import sides
from gpuhog.detection.model import MARGIN, Model
from gpuhog.features import HOG
from gpuhog.geometry import Grid
from gpuhog.training.context import TrainingContext
from gpuhog.training.first_stage.templates import FirstStage
from gpuhog.training.sampling.positives import Jitter, positive_windows
from gpuhog.training.second_stage.encoding import COLOUR_GRID, Encoding, as_layer
from gpuhog.training.second_stage.network import Linear
from gpuhog.training.second_stage.rescoring import with_network
from gpuhog.training.second_stage.samples import Sampler

_CELL, _BINS = 4, 12
_REGRESSION_CELLS, _REGRESSION_CONTEXT = 80, 1.3
_NETWORK_CELLS, _NETWORK_CONTEXT = 165, 1.45
"""On Pascal VOC's people, half as many cells lost 0.04 of AP50."""

_LEAST_NETWORK_SIDE = 9
"""In cells: the convolutions leave one point of so many."""

_RIDGE = 2.0
"""Times the variance of a row of inputs. A quarter of that lost much AP75 with four photos, and four times a little."""

_WIDE_JITTER = Jitter(shift=0.9, stretch=0.14, reshape=0.12, sharing=5)
_WIDER_JITTER = Jitter(shift=1.3, stretch=0.2, reshape=0.2, sharing=5)
"""Templates that cannot rule out the background also land further from the objects."""

_MOST_BOXES = 24_000
_BYTES_PER_VALUE = 16
"""An input of the regression as it is kept, joined and gathered, and in float32 with its Gram matrix."""


def train_refiner(context: TrainingContext, first: FirstStage, rescoring: bool, like: Refiner | None) -> Model:
    """The network gets the same kinds of input as that of `like`, if there is one."""
    refiner = None
    if rescoring:
        sampler = _sampler(context, first, _network_cells(context), _NETWORK_CONTEXT)
        refiner = with_network(sampler, like)
    if refiner is None:
        sampler = _sampler(context, first, _regression_cells(context), _REGRESSION_CONTEXT)
        regression = _regression(sampler, first.converged)
        refiner = replace(sampler.refiner, regression=regression, colour_grid=(0, 0), gate=MARGIN + 0.15)
    return replace(first.model, refiner=refiner)


def _sampler(context: TrainingContext, first: FirstStage, cells: tuple[int, int], region: float) -> Sampler:
    """For regions of so many `cells`, which are `region` times as large as their boxes."""
    spec, descriptor = context.spec, context.spec.hog.descriptor
    if descriptor.takes_bytes:  # one that takes pixels as they are cannot share them with another
        descriptor = HOG.dalal_triggs(
            (cells[0] * _CELL, cells[1] * _CELL), cell=_CELL, bins=_BINS, signed=True
        ).descriptor
    unfitted = Refiner(
        descriptor,
        MARGIN,
        Layer.checked(np.zeros((4 * len(spec.poses), descriptor.length)), 0, descriptor.length),
        context=(1.0, 1.0) if spec.tight else (region, region),
        follows_box=True,
        votes=True,
        colour_grid=COLOUR_GRID if descriptor.takes_bytes else (0, 0),
        size_prior=spec.size_prior,
        # Where the templates like much of the background, only a cap keeps the second stage quick.
        least_candidates=512 if first.converged else 128,
        windows_per_candidate=64 if first.converged else 256,
    )
    sample = positive_windows(context, "a first look at boxes", 40, _WIDE_JITTER, descriptor).features
    # Templates that have converged know these photos, and score their background lower than that of new ones.
    gate = MARGIN - 0.2 * first.converged
    return Sampler(context, first.model, unfitted, Encoding.fitted(sample, Grid.of(descriptor)), gate)


def _region_aspect(context: TrainingContext) -> float:
    """Nearer a square than the objects, since a long one has less to tell along its length than across."""
    return math.exp(0.6 * np.log(np.divide(*sides(context.spec.boxes).T)).mean())


def _regression_cells(context: TrainingContext) -> tuple[int, int]:
    aspect = _region_aspect(context)
    down, across = (max(round(math.sqrt(_REGRESSION_CELLS * ratio)), 2) for ratio in (1 / aspect, aspect))
    return down, across


def _network_cells(context: TrainingContext) -> tuple[int, int]:
    """Odd numbers, so that pooling leaves out no block."""

    def odd(cells: float) -> int:
        return max(2 * int(cells // 2) + 1, _LEAST_NETWORK_SIDE)

    aspect = _region_aspect(context)
    shorter = odd(math.sqrt(_NETWORK_CELLS * min(aspect, 1 / aspect)))
    longer = odd(_NETWORK_CELLS / shorter)
    return (longer, shorter) if aspect < 1 else (shorter, longer)


def _regression(sampler: Sampler, converged: bool) -> Layer:
    context, encoding = sampler.context, sampler.encoding
    count = min(context.memory // (_BYTES_PER_VALUE * encoding.grid.length), _MOST_BOXES)
    samples = sampler.views("boxes", count, _WIDE_JITTER if converged else _WIDER_JITTER)
    blocks, fitted = samples.blocks.reshape(len(samples.poses), -1), []
    for pose in range(len(context.spec.poses)):
        own = samples.poses == pose
        fitted.append(_ridge(encoding.decode(blocks[own]), samples.offsets[own]))
    return as_layer(encoding.plain(Linear(*map(np.hstack, zip(*fitted, strict=True)))))


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> Linear:
    """scikit-learn would do the same, but takes longer to import than a few photos to learn."""
    import scipy.linalg

    (count, length), input_mean, target_mean = inputs.shape, inputs.mean(axis=0), targets.mean(axis=0)
    inputs -= input_mean
    targets = targets - target_mean
    gram = inputs @ inputs.T if count < length else inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += _RIDGE * length
    factor = scipy.linalg.cho_factor(gram, overwrite_a=True)
    if count < length:
        weights = inputs.T @ scipy.linalg.cho_solve(factor, targets)
    else:
        weights = scipy.linalg.cho_solve(factor, inputs.T @ targets)
    return Linear(weights, target_mean - input_mean @ weights)
