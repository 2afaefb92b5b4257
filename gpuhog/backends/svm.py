"""Fitting a linear SVM: cuML's where there is a GPU and cuML, and otherwise by SciPy's L-BFGS."""

import logging
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.arrays import Array, gpu_of, to_numpy
from gpuhog.backends.protocol import Backend

log = logging.getLogger(__name__)

Fitted = Any
"""What `fit` gives."""

BYTES_PER_VALUE = 14
"""A feature in float32 as it is kept, as it is picked out and as it is gathered, and some slack."""

_MOST_STEPS = 100
_SETTLED = 1e-4
"""A step that lowers the loss by less than this share is the last. It usually takes 15 to 40."""

_ERRORS_ONLY = 2
"""cuML's level of logging. At its default, the solver prints warnings to standard output, where our data goes."""


def fits_on_device(backend: Backend) -> bool:
    return backend.device.runtime is not None and _cuml_svm() is not None


@cache
def _cuml_svm() -> Any:
    try:
        from cuml.svm import LinearSVC
    except Exception as error:  # its many libraries fail to load in many ways
        log.info("cuML cannot be imported (%s), so the SVM is fitted on the CPU.", error)
        return None
    return LinearSVC


def fit(features: Array, is_object: np.ndarray, weights: np.ndarray, c: float, start: Fitted | None = None) -> Fitted:
    """As `LinearSVC(C=c)` would, where the features live; their GPU must be current. An earlier fit saves time."""
    if gpu_of(features) is not None:
        # cuML's squared hinge has half the gradient, it wants weights with a mean of 1, and its default stops early.
        svm = _cuml_svm()(
            C=2 * c * float(weights.mean()), tol=1e-7, max_iter=2000, output_type="numpy", verbose=_ERRORS_ONLY
        )
        return svm.fit(features, is_object.astype(np.float32), sample_weight=np.float32(weights / weights.mean()))
    return _minimised(features, is_object, weights * c, start)


def _minimised(features: np.ndarray, is_object: np.ndarray, costs: np.ndarray, start: "_Plane | None") -> "_Plane":
    """The squared hinge loss by L-BFGS. Unlike liblinear, it reads float32 in place, and can resume a fit."""
    from scipy.optimize import minimize

    # The last parameter is the score of the mean feature. Unlike the bias, it hardly depends on the weights.
    mean, signs, costs = features.mean(axis=0), np.where(is_object, 1, -1), costs.astype(np.float32)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters[:-1]
        shortfalls = np.maximum(1 - signs * plane(parameters).decision_function(features), 0)
        slopes = (-2 * costs * shortfalls * signs).astype(np.float32)
        gradient = np.append(weights + slopes @ features - slopes.sum() * mean, slopes.sum())
        return weights @ weights / 2 + costs @ np.square(shortfalls), gradient

    def plane(parameters: np.ndarray) -> _Plane:
        return _Plane(parameters[:-1].astype(np.float32), parameters[-1] - mean @ parameters[:-1])

    first = np.zeros(len(mean) + 1) if start is None else np.append(start.coef_, start.decision_function(mean))
    options = {"maxiter": _MOST_STEPS, "ftol": _SETTLED}
    return plane(minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options=options).x)


class _Plane(NamedTuple):
    """With the names of scikit-learn and cuML."""

    coef_: np.ndarray
    intercept_: float

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        return features @ self.coef_ + self.intercept_


def scores(svm: Fitted, features: Array) -> np.ndarray:
    return to_numpy(svm.decision_function(features)).ravel()


def weights_and_bias(svm: Fitted) -> tuple[np.ndarray, float]:
    return to_numpy(svm.coef_).ravel(), to_numpy(svm.intercept_).item()
