"""Training the refiner: box regression and, given enough objects, a small network that rescores hits."""

import warnings
from dataclasses import replace

import numpy as np

from gpuhog.backends import Layer, Refiner
from gpuhog.detection.model import Model
from gpuhog.geometry import DalalTriggs, Descriptor
from gpuhog.training import negatives
from gpuhog.training.context import TrainingContext
from gpuhog.training.regression import BoxRegressor
from gpuhog.training.templates import FirstStage
from gpuhog.training.views import Jitter, sample_views

_GATE = -0.85
_UNITS = 32
_EPOCHS = 12
_BYTES_PER_VALUE = 16
_MOST_VIEWS = 24_000


def train_refiner(context: TrainingContext, first: FirstStage, rescoring: bool) -> Model:
    descriptor = context.layout.hog.descriptor
    if rescoring and isinstance(descriptor, DalalTriggs):
        descriptor = replace(descriptor, signed=True, bins=18)  # the scan's view, and which side of an edge is darker
    rows = context.memory // (_BYTES_PER_VALUE * descriptor.length)
    refiner = Refiner(descriptor, _GATE, _regression(context, descriptor, min(rows, _MOST_VIEWS // 2)))
    if rescoring:
        hidden, output = _network(context, first, refiner, rows)
        refiner = replace(refiner, hidden=hidden, output=output)
    return replace(first.model, refiner=refiner)


def _regression(context: TrainingContext, descriptor: Descriptor, count: int) -> Layer:
    from sklearn.linear_model import Ridge

    views = sample_views(context, "boxes", descriptor, count, Jitter(0.9, 0.14))
    ridge, fitted = Ridge(alpha=descriptor.length / 150, solver="lsqr", tol=1e-3, copy_X=False), []
    for pose in range(len(context.layout.poses)):
        own = views.poses == pose
        fitted.append(BoxRegressor(ridge).fit(views.features[own], views.offsets[own]).regressor_)
    weights, biases = np.vstack([each.coef_ for each in fitted]), np.hstack([each.intercept_ for each in fitted])
    return Layer.checked(weights, biases, descriptor.length)


def _network(
    context: TrainingContext, first: FirstStage, refiner: Refiner, rows: int
) -> tuple[Layer, Layer] | tuple[None, None]:
    """One network tells the labels from each other and from the scan's mistakes. Class 0 is the background."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    poses, length = context.layout.poses, refiner.descriptor.length
    views = sample_views(
        context, "second stage", refiner.descriptor, min(rows * 2 // 5, _MOST_VIEWS), Jitter(0.25, 0.04)
    )
    pool = negatives.Pool(rows - len(views.poses))
    for number in (1, 2):
        mirrored = number == 2 and any(pose.flipped is not False for pose in poses)
        model = replace(first.model, refiner=refiner)
        negatives.add_mistakes(context, f"second stage, negatives {number}", model, pool, mirrored)
    found = pool.all()
    labels = list(dict.fromkeys(pose.label for pose in poses))
    pose_classes = np.array([labels.index(pose.label) + 1 for pose in poses])
    features = np.concatenate([views.features, found.features[found.poses.all(axis=1)]])
    classes = np.pad(pose_classes[views.poses], (0, len(features) - len(views.poses)))
    del views, found, pool
    if np.count_nonzero(classes == 0) < 10:
        return None, None  # the scan makes no mistakes to learn from

    context.progress("fitting the second stage", 0, 1)
    mean = features.mean(axis=0)
    features -= mean
    network = MLPClassifier(
        _UNITS, alpha=0.3, batch_size=min(128, len(classes)), max_iter=_EPOCHS, random_state=context.seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(features, classes)
    (inner, outer), (inner_biases, outer_biases) = network.coefs_, network.intercepts_
    if len(labels) > 1:  # the log-odds against the background
        outer, outer_biases = outer[:, 1:] - outer[:, :1], outer_biases[1:] - outer_biases[0]

    # Onto the SVM's scale: objects and background get the mean scores that it gives them.
    odds = np.maximum(features @ inner + inner_biases, 0) @ outer + outer_biases
    low, high = odds[classes == 0].max(axis=1).mean(), odds[classes > 0, classes[classes > 0] - 1].mean()
    scale = (first.object_score - first.background_score) / max(high - low, 1)
    biases = (outer_biases - low) * scale + first.background_score
    context.progress("fitting the second stage", 1, 1)
    hidden = Layer.checked(inner.T, inner_biases - mean @ inner, length)
    return hidden, Layer.checked(outer.T[pose_classes - 1] * scale, biases[pose_classes - 1], _UNITS)
