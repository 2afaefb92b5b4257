"""Fitted classifiers of scikit-learn's kind, as the scorers of windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhog.backends import Array, Backend, Hits, Job, Templates, to_numpy
from gpuhog.features.hog import CHUNK_VALUES, HOG


@dataclass(frozen=True, eq=False)
class Estimator:
    """Transformers, if any, and then a classifier of two classes, of which the larger is the object."""

    steps: Sequence[Any]

    @classmethod
    def unwrapped(cls, fitted: Any, hog: HOG | None) -> tuple["Estimator", HOG]:
        """The steps of a pipeline or a search's best one. A leading `HOGTransformer` gives the descriptor."""
        steps = _steps(fitted)
        if hasattr(steps[0], "hog_"):
            if hog not in (None, steps[0].hog_):
                raise ValueError("the pipeline's HOGTransformer has another descriptor than `hog`: leave `hog` out")
            hog = steps.pop(0).hog_
        if not isinstance(hog, HOG):
            raise TypeError(f"hog must be the gpuhog.HOG that made the training features, not a {type(hog).__name__}")
        if not any(hasattr(steps[-1], name) for name in ("decision_function", "predict_proba", "coef_")):
            raise ValueError(f"the {type(steps[-1]).__name__} has neither decision_function nor predict_proba")
        if (classes := len(getattr(steps[-1], "classes_", "ab"))) != 2:
            raise ValueError(f"the estimator has {classes} classes: fit it on two, background 0 and object 1")
        if (length := getattr(steps[0], "n_features_in_", hog.length)) != hog.length:
            raise ValueError(
                f"the descriptor needs {hog.length} weights or features, and the estimator has {length}: "
                "use the window, cells and bins that it was trained with"
            )
        return cls(steps), hog

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.steps[-1], "predict_proba") and not hasattr(self.steps[-1], "decision_function")

    def scores(self, features: Array) -> np.ndarray:
        *transformers, classifier = self.steps
        for step in transformers:
            features = step.transform(features)
        if self.gives_probabilities:
            scores = to_numpy(classifier.predict_proba(features))[:, -1]
        else:
            scores = to_numpy(classifier.decision_function(features))
        if scores.size != features.shape[0] or np.isnan(scores).any():
            raise ValueError(f"the {type(classifier).__name__} must give one score for each window, and no NaN")
        return scores.ravel().astype(np.float32)

    def template(self, length: int) -> Templates | None:
        """The same scores from plain weights, if the classifier is linear and follows only `StandardScaler`s."""
        *scalers, classifier = self.steps
        if self.gives_probabilities or not hasattr(classifier, "coef_"):
            return None
        if any(type(step).__name__ != "StandardScaler" for step in scalers):
            return None
        weights = to_numpy(classifier.coef_).astype(np.float64).ravel()
        bias = to_numpy(classifier.intercept_).astype(np.float64)
        for scaler in reversed(scalers):
            weights = weights / to_numpy(scaler.scale_) if scaler.with_std else weights
            bias = bias - weights @ to_numpy(scaler.mean_) if scaler.with_mean else bias
        return Templates.checked(weights, bias, length)

    def scan(self, job: Job, backend: Backend, threshold: float) -> Hits:
        """Features are made and scored in chunks. cuML's estimators get them on the GPU."""
        device, on_device = backend.device, type(self.steps[0]).__module__.startswith("cuml")
        parts = []
        with device.serving(job.image, job.stream):
            image = device.to_device(job.image)[None]
            for first, chunk in job.plan.chunks(max(CHUNK_VALUES // job.plan.lattice.descriptor.length, 1)):
                features = backend.describe(image, chunk, job.rule)[0]
                scores = self.scores(features if on_device else device.to_host(features))
                parts.append(Hits.above(threshold, scores[:, None], first))
        return Hits.joined(parts)


def _steps(fitted: Any) -> list[Any]:
    fitted = getattr(fitted, "best_estimator_", fitted)
    if not hasattr(fitted, "steps"):
        return [fitted]
    return [inner for _, step in fitted.steps if step not in (None, "passthrough") for inner in _steps(step)]
