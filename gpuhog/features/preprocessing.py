"""From an image as people have it to the pixels that a back end takes. One preprocessor serves any image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhog.backends import HOST, Array, Backend, Device, PixelRule
from gpuhog.backends.common.levels import to_bytes
from gpuhog.backends.common.reals import check_values
from gpuhog.bands import Bands, chosen_bands
from gpuhog.features.channels import with_channels
from gpuhog.features.pixels import checked_colours, flattened, one_image, to_reals
from gpuhog.geometry import Descriptor


@dataclass
class Preprocessor:
    """For descriptors of 8-bit values. A back end makes those by `rule`, in the pass that reads the pixels anyway."""

    descriptor: Descriptor
    rule: PixelRule
    channels: int | None  # if each is described apart

    def accept(self, image: Any, device: Device, channel_axis: int | None = -1, bands: Bands | None = None) -> Array:
        """One image as (height, width, channels). Call it while the device serves the image."""
        if channel_axis not in (0, 2, -1, -3, None):
            raise ValueError(f"channel_axis must be -1 for HWC or 0 for CHW, not {channel_axis!r}")
        array = one_image(image, device)
        if array.ndim == 2:
            array = array[..., None]
        elif channel_axis in (0, -3):
            array = array.transpose(1, 2, 0)
        elif len(array) in (1, 3, 4) and array.shape[2] > 4 and len(array) < self.descriptor.window[0]:
            raise ValueError(
                f"an image shaped {array.shape} has {array.shape[2]} channels on its last axis: "
                "put the channels last, or give channel_axis=0 (channel_axis=1 for a batch)"
            )
        return self.accept_values(chosen_bands(array, bands) if bands else array, device)

    def prepare(self, image: Any, backend: Backend | None = None, bands: Bands | None = None) -> np.ndarray:
        """One picture in main memory, which needs no rule any more. A `backend` gives the same, perhaps sooner."""
        return self.apply_rule(self.accept(image if bands else self.picture(image), HOST, bands=bands), backend)

    def picture(self, image: Any) -> np.ndarray:
        """For `accept`, an image whose second or fourth channel is alpha, as a file's is."""
        return np.atleast_3d(one_image(image))

    def accept_values(self, images: Array, device: Device) -> Array:
        """Any array whose last axis is the channels."""
        return checked_colours(images)

    def apply_rule(self, pixels: np.ndarray, backend: Backend | None = None) -> np.ndarray:
        """Do to accepted pixels in main memory what a back end would do first."""
        return (backend.preparer.to_bytes if backend else to_bytes)(pixels, self.rule)


class RealPreprocessor(Preprocessor):
    """For descriptors of any values in any number of channels. The rule is applied as the pixels are accepted."""

    def accept_values(self, images: Array, device: Device) -> Array:
        return to_reals(images, self.rule, device)

    def apply_rule(self, pixels: np.ndarray, backend: Backend | None = None) -> np.ndarray:
        return pixels

    def prepare(self, image: Any, backend: Backend | None = None, bands: Bands | None = None) -> np.ndarray:
        pixels = super().prepare(image, bands=bands)
        check_values(pixels, self.descriptor.transform_sqrt)
        return pixels

    def picture(self, image: Any) -> np.ndarray:
        """Alpha would count as one more colour."""
        pixels = super().picture(image)
        if pixels.shape[2] == self.channels:
            return pixels
        return with_channels(flattened(pixels, self.rule.value_range), self.channels)
