"""`BoxRegressor`, an estimator that stands alone: `train` does not use it. Importing this loads scikit-learn."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from gpuhog.boxes import iou
from gpuhog.features import HOG


class BoxRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predicts one box for each image, with any scikit-learn regressor. It works with `clone` and `GridSearchCV`.

    Args:
        regressor: The regressor, of which a copy is fitted. By default it is ridge regression.
        hog: The descriptor whose features the regressor sees. The images must then have its window's size. Without one,
            the regressor sees the pixels.
        device: The back end that computes the features.

    Attributes:
        regressor_: The fitted regressor, after `fit`.
    """

    def __init__(self, regressor: Any = None, hog: HOG | None = None, device: str = "auto") -> None:
        self.regressor, self.hog, self.device = regressor, hog, device

    def fit(self, images: Any, boxes: Any) -> "BoxRegressor":
        """Fit the regressor.

        Args:
            images: N images of one size, shaped (N, height, width[, channels]).
            boxes: Four numbers for each image, shaped (N, 4). `score` takes them as (x1, y1, x2, y2).

        Returns:
            The `BoxRegressor` itself.

        Raises:
            ValueError: The boxes have another shape, or the images do not fit the descriptor.
        """
        features, targets = self._features(images), np.asarray(boxes, np.float32)
        if targets.shape != (len(features), 4):
            raise ValueError(f"boxes must be shaped ({len(features)}, 4), a row for each image, not {targets.shape}")
        regressor = Ridge() if self.regressor is None else clone(self.regressor)
        # `MLPRegressor` takes several targets, though its tags may not say so.
        several = get_tags(regressor).target_tags.multi_output or hasattr(regressor, "hidden_layer_sizes")
        self.regressor_ = (regressor if several else MultiOutputRegressor(regressor)).fit(features, targets)
        return self

    def predict(self, images: Any) -> np.ndarray:
        """Predict a box for each image.

        Args:
            images: N images like those given to `fit`.

        Returns:
            Float32 shaped (N, 4).

        Raises:
            ValueError: `fit` has not been called.
        """
        if not hasattr(self, "regressor_"):
            raise ValueError("this BoxRegressor is not fitted: call `fit` first")
        return np.asarray(self.regressor_.predict(self._features(images)), np.float32)

    def score(self, images: Any, boxes: Any) -> float:
        """Measure the predictions.

        Args:
            images: N images like those given to `fit`.
            boxes: Their true (x1, y1, x2, y2) boxes, shaped (N, 4).

        Returns:
            The mean IoU of the predicted boxes with the true ones.
        """
        return float(np.mean([iou(*pair) for pair in zip(self.predict(images), boxes, strict=True)]))

    def _features(self, images: Any) -> np.ndarray:
        if self.hog is not None:
            return np.asarray(self.hog.describe(images, self.device))
        return np.asarray(images, np.float32).reshape(len(images), -1)
