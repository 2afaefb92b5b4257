"""Image files as upright arrays that keep all their bits, shaped (height, width[, channels]) with any alpha last."""

import io
import operator
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from gpuhog.errors import Size
from gpuhog.io import atomic, folders, formats
from gpuhog.io.addresses import without_secrets
from gpuhog.io.formats import UnreadableImageError, named_faults
from gpuhog.io.images import deep, heic, plain, tiff
from gpuhog.io.images.orientation import Turn
from gpuhog.io.images.plain import PlainFile

_IMAGE_NAME = re.compile(
    r".*\.(a?png|avif|bmp|gif|hei[cf]|hif|j2k|jfif|jp[2efx]|jpe?g|mpo|p[bgnp]m|tiff?|webp)", re.I | re.S
)

_STRIP_PIXELS = 1 << 22
"""16 MB in Pillow: small beside any image for which a second copy matters."""

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


class Page(NamedTuple):
    pixels: np.ndarray
    number: int | None  # from 0, in a file that has several


class ImageFile(NamedTuple):
    """What a file's header says. Any thread can then read its pixels, once."""

    path: str
    format: str  # as Pillow names it
    size: Size  # of the first page, upright; but see `upright_size`
    page_count: int
    decode: Callable[[], Iterator[np.ndarray]]  # raises whatever its decoder does
    plain: PlainFile | None = None  # if it is an ordinary JPEG or PNG
    is_cut_short: bool = False
    in_parts: bool = False  # whether `tiff_parts` can read its pages
    is_large: bool = False  # and whether it should

    def pages(self) -> Iterator[Page]:
        """Each page or frame. Whatever goes wrong is an `UnreadableImageError`."""
        with named_faults(self.path):
            for number, pixels in enumerate(self.decode()):
                yield Page(pixels, number if self.page_count > 1 else None)
            if self.is_cut_short:
                raise ValueError("it is cut short, and its later pages are lost")

    def pixels(self) -> np.ndarray:
        """Of the first page."""
        with named_faults(self.path):
            return next(self.decode())


def has_suffix(name: str) -> bool:
    return _IMAGE_NAME.fullmatch(name) is not None


def find(folder: str) -> Iterator[str]:
    """The images at any depth, by name, without hidden ones. A folder that cannot be listed stands for itself."""
    return (path for path, unlisted in folders.walk(folder) if unlisted or has_suffix(path))


def open_image(path: str) -> ImageFile:
    """The one place that tells formats apart. Whatever goes wrong is an `UnreadableImageError`."""
    with named_faults(path):
        opening = formats.opening(path)
        if file := PlainFile.of(path, opening):
            return ImageFile(path, "JPEG" if file.is_jpeg else "PNG", file.size, 1, partial(_plain_pages, file), file)
        if tiff.matches(opening.content):
            image = _open_tiff(path)
        elif heic.matches(opening.content):
            image = _open_heic(path)
        else:
            image = _open_with_pillow(path, opening)
        height, width = map(operator.index, image.size)  # a damaged header can hold anything
        if min(height, width, image.page_count) < 1:
            raise ValueError("it holds no picture")
        if not image.is_large:
            formats.check_size(height, width)
        return image


def read(path: str | os.PathLike[str]) -> np.ndarray:
    """A file's first frame, with a warning if it has more. An error names the file."""
    with _opened(path) as image:
        if image.page_count > 1:
            warnings.warn(f"{image.path} has several frames, and all but the first are passed over", stacklevel=1)
        return image.pixels()


def upright_size(path: str | os.PathLike[str]) -> Size:
    """The size that `read` gives. Only a PNG that keeps its orientation after its pixels is decoded for this."""
    with _opened(path) as image:
        with named_faults(image.path):
            is_unknown = image.format == "PNG" and plain.png_may_turn_late(image.path)
        return image.pixels().shape[:2] if is_unknown else image.size


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[ImageFile]:
    name = without_secrets(os.fspath(path))
    try:
        yield open_image(name)
    except UnreadableImageError as error:
        raise ValueError(f"{name}: {error}") from error


def read_declined(file: PlainFile) -> np.ndarray:
    """Pillow's reading of a file in which the quick decoders found something unusual or damaged."""
    with named_faults(file.path), Image.open(io.BytesIO(file.content())) as image:
        return _pixels(image, file.path, alone=True)


def read_reduced_jpeg(path: str, factor: int) -> np.ndarray:
    """At about a half, a quarter or an eighth of its size, which skips most of the decoding."""
    with named_faults(path), Image.open(path) as image:
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
        return _pixels(image, path, alone=True)


def _frame_numbers(image: Any) -> range:
    """Pillow's numbers for the frames of a file that is no TIFF."""
    if image.format in ("MPO", "PSD"):  # the others are a camera's previews, or the layers that the picture is made of
        return range(image.tell(), image.tell() + 1)
    has_poster = bool(image.info.get("default_image"))  # what an animated PNG shows to programs that cannot play it
    count = getattr(image, "n_frames", 1)
    return range(int(has_poster and count > 1), count)


def _plain_pages(file: PlainFile) -> Iterator[np.ndarray]:
    pixels = file.pixels()
    yield read_declined(file) if pixels is None else pixels


def _open_tiff(path: str) -> ImageFile:
    header = tiff.header(path)
    decode = partial(_reopened, path, header.for_pillow) if header.for_pillow else partial(tiff.read_pages, path)
    return ImageFile(
        path, "TIFF", header.size, header.pages, decode, None, header.is_cut_short, header.in_parts, header.is_large
    )


def _open_heic(path: str) -> ImageFile:
    sizes = heic.sizes(path)
    return ImageFile(path, "HEIF", sizes[0] if sizes else (0, 0), len(sizes), partial(heic.read_pictures, path))


def _open_with_pillow(path: str, opening: formats.Opening) -> ImageFile:
    """A small file is in memory, and stays open. Others are closed, since many may wait for their turn."""

    def described(image: Image.Image) -> ImageFile:
        numbers, size = _frame_numbers(image), _turn_in_header(image).size(image.height, image.width)
        decode = partial(_pillow_pages, image, path, numbers) if opening.is_whole else partial(_reopened, path, numbers)
        return ImageFile(path, "JPEG" if image.format == "MPO" else str(image.format), size, len(numbers), decode)

    if opening.is_whole:
        return described(Image.open(io.BytesIO(opening.content)))
    with Image.open(path) as image:
        return described(image)


def _reopened(path: str, numbers: Sequence[int]) -> Iterator[np.ndarray]:
    with Path(path).open("rb") as file, Image.open(file) as image:  # given a name, Pillow scrambles a turned TIFF
        yield from _pillow_pages(image, path, numbers)


def _pillow_pages(image: Image.Image, path: str, numbers: Sequence[int]) -> Iterator[np.ndarray]:
    for number in numbers:
        image.seek(number)
        formats.check_size(*image.size)
        yield _pixels(image, path, alone=numbers == range(1))


def _pixels(image: Image.Image, path: str, alone: bool) -> np.ndarray:
    pixels = deep.read(image, path) if alone else None
    if pixels is None:
        pixels = _as_array(in_a_plain_mode(image))
    # Asked only now, since Pillow turns a TIFF as it loads it and drops the tag.
    return _turn(image).upright(pixels)


def in_a_plain_mode(image: Image.Image) -> Image.Image:
    """One whose array is grey or RGB, with any transparency as a last channel of straight alpha."""
    image.load()
    has_colour_key = "transparency" in image.info and image.mode in ("L", "RGB")
    if image.mode in _PLAIN_MODES and not has_colour_key:
        return image
    if image.mode == "La":  # premultiplied, which Pillow converts to nothing else
        return image.convert("LA")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _as_array(image: Image.Image) -> np.ndarray:
    """A large image is copied in strips, since Pillow's own way holds two copies at once."""
    if (rows := _STRIP_PIXELS // image.width + 1) >= image.height:
        return np.asarray(image)
    first = np.asarray(image.crop((0, 0, image.width, 1)))
    pixels = np.empty((image.height, *first.shape[1:]), first.dtype)
    for top in range(0, image.height, rows):
        pixels[top : top + rows] = image.crop((0, top, image.width, min(top + rows, image.height)))
    return pixels


def _turn(image: Image.Image) -> Turn:
    return Turn.of_exif(image.getexif().get(ExifTags.Base.Orientation, 1))


def _turn_in_header(image: Image.Image) -> Turn:
    """Asked for a PNG's EXIF, Pillow would decode it, to see what follows. So a blank image is asked instead."""
    if image.format != "PNG":
        return _turn(image)
    blank = Image.new("1", (0, 0))
    blank.info = image.info
    return _turn(blank)


def write(path: Path, picture: Image.Image) -> None:
    """As JPEG if the name says so, and otherwise as PNG."""
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", quality=92)
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_bytes(path, encoded.getvalue())
