"""HOG features as a step of a scikit-learn `Pipeline`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from gpuhog.detection.crops import is_in_unit_range
from gpuhog.features import HOG
from gpuhog.geometry import Size

__all__ = ["HOGTransformer"]

_SAMPLES = 64
"""So many images tell the range of the pixels."""

_DESCRIPTOR_PARAMETERS = (
    "orientations",
    "pixels_per_cell",
    "cells_per_block",
    "block_norm",
    "transform_sqrt",
    "per_channel",
    "grey",
)


class HOGTransformer(TransformerMixin, BaseEstimator):
    """Turns images of one size into HOG features, as a step of a `Pipeline`, a `FeatureUnion` or a grid search.

    It takes a list of N images or an array shaped (N, height, width[, channels]), and gives float32 shaped (N, length).
    Images of another size than those given to `fit` raise a `ValueError`.

    Args:
        hog: Any `gpuhog.HOG`. By default the descriptor is `HOG.skimage`, for the size of the images given to `fit`,
            with the next seven arguments.
        orientations: As for `HOG.skimage`.
        pixels_per_cell: As for `HOG.skimage`.
        cells_per_block: As for `HOG.skimage`.
        block_norm: As for `HOG.skimage`.
        transform_sqrt: As for `HOG.skimage`.
        per_channel: Give the features of each channel, one after the other.
        grey: Turn colour images grey first.
        channel_axis: 1 for images shaped (N, channels, height, width).
        image_shape: The shape of one image, if they come flattened into rows.
        device: The back end, such as "cpu" or "cuda".
        threads: The number of CPU threads. By default all cores are used.

    Attributes:
        hog_: The descriptor, after `fit`.
        sample_shape_: The shape of each image that `fit` saw.
        sample_white_: 255 if those images were bytes, 1 if they were floats in 0..1, and otherwise None.

    Example:
        >>> from gpuhog.sklearn import HOGTransformer
        >>> from sklearn.datasets import load_digits
        >>> HOGTransformer(pixels_per_cell=4, cells_per_block=2).fit_transform(load_digits().images).shape
        (1797, 36)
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
        per_channel: bool = False,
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
        self.per_channel = per_channel
        self.grey = grey
        self.channel_axis = channel_axis
        self.image_shape = image_shape
        self.device = device
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> "HOGTransformer":
        """Note the images' shape. Nothing is learned.

        Args:
            X: A list of N images of one size, or an array shaped (N, height, width[, channels]).
            y: Not used.

        Returns:
            The transformer itself.

        Raises:
            ValueError: The samples are not images, or both `hog` and the descriptor's own arguments were given.
        """
        images = self._images(X)
        self.hog_, self.sample_shape_ = self._descriptor(images), _sample_shape(images)
        self.sample_white_ = _white(images)
        return self

    def transform(self, X: Any) -> Any:
        """Compute the features.

        Args:
            X: N images of the size that `fit` saw.

        Returns:
            Float32 shaped (N, length).

        Raises:
            ValueError: An image has another size, or holds NaN.
        """
        images = self._images(X)
        hog = self.hog_ if hasattr(self, "hog_") else self._descriptor(images)
        return hog.describe(images, self.device, self.threads, channel_axis=self.channel_axis)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Call `fit` and then `transform`. A generator of images is read only once.

        Args:
            X: As for `fit`.
            y: Not used.

        Returns:
            Float32 shaped (N, length).
        """
        samples = _repeatable(X)
        return self.fit(samples, y).transform(samples)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the features, for scikit-learn's tables.

        Args:
            input_features: Not used.

        Returns:
            An array of the names "hog0", "hog1" and so on, shaped (length,).
        """
        return np.array([f"hog{n}" for n in range(self.hog_.length)], object)

    def _images(self, X: Any) -> Any:
        X = _repeatable(X)
        if self.image_shape is None:
            return list(X) if hasattr(X, "iloc") and X.ndim == 1 else X  # a pandas column of arrays
        return (X if hasattr(X, "reshape") else np.asarray(X)).reshape(len(X), *self.image_shape)

    def _descriptor(self, images: Any) -> HOG:
        parameters, shape = {name: getattr(self, name) for name in _DESCRIPTOR_PARAMETERS}, _sample_shape(images)
        channels_first = self.channel_axis in (1, -3)
        channels = shape[0 if channels_first else 2] if len(shape) == 3 else 1
        if self.hog is not None:
            defaults = HOGTransformer().get_params()
            if not isinstance(self.hog, HOG) or any(parameters[name] != defaults[name] for name in parameters):
                raise ValueError(f"give either a gpuhog.HOG as `hog`, or {', '.join(parameters)} by name")
            return replace(self.hog, channels=channels) if self.hog.per_channel else self.hog
        if len(shape) not in (2, 3):
            raise ValueError(
                f"each sample must be an image shaped (height, width[, channels]), not {shape}: "
                "for flattened images give image_shape=(height, width)"
            )
        if not channels_first and len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4:
            raise ValueError(f"images shaped {shape} have their channels before their pixels: give channel_axis=1")
        height, width = shape[-2:] if channels_first else shape[:2]
        return HOG.skimage((height, width), channels=channels, **parameters)


def _sample_shape(images: Any) -> tuple[int, ...]:
    return tuple(np.shape(next(iter(images), ())))


def _white(images: Any) -> int | None:
    samples = [each for each in islice(images, _SAMPLES) if isinstance(each, np.ndarray) and each.size]
    if samples and all(each.dtype == np.uint8 for each in samples):
        return 255
    return 1 if samples and all(map(is_in_unit_range, samples)) else None


def _repeatable(samples: Any) -> Any:
    """A generator as a list, since a look at its first image would take that image away."""
    return list(samples) if isinstance(samples, Iterator) else samples
