"""`HOG`: a descriptor together with its preprocessing, as users see it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhog.backends import Array, PixelRule, choose, gpu_of, like, outside_graphs
from gpuhog.errors import whole_number, whole_pair
from gpuhog.features.batches import describe_batch, describe_list
from gpuhog.features.channels import describe_planned
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.features.planning import plan_whole_image, plan_windows, windows_per_chunk
from gpuhog.features.preprocessing import Preprocessor, RealPreprocessor
from gpuhog.geometry import DalalTriggs, Descriptor, Felzenszwalb, Plan, Size, Skimage
from gpuhog.geometry.skimage import NORMS

if TYPE_CHECKING:
    from PIL import Image


@dataclass(frozen=True)
class HOG:
    """A HOG descriptor with its preprocessing, which together say how an image becomes a feature vector.

    Make one with `HOG.dalal_triggs`, `HOG.felzenszwalb` or `HOG.skimage`. It is immutable, hashable and picklable.

    Attributes:
        descriptor: The parameters that it was made with, such as `descriptor.cell`.
        grey: Whether colour images are turned grey first.
        value_range: The pixel values of black and white, or None if they are not fixed.
        channels: With `per_channel`, how many channels `length` counts. Otherwise None.
    """

    descriptor: Descriptor
    grey: bool = False
    value_range: ValueRange | None = None
    channels: int | None = None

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
        """Make the descriptor of `cv2.HOGDescriptor`, with the defaults of `cv2.HOGDescriptor()`.

        Args:
            window: The window's (height, width) in pixels. It must be one block plus a whole number of block strides.
                Here and below, one number stands for a square.
            cell: The (height, width) of the area of one histogram.
            block: The (height, width) in pixels of the area that is normalised together. By default it is 2x2 cells. It
                must hold whole cells.
            block_stride: The step in pixels between the blocks of a window. By default it is one cell.
            bins: The number of orientation bins.
            signed: Spread the bins over 360 degrees instead of 180, so that dark-to-light and light-to-dark edges
                differ.
            gamma: Take the square root of each pixel first.
            sigma: The width in pixels of the Gaussian weight over a block. By default it is an eighth of the block's
                height plus its width.
            clip: The value at which L2-Hys normalisation caps the features.
            grey: Turn colour images grey first, as `cv2.cvtColor` does.
            value_range: The pixel values of black and white, such as (0, 4095). By default they are chosen for each
                image.

        Returns:
            A `HOG`. With the defaults, a window has 3,780 values.

        Raises:
            ValueError: The sizes do not fit together, or another argument is out of its range.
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

    @classmethod
    def felzenszwalb(
        cls,
        window: int | Size = (80, 80),
        cell: int | Size = 8,
        *,
        grey: bool = False,
        value_range: ValueRange | None = None,
    ) -> "HOG":
        """Make the descriptor of dlib's detectors, which has 31 values for each cell of the window.

        Args:
            window: The window's (height, width) in pixels, or one number for a square. It must hold whole cells.
            cell: The (height, width) of a cell in pixels, or one number for a square. A side may be up to 64.
            grey: Turn colour images grey first.
            value_range: As for `dalal_triggs`.

        Returns:
            A `HOG`. With the defaults, a window has 3,100 values.

        Raises:
            ValueError: The window does not hold whole cells, or another argument is out of its range.
        """
        return cls(Felzenszwalb(whole_pair("window", window), whole_pair("cell", cell)), grey, value_range)

    @classmethod
    def skimage(
        cls,
        window: int | Size = (62, 47),
        orientations: int = 9,
        pixels_per_cell: int | Size = (8, 8),
        cells_per_block: int | Size = (3, 3),
        block_norm: str = "L2-Hys",
        *,
        transform_sqrt: bool = False,
        per_channel: bool = False,
        channels: int = 3,
        grey: bool = False,
        value_range: ValueRange | None = None,
    ) -> "HOG":
        """`skimage.feature.hog` of crops of the size `window`, with its argument names and defaults.

        Args:
            window: The crops' (height, width) in pixels. Here and below, one number stands for a square.
            orientations: The number of bins over 180 degrees.
            pixels_per_cell: The (height, width) of the area of one histogram.
            cells_per_block: The (rows, columns) of cells that are normalised together.
            block_norm: "L1", "L1-sqrt", "L2" or "L2-Hys".
            transform_sqrt: Take the square root of each pixel first.
            per_channel: Describe each channel as a grey image, and give their features one after the other. Otherwise
                each pixel votes with its strongest channel, as in scikit-image.
            channels: With `per_channel`, how many channels `length` counts, and a detector or an index expects.
                `describe` and `windows` give features for as many channels as their images have. A detector or an index
                treats a grey image as that many equal channels.
            grey: Apply `skimage.color.rgb2gray` first.
            value_range: The pixel values to map to 0 and 1. By default pixels are taken as they are.

        Returns:
            A `HOG`. With the defaults, a window has 1,215 values.

        Raises:
            ValueError: The window is smaller than a block, or another argument is out of its range.
        """
        if per_channel and grey:
            raise ValueError("a grey image has no channels to describe apart: choose per_channel=True or grey=True")
        block_norm = checked_norm(block_norm)
        sizes = {"window": window, "pixels_per_cell": pixels_per_cell, "cells_per_block": cells_per_block}
        window, cell, cells = (whole_pair(name, size) for name, size in sizes.items())
        descriptor = Skimage(window, orientations, cell, cells, block_norm, transform_sqrt)
        return cls(descriptor, grey, value_range, whole_number("channels", channels) if per_channel else None)

    @property
    def window(self) -> Size:
        """The window's (height, width) in pixels."""
        return self.descriptor.window

    @property
    def length(self) -> int:
        """The number of values in one window's descriptor."""
        return self.descriptor.length * (self.channels or 1)

    @property
    def per_channel(self) -> bool:
        """Whether each channel is described apart."""
        return self.channels is not None

    @outside_graphs
    def describe(
        self,
        images: Any,
        device: str = "auto",
        threads: int | None = None,
        *,
        channel_axis: int | None = -1,
        value_range: ValueRange | None = None,
        feature_vector: bool = True,
    ) -> Array:
        """Compute the features of a batch of images that each have exactly the window's size.

        Args:
            images: A list of N images, or an array or tensor shaped (N, height, width[, channels]). An array with three
                axes is taken as a batch of grey images, so put a single colour image in a list.
            device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.
            channel_axis: 1 for a batch shaped (N, channels, height, width).
            value_range: The pixel values of black and white, for this call alone.
            feature_vector: If False, each image's features are shaped (block row, block column, cell row, cell column,
                bin). For Felzenszwalb's descriptor that is (rows, columns, 1, 1, 31). With `per_channel`, an axis for
                the channel comes before those.

        Returns:
            Float32 shaped (N, length). It is the same kind of array as the images, on the same device.

        Raises:
            ValueError: An image has another size than the window, or holds NaN or values that are out of range.
            DeviceError: The chosen device cannot be used, or is not the one that holds the pixels.

        Example:
            >>> import gpuhog, skimage.data
            >>> image = skimage.data.astronaut()
            >>> gpuhog.HOG.dalal_triggs(window=(128, 64)).describe([image[:128, :64], image[-128:, -64:]]).shape
            (2, 3780)
        """
        if channel_axis not in (1, 3, -1, -3, None):
            raise ValueError(f"channel_axis must be -1 for NHWC or 1 for NCHW, not {channel_axis!r}")
        preprocessor, channels_first = preprocessor_of(with_range(self, value_range)), channel_axis in (1, -3)
        images = images if hasattr(images, "shape") and images.dtype != object else list(images)
        first = images[0] if isinstance(images, list) and images else images
        backend = choose(device, threads, first, len(images) * math.prod(self.window))
        with backend.device.serving(first):
            if isinstance(images, list):
                features = describe_list(preprocessor, images, channels_first, backend)
            else:
                features = describe_batch(preprocessor, backend.device.adopt(images), channels_first, backend)
            return like(first, features if feature_vector else self._as_grid(features))

    @outside_graphs
    def windows(
        self,
        image: Any,
        stride: int | Size | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        positions: Any = None,
        padding: int | Size = 0,
        channel_axis: int | None = -1,
        value_range: ValueRange | None = None,
        feature_vector: bool = True,
    ) -> Array:
        """Compute the features of every window of one image. Windows that overlap share their work.

        A window of `HOG.skimage` has the same features as its crop. With the other descriptors, the gradient at a
        window's edge uses the real pixels outside it, so the outermost cells differ from those of a crop.

        Args:
            image: An array, a tensor or a Pillow image, shaped (height, width[, channels]).
            stride: The step between windows in pixels, as (y, x) or one number. By default it is one cell.
            device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.
            positions: The (y, x) top left corners of N windows, as whole numbers shaped (N, 2), in place of a stride.
            padding: How many mirrored pixels to add on each side of the image, as (y, x) or one number.
            channel_axis: 0 for an image shaped (channels, height, width).
            value_range: The pixel values of black and white, for this call alone.
            feature_vector: As for `describe`.

        Returns:
            Float32 shaped (rows, columns, length), in which window [r, c] has its top left corner at `(r, c) * stride -
            padding`. With `positions`, it is shaped (N, length). It is the same kind of array as the image, on the same
            device.

        Raises:
            ValueError: The image is smaller than the window or holds NaN, or a position lies outside the padded image.
            DeviceError: The chosen device cannot be used, or is not the one that holds the pixels.

        Example:
            >>> import gpuhog, skimage.data
            >>> hog = gpuhog.HOG.dalal_triggs(window=(128, 64))
            >>> hog.windows(skimage.data.astronaut(), stride=16).shape
            (25, 29, 3780)
            >>> hog.windows(skimage.data.astronaut(), positions=[(0, 0), (40, 190)]).shape
            (2, 3780)
        """
        preprocessor = preprocessor_of(with_range(self, value_range))
        backend = choose(device, threads, image, pixel_count(image))
        with backend.device.serving(image):
            pixels = preprocessor.accept(image, backend.device, channel_axis)
            plan, shape = plan_windows(self.descriptor, pixels.shape[:2], stride, positions, padding)
            features = describe_planned(pixels[None], plan, preprocessor.rule, self.per_channel, backend)
            features = features.reshape(*shape, features.shape[-1])
            return like(image, features if feature_vector else self._as_grid(features))

    def iter_windows(
        self,
        image: Any,
        stride: int | Size | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        chunk: int | None = None,
        positions: Any = None,
        padding: int | Size = 0,
        channel_axis: int | None = -1,
        value_range: ValueRange | None = None,
    ) -> Iterator[tuple[np.ndarray, Array]]:
        """Compute the same features as `windows`, a chunk at a time, so that they need not all fit in memory.

        Args:
            image: As for `windows`.
            stride: As for `windows`.
            device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.
            chunk: The most windows in a chunk. By default a chunk has about 32 MB.
            positions: As for `windows`.
            padding: As for `windows`.
            channel_axis: As for `windows`.
            value_range: As for `windows`.

        Returns:
            An iterator over pairs, in the order of the windows. Each pair has n windows' (y, x) corners shaped (n, 2),
            and their features shaped (n, length).

        Raises:
            ValueError: As for `windows`.
        """
        size = windows_per_chunk(self.length) if chunk is None else whole_number("chunk", chunk)
        preprocessor = preprocessor_of(with_range(self, value_range))
        backend = choose(device, threads, image, pixel_count(image))
        with backend.device.serving(image):
            pixels, rule = preprocessor.accept(image, backend.device, channel_axis), preprocessor.rule
            if gpu_of(image) is None:  # converted once, and not for every chunk
                pixels, rule = preprocessor.apply_rule(pixels), PixelRule()
            pixels = backend.device.to_device(pixels.copy())
        plan, _ = plan_windows(self.descriptor, pixels.shape[:2], stride, positions, padding)

        def describe(part: Plan) -> tuple[np.ndarray, Array]:
            with backend.device.serving(image):
                features = describe_planned(pixels[None], part, rule, self.per_channel, backend)[0]
                features = backend.device.to_host(features) if gpu_of(image) is None else features
                return part.locate(np.arange(len(features)))[1], like(image, features)

        return (describe(part) for _, part in plan.chunks(size))

    def draw(self, image: Any, device: str = "auto", threads: int | None = None) -> "Image.Image":
        """Draw the features of a whole image, with a star in each cell that shows the directions of its edges.

        Args:
            image: An image of any size that holds at least one block, shaped (height, width[, channels]).
            device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.

        Returns:
            A Pillow image.

        Raises:
            ValueError: The image is smaller than a block, or holds NaN.
        """
        from gpuhog import plots  # which loads Pillow

        preprocessor, backend = preprocessor_of(self), choose(device, threads, image, pixels=0)
        with backend.device.serving(image):
            pixels = preprocessor.accept(image, backend.device)
            plan = plan_whole_image(self.descriptor, pixels.shape[:2])
            features = describe_planned(pixels[None], plan, preprocessor.rule, self.per_channel, backend)
            whole = plan.lattice.descriptor
            by_channel = backend.device.to_host(features).reshape(-1, whole.length)
            return plots.draw_features(by_channel.mean(axis=0), whole)

    def _as_grid(self, features: Array) -> Array:
        if self.per_channel:
            *others, values = features.shape
            features = features.reshape(*others, values // self.descriptor.length, self.descriptor.length)
        return self.descriptor.as_grid(features)


def preprocessor_of(hog: HOG) -> Preprocessor:
    kind = Preprocessor if hog.descriptor.takes_bytes else RealPreprocessor
    return kind(hog.descriptor, PixelRule(hog.grey, hog.value_range), hog.channels)


def with_range(hog: HOG, value_range: ValueRange | None) -> HOG:
    """The same descriptor for another range of pixel values, if one is given."""
    return hog if value_range is None else replace(hog, value_range=value_range)


def checked_norm(block_norm: str) -> str:
    if block_norm not in NORMS[:-1]:
        raise ValueError(f"block_norm must be one of {', '.join(map(repr, NORMS[:-1]))}, not {block_norm!r}")
    return str(block_norm)


def pixel_count(image: Any) -> int:
    """Of one image with its channels first or last, before it is checked."""
    return math.prod(sorted(image.shape if hasattr(image, "shape") else np.shape(image))[-2:])
