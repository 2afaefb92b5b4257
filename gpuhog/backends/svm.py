"""Fitting a linear SVM: cuML's where there is a GPU and cuML, and otherwise scikit-learn's."""

import logging
import warnings
from functools import cache
from typing import Any

import numpy as np

from gpuhog.backends.arrays import Array, gpu_of, to_numpy
from gpuhog.backends.cuda import CudaBackend
from gpuhog.backends.protocol import Backend

log = logging.getLogger(__name__)

BYTES_PER_VALUE = 32
"""A feature as it is kept and as it is gathered, and scikit-learn's dense and sparse copies in float64."""

_ERRORS_ONLY = 2
"""cuML's level of logging. At its default, the solver prints warnings to standard output, where our data goes."""


def fits_on_device(backend: Backend) -> bool:
    return isinstance(backend, CudaBackend) and _cuml_svm() is not None


@cache
def _cuml_svm() -> Any:
    try:
        from cuml.svm import LinearSVC
    except Exception as error:  # its many libraries fail to load in many ways
        log.info("cuML cannot be imported (%s), so scikit-learn fits the SVM.", error)
        return None
    return LinearSVC


def fit(features: Array, is_object: np.ndarray, weights: np.ndarray, c: float) -> Any:
    """A fitted `LinearSVC`, where the features live; their GPU must be current. `c` has scikit-learn's meaning."""
    if gpu_of(features) is not None:
        # cuML's squared hinge has half the gradient, it wants weights with a mean of 1, and its default stops early.
        svm = _cuml_svm()(
            C=2 * c * float(weights.mean()), tol=1e-7, max_iter=2000, output_type="numpy", verbose=_ERRORS_ONLY
        )
        return svm.fit(features, is_object.astype(np.float32), sample_weight=np.float32(weights / weights.mean()))
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    # liblinear penalises the intercept, which a large scaling all but undoes.
    svm = LinearSVC(C=c, dual=True, tol=0.05, max_iter=200, intercept_scaling=10, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return svm.fit(features, is_object, sample_weight=weights)


def scores(svm: Any, features: Array) -> np.ndarray:
    return to_numpy(svm.decision_function(features)).ravel()
