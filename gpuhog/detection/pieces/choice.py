"""Which images are searched piece by piece."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpuhog.backends.arrays import gpu_of, is_tensor
from gpuhog.bands import chosen_bands
from gpuhog.detection.model import Model
from gpuhog.geometry import plan
from gpuhog.io import rasters
from gpuhog.io.frames import Frame
from gpuhog.io.rasters import Raster


def raster_of_array(model: Model, image: Any, channel_axis: int | None) -> Raster | None:
    """None for an image that is searched whole, and for whatever is no image."""
    shape = getattr(image, "shape", ())
    if math.prod(shape) <= rasters.LARGE and hasattr(image, "__array__"):
        return None
    is_image = len(shape) in (2, 3) and all(shape) and channel_axis in (0, 2, -1, -3, None)
    if not is_image or gpu_of(image) is not None or not hasattr(image, "__getitem__") or not model.takes_pieces:
        return None
    raster = rasters.of_array(image, channels_first=channel_axis in (0, -3))
    is_in_memory = is_tensor(image) or (isinstance(image, np.ndarray) and rasters.mapping_of(image) is None)
    most = plan.MAX_IMAGE_PIXELS if is_in_memory else rasters.LARGE
    if math.prod(raster.size) <= most and hasattr(image, "__array__"):
        return None
    return raster.converted(partial(chosen_bands, bands=model.bands)) if model.bands else raster


def is_in_pieces(model: Model, frame: Frame) -> bool:
    return frame.is_large and model.takes_pieces
