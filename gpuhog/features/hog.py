"""`HOG`: a descriptor together with its preprocessing."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from gpuhog.backends import Array, Backend, choose
from gpuhog.errors import whole_pair
from gpuhog.features.pixels import ValueRange, checked_range, one_image, to_bytes
from gpuhog.geometry import DalalTriggs, Size, plan_pyramid, window_grid

_SMALL_JOB = 1 << 24
"""Input values that a CPU describes in less time than a GPU takes to start."""


@dataclass(frozen=True)
class HOG:
    """How images become feature vectors. An immutable value: make one with `HOG.dalal_triggs`."""

    descriptor: DalalTriggs
    grey: bool = False
    value_range: ValueRange | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "grey", bool(self.grey))
        object.__setattr__(self, "value_range", checked_range(self.value_range))

    @classmethod
    def dalal_triggs(
        cls,
        window: int | Size = (128, 64),
        *,
        cell: int | Size = 8,
        block: int | Size | None = None,
        block_stride: int | Size | None = None,
        bins: int = 9,
        signed: bool = False,
        gamma: bool = True,
        sigma: float | None = None,
        clip: float = 0.2,
        grey: bool = False,
        value_range: ValueRange | None = None,
    ) -> "HOG":
        """The descriptor of `cv2.HOGDescriptor`, with the defaults of `cv2.HOGDescriptor()`.

        Sizes are (height, width) in pixels. A block is 2x2 cells and moves by one cell unless told otherwise.
        `grey` turns colour images grey first. `value_range` gives the pixel values of black and white.
        """
        cell = whole_pair("cell", cell)
        descriptor = DalalTriggs(
            whole_pair("window", window),
            cell,
            (2 * cell[0], 2 * cell[1]) if block is None else whole_pair("block", block),
            cell if block_stride is None else whole_pair("block_stride", block_stride),
            bins,
            signed,
            gamma,
            sigma,
            clip,
        )
        return cls(descriptor, grey, value_range)

    @property
    def window(self) -> Size:
        return self.descriptor.window

    @property
    def length(self) -> int:
        """The number of values in one window's descriptor."""
        return self.descriptor.length

    def describe(
        self,
        images: Any,
        device: str = "auto",
        threads: int | None = None,
        *,
        channel_axis: int = -1,
        value_range: ValueRange | None = None,
    ) -> Array:
        """Window-sized images, as a list or as (N, H, W[, C]), to (N, length) float32. `channel_axis=1` takes NCHW."""
        if channel_axis not in (1, 3, -1, -3):
            raise ValueError(f"channel_axis must be -1 for NHWC or 1 for NCHW, not {channel_axis!r}")
        hog, channels_first = self.with_range(value_range), channel_axis in (1, -3)
        images = images if hasattr(images, "shape") else list(images)
        small_job = len(images) * math.prod(self.window) < _SMALL_JOB
        backend = choose(device, threads, images[0] if isinstance(images, list) and images else images, small_job)
        if isinstance(images, list):
            pixels = hog._stack([hog._crops(one_image(image, backend), channels_first) for image in images])
        else:
            pixels = hog._crops(_batch(backend.adopt(images), channels_first), channels_first)
        plan = plan_pyramid(self.descriptor, self.window, self.descriptor.block_stride)
        return backend.describe(pixels, plan).reshape(len(pixels), self.length)

    def windows(
        self,
        image: Any,
        stride: int | Size | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        padding: int | Size = 0,
        value_range: ValueRange | None = None,
    ) -> Array:
        """Every window of one image, as (rows, columns, length) float32.

        Window [r, c] has its corner at `(r, c) * stride - padding`. The stride is a cell by default, and padding
        mirrors the image. Windows see their real neighbours, so their edges differ from those of a crop.
        """
        stride = self.descriptor.cell if stride is None else whole_pair("stride", stride)
        padding = whole_pair("padding", padding, minimum=0)
        backend = choose(device, threads, image, small_job=math.prod(np.shape(image)) < _SMALL_JOB)
        pixels = self.with_range(value_range).prepare(image, backend)
        rows, columns = window_grid(self.descriptor, pixels.shape[:2], stride, padding)
        plan = plan_pyramid(self.descriptor, pixels.shape[:2], stride, padding)
        return backend.describe(pixels[None], plan).reshape(rows, columns, self.length)

    def prepare(self, image: Any, backend: Backend) -> Array:
        """One image as a back end takes it."""
        return to_bytes(one_image(image, backend), self.grey, self.value_range)[0]

    def with_range(self, value_range: ValueRange | None) -> "HOG":
        """The same descriptor for another range of pixel values, if one is given."""
        return self if value_range is None else replace(self, value_range=value_range)

    def to_data(self) -> dict[str, Any]:
        return {
            "variant": "dalal_triggs",
            **asdict(self.descriptor),
            "grey": self.grey,
            "value_range": self.value_range,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "HOG":
        parameters = dict(data)
        if (variant := parameters.pop("variant")) != "dalal_triggs":
            raise ValueError(f"the descriptor {variant!r} is unknown to this version of gpuhog")
        return cls.dalal_triggs(**parameters)

    def _crops(self, images: Array, channels_first: bool) -> Array:
        if channels_first and images.shape[1:] != (*self.window, 1):
            images = images.transpose(0, 2, 3, 1)
        if images.shape[1:3] != self.window:
            raise ValueError(
                f"`describe` takes a batch of images of the window's size, {self.window} as (height, width), not "
                f"{images.shape[1:3]}: resize them, put a single image in a list, or scan a larger one with `windows`"
            )
        return to_bytes(images, self.grey, self.value_range)

    def _stack(self, crops: list[Array]) -> Array:
        """Grey among colour is repeated into three channels, which changes none of its features."""
        shape = (1, *self.window, max((crop.shape[3] for crop in crops), default=1))
        crops = [crop if crop.shape == shape else np.broadcast_to(crop, shape) for crop in crops]
        return np.concatenate(crops) if crops else np.empty((0, *shape[1:]), np.uint8)


def _batch(images: Array, channels_first: bool) -> Array:
    if images.ndim not in (3, 4):
        raise ValueError(
            f"`describe` takes a batch shaped (N, height, width[, channels]), not {images.shape}: "
            "put a single image in a list"
        )
    return images if images.ndim == 4 else images[:, None] if channels_first else images[..., None]
