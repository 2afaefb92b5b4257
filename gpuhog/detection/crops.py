"""The pixels of windows, for pipelines that make their own features."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends.common.reals import reduce, resample
from gpuhog.detection.pipelines import hog_transformers
from gpuhog.errors import whole_number, whole_pair
from gpuhog.features import HOG
from gpuhog.features.channels import with_channels
from gpuhog.features.planning import windows_per_chunk
from gpuhog.geometry import Plan, Size

_STRIDE = 8
"""The usual cell, for a pipeline that does not tell its own."""


class Crops(NamedTuple):
    """The form in which a pipeline takes its crops."""

    window: Size
    stride: Size
    channels: int | None = None  # None for as many as the image has
    layout: Literal["channels last", "channels first", "plain grey", "flattened"] = "channels last"
    white: int | None = None  # 255 for bytes and 1 for floats in 0..1, if it is known

    @classmethod
    def for_pipeline(cls, steps: Sequence[Any], window: Any) -> "Crops":
        """`window` may be None if the pipeline holds a `HOGTransformer`."""
        transformer = next(hog_transformers(steps), None)
        stride = (_STRIDE, _STRIDE) if transformer is None else transformer.hog_.descriptor.block_stride
        if window is None and transformer is not None:
            crops = cls(transformer.hog_.window, stride)
        elif np.shape(window) == (3,):
            crops = cls(whole_pair("window", window[:2]), stride, whole_number("the window's channels", window[2]))
        else:
            crops = cls(whole_pair("window", window), stride)

        if (witness := next(hog_transformers(steps, only_first=True), None)) is not None:
            return crops._as_seen_by(witness)
        channels, left_over = divmod(getattr(steps[0], "n_features_in_", 0), math.prod(crops.window))
        return crops._replace(channels=channels, layout="flattened") if channels and not left_over else crops

    def _as_seen_by(self, transformer: Any) -> "Crops":
        """For a `HOGTransformer` that was fitted on the pipeline's own input."""
        if self.window != transformer.hog_.window:
            raise ValueError(f"the pipeline was fitted on crops of {transformer.hog_.window}: leave `window` out")
        channels = math.prod(transformer.sample_shape_) // math.prod(self.window)
        crops = self._replace(channels=channels, white=getattr(transformer, "sample_white_", None))
        if transformer.image_shape is not None:
            return crops._replace(layout="flattened")
        if len(transformer.sample_shape_) == 2:
            return crops._replace(layout="plain grey")
        return crops._replace(layout="channels first") if transformer.channel_axis in (1, -3) else crops

    @property
    def hog(self) -> HOG:
        """A descriptor for the plans, which is never computed. Its windows are crops, and it leaves pixels alone."""
        cell = min(self.stride[0], self.window[0]), min(self.stride[1], self.window[1])
        return HOG.skimage(self.window, pixels_per_cell=cell, cells_per_block=1)

    def batches(self, image: np.ndarray, plan: Plan) -> Iterator[tuple[int, np.ndarray]]:
        """All of a plan's windows as the pipeline takes them, in batches, each with its first window's number."""
        image = with_channels(self._in_range(image), self.channels)
        sources = {side: reduce(image, side) for side in plan.reductions}
        most = windows_per_chunk(math.prod(self.window) * image.shape[2])
        for first, chunk in plan.chunks(most):
            parts = [_windows(sources[scan["reduction"]], chunk, scan, image.dtype) for scan in chunk.scans]
            yield first, self._arranged(np.concatenate(parts))

    def _in_range(self, image: np.ndarray) -> np.ndarray:
        if self.white == 1 and image.dtype == np.uint8:
            return image / np.float32(255)
        if self.white == 255 and is_in_unit_range(image):
            return np.rint(255 * image.clip(0, 1)).astype(np.uint8)
        return image

    def _arranged(self, crops: np.ndarray) -> np.ndarray:
        """From (crop, y, x, channel)."""
        if self.layout == "flattened":
            return crops.reshape(len(crops), -1)
        if self.layout == "channels first":
            return crops.transpose(0, 3, 1, 2)
        is_plain_grey = self.layout == "plain grey" or (self.channels is None and crops.shape[3] == 1)
        return crops[..., 0] if is_plain_grey else crops


def is_in_unit_range(image: np.ndarray) -> bool:
    """With room for the overshoot of resizing."""
    return image.dtype.kind == "f" and image.min(initial=0) >= -0.05 and image.max(initial=0) <= 1.5


def _windows(source: np.ndarray, plan: Plan, scan: np.void, dtype: np.dtype) -> np.ndarray:
    """(window, y, x, channel), from the image with the scan's reduction."""
    lattice, window = plan.lattice, plan.lattice.descriptor.window
    row_taps = plan.taps[scan["row_taps"] :][: lattice.pixels(scan["rows"], 0)]
    column_taps = plan.taps[scan["column_taps"] :][: lattice.pixels(scan["columns"], 1)]
    level = resample(source, row_taps, column_taps)
    level = (level if dtype.kind == "f" else np.rint(level)).astype(dtype)
    grid = sliding_window_view(level, (*window, level.shape[2]))[:: lattice.stride[0], :: lattice.stride[1]]
    return grid.reshape(-1, *grid.shape[3:])
