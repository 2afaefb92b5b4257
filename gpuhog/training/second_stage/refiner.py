"""Choosing what the second stage looks at, and training one of its two kinds: a network, or box regression alone."""

import math
from dataclasses import replace

import numpy as np

from gpuhog.backends import Layer
from gpuhog.backends.refiners import OUTPUTS, Network, Proposals
from gpuhog.boxes import sides
from gpuhog.detection.model import MARGIN, Model
from gpuhog.features import HOG
from gpuhog.geometry import Grid, Size
from gpuhog.training.context import TrainingContext
from gpuhog.training.first_stage.templates import FirstStage
from gpuhog.training.sampling.positives import positive_windows
from gpuhog.training.second_stage.box_regression import WIDE_JITTER, train_box_regression
from gpuhog.training.second_stage.encoding import Encoding
from gpuhog.training.second_stage.rescoring import FittedNetwork, as_refiner, train_network
from gpuhog.training.second_stage.samples import Sampler

_CELL, _BINS = 4, 12
_REGRESSION_CELLS, _REGRESSION_CONTEXT = 80, 1.3
_NETWORK_CELLS, _NETWORK_CONTEXT = 165, 1.45
"""A region's area in cells, and its sides as multiples of the box's. On Pascal VOC's people, half as many cells for
the network lost 0.04 of AP50."""

_LEAST_NETWORK_SIDE = 9
"""In cells. The convolutions reduce a side of this length to a single point."""

_MEASURED_PHOTOS = 25


def train_refiner(
    context: TrainingContext, first: FirstStage, network: bool, earlier: FittedNetwork | None
) -> tuple[Model, FittedNetwork | None]:
    """The whole model, and its network if it has one. That goes on from an `earlier` one."""
    if network:
        sampler = _sampler(context, first, _network_cells(context), _NETWORK_CONTEXT)
        sampler = replace(sampler, usual_frame=_usual_frame(context))
        if earlier:
            sampler = replace(sampler, encoding=earlier.encoding)
        if fitted := train_network(sampler, earlier):
            return replace(first.model, refiner=as_refiner(sampler, fitted.network, fitted.extras)), fitted
    sampler = _sampler(context, first, _regression_cells(context), _REGRESSION_CONTEXT)
    return replace(first.model, refiner=train_box_regression(sampler, first.converged)), None


def with_lower_scores(network: Network, amount: float) -> Network:
    """The same boxes in the same order, with each final score lowered by `amount`."""
    is_score = np.arange(len(network.output)) % OUTPUTS == OUTPUTS - 1
    biases = network.output.biases - is_score * amount / (1 - network.scan_weight)
    return replace(network, output=Layer.checked(network.output.weights, biases, len(network.hidden)))


def _sampler(context: TrainingContext, first: FirstStage, cells: tuple[int, int], region: float) -> Sampler:
    """For regions of so many `cells`, which are `region` times as large as their boxes."""
    spec, descriptor = context.spec, context.spec.hog.descriptor
    if descriptor.takes_bytes:  # otherwise it reads unconverted pixels, and the second stage must use the same one
        window = cells[0] * _CELL, cells[1] * _CELL
        descriptor = HOG.dalal_triggs(window, cell=_CELL, bins=_BINS, signed=True).descriptor
    proposals = Proposals(
        descriptor,
        gate=MARGIN,
        context=(1.0, 1.0) if spec.tight else (region, region),
        size_prior=spec.size_prior,
        # Where the templates fire on much of the background, only a cap keeps the second stage quick.
        least_candidates=512 if first.converged else 128,
        windows_per_candidate=64 if first.converged else 256,
    )
    sample = positive_windows(context, "a first look at boxes", 40, WIDE_JITTER, descriptor).features
    # Converged templates score the training photos' background lower than that of new photos, so the gate is lowered.
    gate = MARGIN - 0.2 * first.converged
    return Sampler(context, first.model, proposals, Encoding.fitted(sample, Grid.of(descriptor)), gate)


def _usual_frame(context: TrainingContext) -> Size:
    """The median size of the photos. Kept-out ones count too, so that a network which goes on sees places as before."""
    photos = np.flatnonzero(~context.is_crop).tolist()
    sizes = [context.pixels(number).shape[:2] for number in photos[:: len(photos) // _MEASURED_PHOTOS + 1]]
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    return height, width


def _region_aspect(context: TrainingContext) -> float:
    """Width over height. It is nearer 1 than the objects', since a long object has less detail along than across it."""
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
