"""`BoxRegressor`."""

from typing import Any

import numpy as np

from gpuhog.boxes import iou
from gpuhog.features import HOG


class BoxRegressor:
    """Predicts one box for each image, with any scikit-learn regressor; ridge regression by default.

    With a `hog`, images have its window's size and the regressor sees their features. Without, it sees their values.
    """

    def __init__(self, regressor: Any = None, hog: HOG | None = None, device: str = "auto") -> None:
        self.regressor, self.hog, self.device = regressor, hog, device

    # scikit-learn's protocol, by hand: deriving from its base class would import it along with gpuhog.
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = {"regressor": self.regressor, "hog": self.hog, "device": self.device}
        inner = self.regressor.get_params() if deep and self.regressor is not None else {}
        return own | {f"regressor__{name}": value for name, value in inner.items()}

    def set_params(self, **parameters: Any) -> "BoxRegressor":
        for name in sorted(parameters):  # a new regressor comes before its own parameters
            if name not in (known := self.get_params()):
                raise ValueError(f"a BoxRegressor has no parameter {name!r}: it has {', '.join(known)}")
            if name.startswith("regressor__"):
                self.regressor.set_params(**{name.removeprefix("regressor__"): parameters[name]})
            else:
                setattr(self, name, parameters[name])
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True, multi_output=True), regressor_tags=RegressorTags())

    def fit(self, images: Any, boxes: Any) -> "BoxRegressor":
        """`boxes` has four numbers for each image, as (x1, y1, x2, y2) if `score` is to be used."""
        from sklearn.base import clone
        from sklearn.linear_model import Ridge
        from sklearn.multioutput import MultiOutputRegressor
        from sklearn.utils import get_tags

        features, targets = self._features(images), np.asarray(boxes, np.float32)
        if targets.shape != (len(features), 4):
            raise ValueError(f"boxes must be shaped ({len(features)}, 4), a row for each image, not {targets.shape}")
        regressor = Ridge() if self.regressor is None else clone(self.regressor)
        # A network takes several targets, though its tags may not say so.
        several = get_tags(regressor).target_tags.multi_output or hasattr(regressor, "hidden_layer_sizes")
        self.regressor_ = (regressor if several else MultiOutputRegressor(regressor)).fit(features, targets)
        return self

    def predict(self, images: Any) -> np.ndarray:
        if not hasattr(self, "regressor_"):
            raise ValueError("this BoxRegressor is not fitted: call `fit` first")
        return np.asarray(self.regressor_.predict(self._features(images)), np.float32)

    def score(self, images: Any, boxes: Any) -> float:
        """The mean IoU of the predicted boxes with the true ones."""
        return float(np.mean([iou(*pair) for pair in zip(self.predict(images), boxes, strict=True)]))

    def _features(self, images: Any) -> np.ndarray:
        if self.hog is not None:
            return np.asarray(self.hog.describe(images, self.device))
        return np.asarray(images, np.float32).reshape(len(images), -1)
