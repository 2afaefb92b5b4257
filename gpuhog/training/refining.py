"""Training the refiner: box regression and, given enough objects, a network that rescores the candidates."""

import math
from dataclasses import replace

import numpy as np

from gpuhog.backends import Layer, Refiner
from gpuhog.boxes import sides
from gpuhog.detection.model import MARGIN, Model
from gpuhog.features import HOG
from gpuhog.geometry import Descriptor
from gpuhog.training.context import TrainingContext
from gpuhog.training.encoding import COLOUR_GRID, EXTRAS, Encoding
from gpuhog.training.lessons import Teacher
from gpuhog.training.rescoring import with_network
from gpuhog.training.templates import FirstStage
from gpuhog.training.views import Jitter, window_views

_CELL, _CELLS, _BINS = 4, 80, 12
"""Of a region. On Pascal VOC's people, 64 cells were worse, and 18 bins no better."""

_RIDGE = 2.0
"""Times the variance of a row of inputs. A quarter of that lost much AP75 with four photos, and four times a little."""

_CONTEXT = 1.3
_WIDE_JITTER = Jitter(shift=0.9, stretch=0.14, reshape=0.12, sharing=5)
_WIDER_JITTER = Jitter(shift=1.3, stretch=0.2, reshape=0.2, sharing=5)
"""Templates that cannot rule out the background also land further from the objects."""

_MOST_BOXES = 24_000
_BYTES_PER_VALUE = 16
"""An input of the regression as it is kept, joined and gathered in float16, and in float32 with its Gram matrix."""


def train_refiner(context: TrainingContext, first: FirstStage, rescoring: bool, like: Refiner | None) -> Model:
    """The network gets the same kinds of input as that of `like`, if there is one."""
    layout, descriptor = context.layout, _descriptor(context)
    poses = len(layout.poses)
    sample = _sample(context, descriptor)
    unfitted = Refiner(
        descriptor,
        MARGIN,
        Layer.checked(np.zeros((4 * poses, descriptor.length)), 0, descriptor.length),
        context=(1.0, 1.0) if layout.tight else (_CONTEXT, _CONTEXT),
        follows_box=True,
        votes=True,
        colour_grid=COLOUR_GRID if descriptor.takes_bytes else (0, 0),
        size_prior=layout.size_prior,
        # Where the templates like much of the background, only a cap keeps the second stage quick.
        least_candidates=512 if first.converged else 128,
        windows_per_candidate=64 if first.converged else 256,
    )
    # Templates that have converged know these photos, and score their background lower than that of new ones.
    gate = MARGIN - 0.2 * first.converged
    teacher = Teacher(context, first.model, unfitted, Encoding.fitted(sample, descriptor.block_length), gate)
    teacher = replace(teacher, refiner=replace(unfitted, regression=_regression(teacher, first.converged)))
    without_network = replace(teacher.refiner, colour_grid=(0, 0), gate=MARGIN + 0.15)
    return replace(first.model, refiner=(rescoring and with_network(teacher, like)) or without_network)


def _descriptor(context: TrainingContext) -> Descriptor:
    """It tells which side of an edge is darker. One that takes pixels as they are cannot share them with another."""
    layout = context.layout
    if not layout.hog.descriptor.takes_bytes:
        return layout.hog.descriptor
    aspect = math.exp(np.log(np.divide(*sides(layout.boxes).T)).mean())
    aspect **= 0.6  # a long object has less to tell along its length than across
    down, across = (max(round(math.sqrt(_CELLS * ratio)), 2) for ratio in (1 / aspect, aspect))
    return HOG.dalal_triggs((down * _CELL, across * _CELL), cell=_CELL, bins=_BINS, signed=True).descriptor


def _sample(context: TrainingContext, descriptor: Descriptor) -> np.ndarray:
    """Enough descriptors to show how the values of a block vary."""
    return window_views(context, "a first look at boxes", 40, _WIDE_JITTER, descriptor).features


def _regression(teacher: Teacher, converged: bool) -> Layer:
    context, encoding = teacher.context, teacher.encoding
    count = min(context.memory // (_BYTES_PER_VALUE * encoding.length), _MOST_BOXES)
    lessons = teacher.views("boxes", count, _WIDE_JITTER if converged else _WIDER_JITTER)
    weights, biases = np.zeros((encoding.length, len(context.layout.poses), 4)), []
    for pose in range(len(context.layout.poses)):
        own = lessons.poses == pose
        weights[:-EXTRAS, pose], bias = _ridge(lessons.inputs[own, :-EXTRAS].astype(np.float32), lessons.offsets[own])
        biases.append(bias)
    return encoding.layer(weights.reshape(encoding.length, -1), np.ravel(biases), np.empty(0, int))


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases. scikit-learn would do the same, but takes longer to import than a few photos to learn."""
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
    return weights, target_mean - input_mean @ weights
