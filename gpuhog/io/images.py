"""Image files as upright arrays that keep all their bits."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gpuhog.io import atomic, tiff

_IMAGE_NAME = re.compile(r".*\.(avif|bmp|gif|hei[cf]|j2k|jfif|jp2|jpe|jpe?g|p[bgnp]m|png|tiff?|webp)", re.I | re.S)
MAX_PIXELS = 178_956_970
"""Where Pillow refuses a file."""

_STRIP_PIXELS = 1 << 22
_PLAIN_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


class UnreadableImageError(ValueError):
    """The message says why, without naming the file."""


class Page(NamedTuple):
    pixels: np.ndarray
    number: int | None  # from 0, in a file that has several


def has_suffix(name: str) -> bool:
    return _IMAGE_NAME.fullmatch(name) is not None


def find(folder: str, _above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The images at any depth, by name, without hidden ones. A folder that cannot be listed stands for itself."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        # Only a link costs a system call, and `isdir` raises for no link, however broken.
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            trail, target = (*_above, Path(folder).resolve()), Path(entry).resolve()
            if not any(each.is_relative_to(target) for each in trail):  # a link back would never end
                yield from find(entry.path, trail)
        elif has_suffix(entry.name):
            yield entry.path


def read_frames(path: str) -> Iterator[Page]:
    """Each page or frame of a file, as (height, width[, channels]), without alpha."""
    with _named_faults(path):
        layout = tiff.layout(path)
        if layout is None or layout.suits_pillow:
            yield from _pillow_frames(path)
        else:
            for number, page in enumerate(tiff.read_pages(path, MAX_PIXELS)):
                yield Page(_without_alpha(_upright(*page)), number if layout.pages > 1 else None)
        if layout and layout.is_cut_short:
            raise ValueError("it is cut short, and its later pages are lost")


@contextmanager
def _named_faults(path: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise  # no fault of the file's
    except UnidentifiedImageError as error:
        empty = Path(path).stat().st_size == 0
        cause = (
            "the file is empty"
            if empty
            else "the file is damaged, or no image that Pillow reads: save it as JPEG or PNG"
        )
        raise UnreadableImageError(cause) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(
            f"the image is past the limit of {MAX_PIXELS:,} pixels: cut it into tiles"
        ) from error
    except Exception as error:  # decoders raise nearly every type on damaged data
        raise UnreadableImageError(
            getattr(error, "strerror", None) or f"the image cannot be decoded: {error}"
        ) from error


def read(path: str | os.PathLike[str]) -> np.ndarray:
    """A file's first frame. An error names the file."""
    try:
        return next(read_frames(os.fspath(path))).pixels
    except UnreadableImageError as error:
        raise ValueError(f"{path}: {error}") from error


def upright_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """(height, width), without decoding a JPEG."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["JPEG"]) as image:
        return turned_size(image)
    return read(path).shape[:2]


def turned_size(jpeg: Image.Image) -> tuple[int, int]:
    return jpeg.size if _orientation(jpeg) in (5, 6, 7, 8) else jpeg.size[::-1]


def read_reduced_jpeg(path: str, factor: int) -> np.ndarray:
    """At about a half, a quarter or an eighth of its size, which skips most of the decoding."""
    with _named_faults(path), Image.open(path) as image:
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
        return _upright(np.asarray(image if image.mode in _PLAIN_MODES else image.convert("RGB")), _orientation(image))


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _pillow_frames(path: str) -> Iterator[Page]:
    with Path(path).open("rb") as file, Image.open(file) as image:  # given a name, Pillow scrambles a turned TIFF
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a camera's extra pictures are previews
        for number in range(count):
            image.seek(number)
            yield Page(_pixels(image, path, alone=count == 1), number if count > 1 else None)


def decode(image: Image.Image, path: str) -> np.ndarray:
    """What `read_frames` gives for a file of one frame that is open already, and is no TIFF."""
    with _named_faults(path):
        return _pixels(image, path, alone=True)


def _pixels(image: Any, path: str, alone: bool) -> np.ndarray:
    if alone and image.format == "PNG" and image.mode in ("RGB", "RGBA") and "16" in str(image.tile[0][3]):
        pixels = _deep_png(path, image)
    elif image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] == "ppm" and image.tile[0][3][-1] > 255:
        # Pillow would keep 8 bits.
        pixels = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=image.tile[0][2])
        pixels = pixels.reshape(image.height, image.width, 3).astype(np.uint16)
    else:
        pixels = _as_array(image if image.mode in _PLAIN_MODES else image.convert("RGBA"))
    # Asked only now, since Pillow turns a TIFF as it loads it and drops the tag.
    return _without_alpha(_upright(pixels, _orientation(image)))


def _as_array(image: Image.Image) -> np.ndarray:
    """A large image is copied in strips, since Pillow's own way holds two copies at once."""
    image.load()
    if (rows := _STRIP_PIXELS // image.width + 1) >= image.height:
        return np.asarray(image)
    first = np.asarray(image.crop((0, 0, image.width, 1)))
    pixels = np.empty((image.height, *first.shape[1:]), first.dtype)
    for top in range(0, image.height, rows):
        pixels[top : top + rows] = image.crop((0, top, image.width, min(top + rows, image.height)))
    return pixels


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :-1] if pixels.shape[2:] in ((2,), (4,)) else pixels


def _deep_png(path: str, image: Image.Image) -> np.ndarray:
    """Pillow keeps only the high bytes of 16-bit colour. Told that they are little-endian, it keeps the low ones."""
    with Image.open(path) as again:
        layout = str(again.tile[0].args)
        again.tile = [again.tile[0]._replace(args="RGBA" if layout == "LA;16B" else layout.replace("16B", "16L"))]
        high, low = np.asarray(image).astype(np.uint16) << 8, np.asarray(again)
    return high[..., 0] | low[..., 1] if layout == "LA;16B" else high | low


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undo an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def write(path: Path, picture: Image.Image) -> None:
    """As JPEG if the name says so, and otherwise as PNG."""
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", quality=92)
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_bytes(path, encoded.getvalue())
