"""Image files and videos as frames, whose size is known before most of their decoding is done."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpuhog.errors import Size
from gpuhog.io import images, video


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
        with suppress(Exception), Image.open(path) as image:  # whatever is wrong, decoding will name it
            if image.format in ("JPEG", "MPO"):
                return iter([Frame(source, partial(_first_frame, path), images.turned_size(image), jpeg=path)])
            if not getattr(image, "is_animated", False):
                return iter([Frame(source, partial(_first_frame, path), image.size[::-1])])
    return _sequence(source, path, step, start)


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
