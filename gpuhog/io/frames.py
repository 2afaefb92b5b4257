"""Image files and videos as frames, whose size is known before most of their decoding is done."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpuhog.errors import Size
from gpuhog.io import images, tiff, video

_SMALL_FILE = 120_000


class Frame(NamedTuple):
    source: str
    decode: Callable[[], np.ndarray]  # on any thread; raises a ValueError that says what is wrong with the file
    size: Size = (0, 0)
    number: int | None = None  # in a file that has several
    time: float | None = None  # in a video, in seconds
    jpeg: str = ""  # the file's path, if other decoders could read it

    @property
    def area(self) -> int:
        return math.prod(self.size)

    def place(self) -> dict[str, Any]:
        """How its record begins."""
        fields = {"source": self.source, "frame": self.number, "time": self.time}
        return {name: value for name, value in fields.items() if value is not None}


def open_frames(source: str, step: int = 1, start: int = 0, folder: str = "") -> Iterator[Frame]:
    """Every `step`th frame, from `start` on. Only a header is read now, and the rest when it is asked for."""
    path = str(Path(folder, source)) if folder else source
    if not video.has_suffix(path):
        with suppress(Exception), _opened(path) as (image, in_memory):  # whatever is wrong, decoding will name it
            is_jpeg = image.format in ("JPEG", "MPO")
            if is_jpeg or not _has_more(image, path):
                decode = (
                    partial(images.decode, image, path)
                    if in_memory and image.format != "TIFF"
                    else partial(_first_frame, path)
                )
                size = images.turned_size(image) if is_jpeg else image.size[::-1]
                return iter([Frame(source, decode, size, jpeg=path if is_jpeg else "")])
    return _sequence(source, path, step, start)


@contextmanager
def _opened(path: str) -> Iterator[tuple[Image.Image, bool]]:
    """A small file is read whole, and its image outlives it. Each system call costs a thread its turn at the GIL."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.read(_SMALL_FILE)
        small = not file.read(1)
        yield Image.open(io.BytesIO(content) if small else io.BufferedReader(file)), small


def _has_more(image: Image.Image, path: str) -> bool:
    layout = tiff.layout(path) if image.format == "TIFF" else None
    return layout.pages > 1 or layout.is_cut_short if layout else getattr(image, "is_animated", False)


def _first_frame(path: str) -> np.ndarray:
    return next(images.read_frames(path)).pixels


def _sequence(source: str, path: str, step: int, start: int) -> Iterator[Frame]:
    if video.has_suffix(path):
        frames = (Frame(source, *frame) for frame in video.read_frames(path))
    else:
        frames = (Frame(source, pixels.view, pixels.shape[:2], number) for pixels, number in images.read_frames(path))
    try:
        yield from islice(frames, start + -start % step, None, step)
    except images.UnreadableImageError as error:
        yield Frame(source, partial(_fail, str(error)))


def _fail(message: str) -> np.ndarray:
    raise images.UnreadableImageError(message)
