"""Fitted classifiers of scikit-learn's kind, as the scorers of windows."""

import pickle
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuhog import stopping
from gpuhog.backends import Array, Backend, Hits, Job, Templates, to_numpy
from gpuhog.detection.crops import Crops
from gpuhog.detection.pipelines import hog_transformers, steps_of
from gpuhog.features import HOG
from gpuhog.features.channels import describe_planned
from gpuhog.features.planning import windows_per_chunk

_BACKGROUND = re.compile(r"(no[nt]?|neg(ative)?|background|bg|other|rest|unknown|none)s?([\W_].*)?", re.IGNORECASE)
"""The names that people give a background class."""


@dataclass(frozen=True, eq=False)
class Estimator:
    """Transformers, if any, and then a classifier of two classes."""

    steps: Sequence[Any]
    crops: Crops | None = None  # if the steps take pixels, and not a descriptor's features
    object_is_first: bool = False  # among the classifier's classes

    @classmethod
    def unwrapped(cls, fitted: Any, hog: HOG | None, window: Any = None, label: Any = None) -> tuple["Estimator", HOG]:
        """The steps of a pipeline or a search's best one. A leading `HOGTransformer` gives the descriptor."""
        steps = steps_of(fitted)
        _check_classifier(steps[-1])
        object_is_first = _is_object_first(steps[-1], label)
        if hog is not None and window is not None:
            raise ValueError("give `hog` for an estimator that takes features, or `window` for one that takes crops")
        transformer = next(hog_transformers(steps), None)
        if transformer is not None and hog not in (None, transformer.hog_):
            raise ValueError("the pipeline's HOGTransformer has another descriptor than `hog`: leave `hog` out")
        if transformer is steps[0] and window is None:
            hog = steps.pop(0).hog_
        elif transformer is not None or window is not None:
            crops = Crops.for_pipeline(steps, window)
            return cls(steps, crops, object_is_first), crops.hog
        if not isinstance(hog, HOG):
            raise TypeError(
                f"hog must be the gpuhog.HOG that made the training features, not a {type(hog).__name__}; "
                "for a pipeline that takes crops, give their size as window=(height, width) instead"
            )
        if (length := getattr(steps[0], "n_features_in_", hog.length)) != hog.length:
            raise ValueError(
                f"the descriptor needs {hog.length} weights or features, and the estimator has {length}: "
                "use the window, cells and bins that it was trained with"
            )
        return cls(steps, None, object_is_first), hog

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.steps[-1], "predict_proba") and not hasattr(self.steps[-1], "decision_function")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the steps hold. Steps that cannot be pickled, such as a lambda, equal no others."""
        import joblib

        try:
            return joblib.hash((self.steps, self.crops, self.object_is_first))
        except (pickle.PicklingError, TypeError, AttributeError):
            return uuid.uuid4().hex

    def scores(self, features: Array) -> np.ndarray:
        *transformers, classifier = self.steps
        for step in transformers:
            features = step.transform(features)
        method = classifier.predict_proba if self.gives_probabilities else classifier.decision_function
        # A kernel SVM takes seconds over a chunk. Work on a GPU must stay on this thread's stream.
        on_host = isinstance(features, np.ndarray)
        scores = to_numpy(stopping.aside(partial(method, features)) if on_host else method(features))
        if self.gives_probabilities:
            scores = scores[:, 0 if self.object_is_first else -1]
        elif self.object_is_first:
            scores = -scores
        if scores.size != features.shape[0] or np.isnan(scores).any():
            raise ValueError(f"the {type(classifier).__name__} must give one score for each window, and no NaN")
        return scores.ravel().astype(np.float32)

    def template(self, length: int) -> Templates | None:
        """The same scores from plain weights, if the classifier is linear and follows only `StandardScaler`s."""
        *scalers, classifier = self.steps
        if self.crops or self.gives_probabilities or not hasattr(classifier, "coef_"):
            return None
        if any(type(step).__name__ != "StandardScaler" for step in scalers):
            return None
        weights = to_numpy(classifier.coef_).astype(np.float64).ravel()
        bias = to_numpy(classifier.intercept_).astype(np.float64)
        for scaler in reversed(scalers):
            weights = weights / to_numpy(scaler.scale_) if scaler.with_std else weights
            bias = bias - weights @ to_numpy(scaler.mean_) if scaler.with_mean else bias
        sign = -1 if self.object_is_first else 1
        return Templates.checked(sign * weights, sign * bias, length)

    def scan(self, job: Job, hog: HOG, backend: Backend, threshold: float) -> Hits:
        with backend.device.serving(job.image):
            backend.device.follow(job.ready)
            if self.crops:
                batches = self.crops.batches(backend.device.to_host(job.image), job.plan)
            else:
                batches = self._features(job, hog, backend)
            return Hits.joined([Hits.above(threshold, self.scores(batch)[:, None], first) for first, batch in batches])

    def _features(self, job: Job, hog: HOG, backend: Backend) -> Iterator[tuple[int, Array]]:
        """In chunks, each with its first window's number. cuML's estimators get them on the GPU."""
        device, on_device = backend.device, type(self.steps[0]).__module__.startswith("cuml")
        image = device.to_device(job.image)[None]
        for first, chunk in job.plan.chunks(windows_per_chunk(hog.length)):
            features = describe_planned(image, chunk, job.rule, hog.per_channel, backend)[0]
            yield first, features if on_device else device.to_host(features)


def _is_object_first(classifier: Any, label: Any) -> bool:
    """Classes are sorted, so the object is the second of 0 and 1, but the first of "car" and "notcar"."""
    classes = getattr(classifier, "classes_", None)
    if not isinstance(classes, np.ndarray) or not isinstance(classes[0], str):
        return False
    first, second = classes
    if label in (first, second):
        return label == first
    negates_first = re.fullmatch(f"no[nt]?{re.escape(first)}s?", second, re.IGNORECASE)
    return bool(negates_first or _BACKGROUND.fullmatch(second)) and not _BACKGROUND.fullmatch(first)


def _check_classifier(classifier: Any) -> None:
    if not any(hasattr(classifier, name) for name in ("decision_function", "predict_proba", "coef_")):
        raise ValueError(f"the {type(classifier).__name__} has neither decision_function nor predict_proba")
    if (classes := len(getattr(classifier, "classes_", "ab"))) != 2:
        raise ValueError(f"the estimator has {classes} classes: fit it on two, background 0 and object 1")
