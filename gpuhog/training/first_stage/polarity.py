"""Choosing signed or unsigned gradients. Which side of an edge is darker matters in a face, but not in clothes."""

import logging
from dataclasses import replace

import numpy as np

from gpuhog.geometry import DalalTriggs
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.positives import Jitter, positive_windows

log = logging.getLogger(__name__)

_OBJECTS = 200  # the most to look at, for each pose
_LEAST_AGREEMENT = 0.07  # as a mean cosine


def with_polarity(context: TrainingContext) -> TrainingContext:
    """Switch to signed gradients, if different objects agree on which side of each edge is darker."""
    hog, poses = context.spec.hog, context.spec.poses
    assert isinstance(hog.descriptor, DalalTriggs)
    probe = replace(hog.descriptor, signed=True, bins=8)
    count = min(context.object_count, _OBJECTS * len(poses))
    positives = positive_windows(context, "a first look", count, Jitter(0, 0), probe)
    opposite = positives.features.reshape(len(positives.poses), -1, 2, 4)  # bins n and n + 4 point opposite ways
    signs = (opposite[:, :, 0] - opposite[:, :, 1]).reshape(len(opposite), -1)
    signs /= np.maximum(np.linalg.norm(signs, axis=1, keepdims=True), 1e-9)
    groups = [signs[positives.poses == pose] for pose in range(len(poses))]
    # The mean cosine between two objects of a pose, from the length of their sum.
    pairs = sum(len(group) * (len(group) - 1) for group in groups)
    agreement = sum(np.square(group.sum(axis=0)).sum() - np.square(group).sum() for group in groups) / max(pairs, 1)
    log.debug("The objects' edges agree in sign by %.3f.", agreement)
    signed = replace(hog, descriptor=replace(hog.descriptor, signed=True))
    return replace(context, spec=replace(context.spec, hog=signed)) if agreement > _LEAST_AGREEMENT else context
