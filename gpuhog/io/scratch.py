"""Images in temporary files. The system removes those however the process ends."""

import shutil
import tempfile
import threading

import numpy as np

from gpuhog.errors import Size
from gpuhog.io import rasters


class ScratchImage:
    """Any thread can write a part of it. It is read once it is complete."""

    def __init__(self, size: Size, like: np.ndarray) -> None:
        """It has the type and the channels of the pixels that it is `like`."""
        self._shape, self._dtype, self._pixel_bytes = (*size, like.shape[2]), like.dtype, like[0, 0].nbytes
        self._file, self._lock = tempfile.TemporaryFile(prefix="gpuhog-"), threading.Lock()  # noqa: SIM115
        self._file.truncate(size[0] * size[1] * self._pixel_bytes)

    def write(self, top: int, left: int, pixels: np.ndarray) -> None:
        if not pixels.max() and not pixels.min():  # zeros are there already, and take no room on most disks
            return
        width, pixels = self._shape[1], np.ascontiguousarray(pixels)
        with self._lock:
            for y, run in enumerate([pixels] if pixels.shape[1] == width else pixels, top):
                self._file.seek((y * width + left) * self._pixel_bytes)
                self._file.write(run.data)

    def raster(self) -> rasters.Raster:
        """The file lasts as long as this does."""
        self._file.flush()
        return rasters.of_array(np.memmap(self._file, self._dtype, "r", shape=self._shape))

    def close(self) -> None:
        self._file.close()


def free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def check_room(needed: int) -> None:
    if needed > free_bytes():
        raise ValueError(
            f"the image's reduced copies need {needed / 1e9:,.1f} GB, past the limit of what is free in "
            f"{tempfile.gettempdir()}: set TMPDIR to a folder on a larger disk, or raise `min_size`"
        )
