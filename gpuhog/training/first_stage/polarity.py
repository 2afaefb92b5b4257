"""Whether it matters which side of an edge is darker. In a face it does; in clothes of any colour it does not."""

import logging
from dataclasses import replace

import numpy as np

from gpuhog.geometry import DalalTriggs
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.positives import Jitter, positive_windows

log = logging.getLogger(__name__)

_OBJECTS = 200
_AGREEMENT = 0.07


def with_polarity(context: TrainingContext) -> TrainingContext:
    """With signed gradients, if different objects agree in the signs of theirs."""
    hog, poses = context.spec.hog, context.spec.poses
    assert isinstance(hog.descriptor, DalalTriggs)
    probe = replace(hog.descriptor, signed=True, bins=8)
    views = positive_windows(
        context, "a first look", min(context.positive_count, _OBJECTS * len(poses)), Jitter(0, 0), probe
    )
    opposite = views.features.reshape(len(views.poses), -1, 2, 4)
    signs = (opposite[:, :, 0] - opposite[:, :, 1]).reshape(len(opposite), -1)
    signs /= np.maximum(np.linalg.norm(signs, axis=1, keepdims=True), 1e-9)
    groups = [signs[views.poses == pose] for pose in range(len(poses))]
    # The mean cosine between two objects of a pose, from the length of their sum.
    pairs = sum(len(group) * (len(group) - 1) for group in groups)
    agreement = sum(np.square(group.sum(axis=0)).sum() - np.square(group).sum() for group in groups) / max(pairs, 1)
    log.debug("The objects' edges agree in sign by %.3f.", agreement)
    signed = replace(hog, descriptor=replace(hog.descriptor, signed=True))
    return replace(context, spec=replace(context.spec, hog=signed)) if agreement > _AGREEMENT else context
