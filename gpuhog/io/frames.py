"""Image files and videos as frames, whose size is known before most of their decoding is done."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuhog.bands import Bands, chosen_bands
from gpuhog.errors import Size, whole_number
from gpuhog.io import images, video
from gpuhog.io.addresses import without_secrets
from gpuhog.io.formats import UnreadableImageError
from gpuhog.io.images import tiff_parts
from gpuhog.io.images.plain import PlainFile, Shape
from gpuhog.io.rasters import Raster
from gpuhog.io.video import gpu_decoding
from gpuhog.io.video.live import Live


class Frame(NamedTuple):
    source: str
    decode: Callable[[], np.ndarray]  # on any thread; raises a ValueError that says what is wrong with the file
    size: Size = (0, 0)
    number: int | None = None  # in a file that has several
    time: float | None = None  # in a video, in seconds
    decode_square: Callable[[], np.ndarray] | None = None  # if its pixels are not square: enlarged so that they are
    on_device: bool = False  # whether `decode` gives opaque bytes where a back end computes, perhaps on a GPU
    jpeg: str = ""  # the file's path, if other decoders could read it
    plain: PlainFile | None = None  # if it is an ordinary JPEG or PNG that is still to be decoded
    raster: Callable[[Bands | None], Raster] | None = None  # if it can be read in parts
    is_large: bool = False  # whether it is so large that it should be read in parts

    @property
    def area(self) -> int:
        return math.prod(self.size)

    def square_pixels(self) -> np.ndarray:
        """The frame in the shape that a person sees."""
        return (self.decode_square or self.decode)()

    def bands(self, bands: Bands) -> np.ndarray:
        """Some channels of its square pixels. A TIFF's samples all count, though they be no part of its picture."""
        if self.raster:
            return self.raster(bands).whole()
        return chosen_bands(np.atleast_3d(self.square_pixels()), bands)

    def place(self) -> dict[str, Any]:
        """The first fields of its record, which say where it comes from."""
        fields = {"source": self.source, "frame": self.number, "time": self.time}
        return {name: value for name, value in fields.items() if value is not None}


def open_frames(
    source: str, step: int = 1, start: int = 0, folder: str = "", gpu: gpu_decoding.Decoder | None = None
) -> Iterator[Frame]:
    """Every `step`th frame, from `start` on. Only a header is read now, and the rest when it is asked for.

    With a `gpu`, the frames of a video that it can decode are on that device.
    """
    path = located(source, folder)
    if video.has_suffix(path):
        decoded = gpu_decoding.read_frames(path, gpu) if gpu else video.read_frames(path)
        return _stepped(source, (Frame(source, *frame) for frame in decoded), step, start)
    try:
        image = images.open_image(path)
    except UnreadableImageError as error:
        return iter([_failed(source, error)])
    if image.page_count == 1 and not image.is_cut_short:
        jpeg = path if image.format == "JPEG" else ""
        raster = partial(tiff_parts.raster, path, 0) if image.in_parts else None
        frame = Frame(
            source, image.pixels, image.size, jpeg=jpeg, plain=image.plain, raster=raster, is_large=image.is_large
        )
        return iter([frame])
    if image.is_large:
        return _stepped(source, (_large_page(source, image, n) for n in range(image.page_count)), step, start)
    pages = (Frame(source, pixels.view, pixels.shape[:2], number) for pixels, number in image.pages())
    return _stepped(source, pages, step, start)


def _large_page(source: str, image: images.ImageFile, number: int) -> Frame:
    decode, raster = partial(tiff_parts.whole_page, image.path, number), partial(tiff_parts.raster, image.path, number)
    return Frame(source, decode, image.size, number, raster=raster, is_large=True)


def live_frames(source: Live, step: int = 1) -> Iterator[Frame]:
    return _stepped(source.name, (Frame(source.name, *frame) for frame in source.frames()), step, 0)


def read_frames(source: str | os.PathLike[str] | Live, frame_step: int = 1) -> Iterator[np.ndarray]:
    """Read a video frame by frame, for `Detector.detect_many` or a loop of your own.

    Args:
        source: A `Camera`, a `Stream`, or the path of a video, an animation or a TIFF stack. A string is always a path.
        frame_step: Give every Nth frame, beginning with the first.

    Returns:
        An iterator over upright arrays with square pixels. Ordinary video gives RGB bytes shaped (height, width, 3),
        and other video keeps its bits and its alpha. Nothing is opened until the first frame is asked for.

    Raises:
        ValueError: The source cannot be opened, or turns out to be damaged or to break off. The frames before that
            are given first.
        MissingDependencyError: PyAV is not installed.

    Example:
        >>> import gpuhog
        >>> next(gpuhog.read_frames("clip.mp4", frame_step=2)).shape
        (240, 320, 3)
    """
    step = whole_number("frame_step", frame_step)
    if isinstance(source, Live):
        frames = live_frames(source, step)
    else:
        frames = open_frames(without_secrets(os.fspath(source)), step)
    for frame in frames:
        try:
            pixels = frame.square_pixels()
        except UnreadableImageError as error:
            raise ValueError(f"{frame.source}: {error}") from error
        yield np.require(pixels, requirements=["C", "W"])  # so that it can be drawn on


def located(source: str, folder: str) -> str:
    return str(Path(folder, source)) if folder else source


def decoded_together(batch: list[Frame], empty: Callable[[Shape, np.dtype], np.ndarray]) -> list[Frame]:
    """The same frames, of which those of ordinary files hold their pixels already, in memory that `empty` gives.

    Decoding sweeps the caches, and Python's next steps then take several times as long. So each step has its own loop.
    """
    files = {n: frame.plain for n, frame in enumerate(batch) if frame.plain}
    try:
        targets = [empty(file.shape, np.dtype(np.uint8)) for file in files.values()]
    except MemoryError:  # alone, each may fit, or gets its error record
        return batch
    results, batch = [*map(PlainFile.pixels, files.values(), targets)], batch.copy()
    for (n, file), pixels in zip(files.items(), results, strict=True):
        decode = partial(images.read_declined, file) if pixels is None else pixels.view
        batch[n] = batch[n]._replace(decode=decode, plain=None)
    return batch


def _stepped(source: str, frames: Iterator[Frame], step: int, start: int) -> Iterator[Frame]:
    """A failure becomes the last frame."""
    try:
        first = math.ceil(start / step) * step
        yield from islice(frames, first, None, step)
    except UnreadableImageError as error:
        yield _failed(source, error)


def _failed(source: str, error: UnreadableImageError) -> Frame:
    return Frame(source, partial(_fail, str(error)))


def _fail(message: str) -> np.ndarray:
    raise UnreadableImageError(message)
