"""Training the network that rescores candidates: choosing its extra inputs, fitting it, and making it a `Network`."""

import logging
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from gpuhog.backends.refiners import OUTPUTS, Convolution, Network
from gpuhog.boxes import sides
from gpuhog.geometry import Grid, Sweep
from gpuhog.training.context import TrainingContext
from gpuhog.training.second_stage import optimiser
from gpuhog.training.second_stage.encoding import (
    COLOUR,
    COLOUR_GRID,
    EXTRAS,
    PLACE,
    SHAPE,
    Encoding,
    as_layer,
    with_extras,
)
from gpuhog.training.second_stage.network import OFFSET_SCALE, ConvNet, Linear
from gpuhog.training.second_stage.rare_colour import recolour_some
from gpuhog.training.second_stage.samples import Sampler
from gpuhog.training.second_stage.training_set import GOING_ON_EFFORT, TrainingSet, gather, impute_for_crops

log = logging.getLogger(__name__)

_CONVOLUTIONS = [(1, False, 32), (3, True, 32), (3, False, 64)]
"""Each one's side, whether it pools, and its channels. They add about 0.06 of AP50 on Pascal VOC's people."""

_UNITS = 96
_EPOCHS = 2.25
_LEAST_STEPS = 250
_GOING_ON_RATE = 0.15
"""At 0.5, a network for Pascal VOC's cars forgot its earlier photos, and lost 0.07 of AP50."""

_SCAN_WEIGHT = 0.2  # the first stage's share of the final score
_ODDS_PER_SCORE = 3.5
"""Puts log-odds on the SVM's scale. A window at its margin of -1 is an object 3% of the time: log-odds of -3.5."""

_ABLATION_STEPS, _ABLATION_UNITS, _ABLATION_TESTS = 250, 32, 4000
_USEFUL_LOSS_RATIO = 0.99
"""Colour is used if it brings the loss on unseen photos down to this share."""

_WIDE_RANGE = 2.5
"""Of the objects' sizes, from the 10th to the 90th percentile. Cells, cars from above and defects span less than 2, and
things in everyday photos more than 3."""


class FittedNetwork(NamedTuple):
    """A network in the form that training can go on from. `as_refiner` converts it for detection."""

    network: ConvNet
    encoding: Encoding
    extras: np.ndarray  # the extra inputs that it sees
    learned: frozenset[int]  # the numbers of its examples


def train_network(sampler: Sampler, earlier: FittedNetwork | None) -> FittedNetwork | None:
    """A new network, or the `earlier` one fitted further. None if there are almost no false positives to learn from."""
    context, grid, effort = sampler.context, sampler.encoding.grid, GOING_ON_EFFORT if earlier else 1
    data = gather(sampler, earlier.learned if earlier else frozenset())
    samples = data.samples
    if np.count_nonzero(~samples.on_object & ~context.is_crop[samples.examples]) < 10:
        return earlier
    impute_for_crops(context, samples)
    if context.spec.rare_colour:
        recolour_some(context, samples)

    steps = int(max(len(samples.ious) * _EPOCHS / optimiser.BATCH_SIZE, effort * _LEAST_STEPS))
    step = "fitting the second stage"
    random = context.random(step)
    if earlier:
        network, extras = earlier.network, earlier.extras
    else:
        sweeps = [] if sampler.proposals.descriptor.windows_are_crops else Sweep.chain(grid, _CONVOLUTIONS)
        network = ConvNet.random(grid, sweeps, EXTRAS, _UNITS, len(context.spec.labels), random)
        extras = _chosen_extras(data)
    oversampled = np.flatnonzero(samples.on_object[: data.candidates])  # candidates on objects are drawn twice as often
    draw = partial(data.random_batch, np.append(np.arange(len(samples.ious)), oversampled), extras, random)
    rate = _GOING_ON_RATE if earlier else 1
    network = optimiser.fit(
        network,
        draw,
        steps,
        context.backend.device,
        context.threads,
        lambda done: context.progress(step, done, steps),
        rate,
    )
    return FittedNetwork(network, sampler.encoding, extras, frozenset(dict(context.training_examples)))


def _chosen_extras(data: TrainingSet) -> np.ndarray:
    """A label's templates share the network's outputs, so only a box's shape tells it how to fit that box."""
    context, spec = data.sampler.context, data.sampler.context.spec
    has_colour = data.sampler.proposals.descriptor.takes_bytes
    chosen = [COLOUR] if has_colour and (spec.rare_colour or _colour_helps(data)) else []
    if _has_many_sizes(context):
        chosen.append(PLACE)
    if len({(pose.label, pose.aspect) for pose in spec.poses}) > len(spec.labels):
        chosen.append(np.array([SHAPE]))
    return np.unique(np.concatenate([np.empty(0, int), *chosen]))


def _has_many_sizes(context: TrainingContext) -> bool:
    """Then size and place tell much: raccoons lose 0.15 of AP50 without them. Objects of one size would only teach the
    network to refuse any other magnification."""
    boxes = np.vstack([each.boxes[~each.ignored] for _, each in context.training_examples if not each.crop])
    if not len(boxes):
        return False
    small, large = np.percentile(np.sqrt(sides(boxes).prod(axis=1)), [10, 90])
    return bool(large > _WIDE_RANGE * small)


def as_refiner(sampler: Sampler, network: ConvNet, extras: np.ndarray) -> Network:
    """The network as detection runs it: on raw inputs, with unscaled offsets and a score for each template."""
    *filters, hidden, output = network.layers
    layers = [*filters, hidden._replace(weights=hidden.weights[:-EXTRAS])]
    layers[0] = sampler.encoding.folded_into(layers[0])
    *filters, hidden_without_extras = layers
    columns = OUTPUTS * sampler.context.spec.label_numbers[:, None] + np.arange(OUTPUTS)  # [template, output]
    scales = np.tile(np.array([OFFSET_SCALE] * 4 + [_ODDS_PER_SCORE], np.float32), len(columns))
    raw_grid = Grid.of(sampler.proposals.descriptor)
    sweeps = Sweep.chain(raw_grid, [(each.side, each.pools, each.channels) for each in network.sweeps])
    return Network(
        sampler.proposals,
        convolutions=tuple(map(Convolution, map(as_layer, filters), sweeps)),
        hidden=as_layer(with_extras(hidden_without_extras, hidden.weights[-EXTRAS:], extras)),
        output=as_layer(Linear(*(array[..., columns.ravel()] / scales for array in output))),
        scan_weight=_SCAN_WEIGHT,
        sees_place=SHAPE in extras,
        colour_grid=COLOUR_GRID if COLOUR[0] in extras else (0, 0),
        usual_frame=sampler.usual_frame,
    )


def _colour_helps(data: TrainingSet) -> bool:
    """By a small network with it and one without, which are tested on every fourth image."""
    context, samples = data.sampler.context, data.samples
    step, unseen = "choosing the second stage's inputs", np.isin(samples.examples, np.unique(samples.examples)[::4])
    tested = unseen.copy()
    if samples.on_object[: data.candidates].any():
        tested[data.candidates :] = False  # real candidates are a fairer test than jittered positives
    if unseen.all() or not samples.on_object[tested].any():
        return False
    test = context.random(step).permutation(np.flatnonzero(tested))[:_ABLATION_TESTS]
    tests, losses = np.array_split(test, len(test) // optimiser.BATCH_SIZE + 1), []
    for done, extras in enumerate([np.empty(0, int), COLOUR]):
        context.progress(step, done, 2)
        random = context.random(step)  # the same draws each time, so that only the inputs differ
        small = ConvNet.random(
            data.sampler.encoding.grid, [], EXTRAS, _ABLATION_UNITS, len(context.spec.labels), random
        )
        draw = partial(data.random_batch, np.flatnonzero(~unseen), extras, random)
        small = optimiser.fit(small, draw, _ABLATION_STEPS, context.backend.device, context.threads)
        losses.append(fmean(small.cross_entropy(data.batch(part, extras)) for part in tests))
    context.progress(step, 2, 2)
    plain, with_colour = losses
    log.debug("The trial loss is %.4f, and with colour %.4f.", plain, with_colour)
    return with_colour < _USEFUL_LOSS_RATIO * plain
