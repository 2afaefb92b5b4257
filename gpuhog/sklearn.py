"""HOG features as a step of a scikit-learn `Pipeline`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from gpuhog.features import HOG
from gpuhog.geometry import Size


class HOGTransformer(TransformerMixin, BaseEstimator):
    """Images of one size, as a list or as (N, H, W[, C]), to (N, length) float32.

    The descriptor is scikit-image's, with its argument names, for the size of the images given to `fit`. Or it is
    `hog`, which may be of any variant. Flattened images need `image_shape`. After `fit`, `hog_` is the descriptor.
    """

    def __init__(
        self,
        hog: HOG | None = None,
        *,
        orientations: int = 9,
        pixels_per_cell: int | Size = (8, 8),
        cells_per_block: int | Size = (3, 3),
        block_norm: str = "L2-Hys",
        transform_sqrt: bool = False,
        grey: bool = False,
        channel_axis: int | None = -1,
        image_shape: tuple[int, ...] | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.hog = hog
        self.orientations = orientations
        self.pixels_per_cell = pixels_per_cell
        self.cells_per_block = cells_per_block
        self.block_norm = block_norm
        self.transform_sqrt = transform_sqrt
        self.grey = grey
        self.channel_axis = channel_axis
        self.image_shape = image_shape
        self.device = device
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> "HOGTransformer":
        self.hog_ = self._descriptor(self._images(X))
        return self

    def transform(self, X: Any) -> Any:
        images = self._images(X)
        hog = self.hog_ if hasattr(self, "hog_") else self._descriptor(images)
        return hog.describe(images, self.device, self.threads, channel_axis=self.channel_axis)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        samples = _repeatable(X)
        return self.fit(samples, y).transform(samples)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"hog{n}" for n in range(self.hog_.length)], object)

    def _images(self, X: Any) -> Any:
        X = _repeatable(X)
        if self.image_shape is None:
            return list(X) if hasattr(X, "iloc") and X.ndim == 1 else X  # a pandas column of arrays
        return (X if hasattr(X, "reshape") else np.asarray(X)).reshape(len(X), *self.image_shape)

    def _descriptor(self, images: Any) -> HOG:
        names = ("orientations", "pixels_per_cell", "cells_per_block", "block_norm", "transform_sqrt", "grey")
        parameters = {name: getattr(self, name) for name in names}
        if self.hog is not None:
            defaults = HOGTransformer().get_params()
            if not isinstance(self.hog, HOG) or any(parameters[name] != defaults[name] for name in names):
                raise ValueError(f"give either a gpuhog.HOG as `hog`, or {', '.join(names)} by name")
            return self.hog
        shape = tuple(np.shape(next(iter(images), ())))
        if len(shape) not in (2, 3):
            raise ValueError(
                f"each sample must be an image shaped (height, width[, channels]), not {shape}: "
                "for flattened images give image_shape=(height, width)"
            )
        height, width = shape[-2:] if self.channel_axis in (1, -3) else shape[:2]
        return HOG.skimage((height, width), **parameters)


def _repeatable(samples: Any) -> Any:
    """A generator as a list, since a look at its first image would take that image away."""
    return list(samples) if isinstance(samples, Iterator) else samples
