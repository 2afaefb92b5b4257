"""Fitting a linear SVM where its features are: by cuML if that is a GPU and cuML is there, and otherwise by L-BFGS."""

import logging
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.arrays import Array, gpu_of, to_numpy

log = logging.getLogger(__name__)

BYTES_PER_VALUE = 14
"""A feature in float32 as it is kept, as it is picked out and as it is gathered, and some slack."""

_MOST_STEPS = 100
_SETTLED = 1e-4
"""A step that lowers the loss by less than this share is the last. It usually takes 15 to 40."""

_ERRORS_ONLY = 2
"""cuML's level of logging. At its default, the solver prints warnings to standard output, where our data goes."""


class Plane(NamedTuple):
    """A fitted SVM, in main memory."""

    weights: np.ndarray
    bias: float

    def scores(self, features: Array) -> np.ndarray:
        return to_numpy(features @ beside(features, self.weights)) + self.bias


def beside(features: Array, values: np.ndarray) -> Array:
    """Values from main memory, in float32 and where the features are."""
    return np.asarray(np.ascontiguousarray(values, np.float32), like=features)


@cache
def cuml_svm() -> Any:
    """cuML's class, or None."""
    try:
        from cuml.svm import LinearSVC
    except Exception as error:  # its many libraries fail to load in many ways
        log.debug("cuML cannot be imported (%s), so gpuhog's own solver fits the SVM.", error)
        return None
    return LinearSVC


def fit(features: Array, is_object: np.ndarray, weights: np.ndarray, c: float, start: Plane | None = None) -> Plane:
    """As `LinearSVC(C=c)` would, where the features live; their GPU must be current. An earlier fit saves time.

    Both solvers work about the mean feature. HOG's values are all positive, so the bias would otherwise have to follow
    every change of the weights, and a solver would stall.
    """
    mean = _weighted_sum(features, np.full(len(features), 1 / len(features)))
    if gpu_of(features) is None or cuml_svm() is None:
        return _minimised(features, mean, is_object, weights * c, start)
    # cuML's squared hinge has half the gradient, it wants weights with a mean of 1, and its default stops early.
    svm = cuml_svm()(
        C=2 * c * float(weights.mean()), tol=1e-7, max_iter=2000, output_type="numpy", verbose=_ERRORS_ONLY
    )
    centred = features - beside(features, mean)
    svm.fit(centred, is_object.astype(np.float32), sample_weight=np.float32(weights / weights.mean()))
    return _uncentred(to_numpy(svm.coef_).ravel(), to_numpy(svm.intercept_).item(), mean)


def _minimised(
    features: Array, mean: np.ndarray, is_object: np.ndarray, costs: np.ndarray, start: Plane | None
) -> Plane:
    """The squared hinge loss by L-BFGS. Unlike liblinear, it reads float32 in place, and can resume a fit.

    The parameters are the weights and then the score of the mean. Only the two products with the features are long.
    """
    from scipy.optimize import minimize

    signs = np.where(is_object, 1, -1)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters[:-1]
        shortfalls = np.maximum(1 - signs * _uncentred(weights, parameters[-1], mean).scores(features), 0)
        slopes = -2 * costs * shortfalls * signs
        gradient = np.append(weights + _weighted_sum(features, slopes) - slopes.sum() * mean, slopes.sum())
        return weights @ weights / 2 + costs @ np.square(shortfalls), gradient

    first = np.zeros(len(mean) + 1) if start is None else np.append(start.weights, start.scores(mean))
    options = {"maxiter": _MOST_STEPS, "ftol": _SETTLED}
    best = minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options=options).x
    return _uncentred(best[:-1], best[-1], mean)


def _uncentred(weights: np.ndarray, score_of_mean: float, mean: np.ndarray) -> Plane:
    return Plane(weights, score_of_mean - mean @ weights)


def _weighted_sum(features: Array, weights: np.ndarray) -> np.ndarray:
    return to_numpy(beside(features, weights) @ features)
