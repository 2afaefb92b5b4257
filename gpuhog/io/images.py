"""Image files as upright arrays that keep all their bits, shaped (height, width[, channels]) with any alpha last."""

import io
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from gpuhog.io import atomic, deep, folders, formats, heic, tiff
from gpuhog.io.addresses import without_secrets
from gpuhog.io.formats import UnreadableImageError, named_faults
from gpuhog.io.orientation import Turn
from gpuhog.io.plain import PlainFile

_IMAGE_NAME = re.compile(
    r".*\.(a?png|avif|bmp|gif|hei[cf]|hif|j2k|jfif|jp[2efx]|jpe?g|mpo|p[bgnp]m|tiff?|webp)", re.I | re.S
)

_STRIP_PIXELS = 1 << 22
"""16 MB in Pillow: small beside any image for which a second copy matters."""

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


class Page(NamedTuple):
    pixels: np.ndarray
    number: int | None  # from 0, in a file that has several


def has_suffix(name: str) -> bool:
    return _IMAGE_NAME.fullmatch(name) is not None


def find(folder: str) -> Iterator[str]:
    """The images at any depth, by name, without hidden ones. A folder that cannot be listed stands for itself."""
    return (path for path, unlisted in folders.walk(folder) if unlisted or has_suffix(path))


def read_frames(path: str) -> Iterator[Page]:
    """Each page or frame of a file."""
    with named_faults(path), Path(path).open("rb") as file:  # given a name, Pillow scrambles a turned TIFF
        head = file.peek()
        if tiff.matches(head):
            yield from _tiff_pages(file, path)
        elif heic.matches(head):
            yield from _numbered(heic.read_pictures(path), len(heic.sizes(path)))
        else:
            yield from _pillow_frames(file, path)


def read(path: str | os.PathLike[str]) -> np.ndarray:
    """A file's first frame, with a warning if it has more. An error names the file."""
    path = without_secrets(os.fspath(path))
    if (pixels := _read_if_plain(Path(path))) is not None:
        return pixels
    try:
        pixels, number = next(read_frames(path))
    except UnreadableImageError as error:
        raise ValueError(f"{path}: {error}") from error
    if number is not None:
        warnings.warn(f"{path} has several frames, and all but the first are passed over", stacklevel=1)
    return pixels


def _read_if_plain(path: Path) -> np.ndarray | None:
    with suppress(OSError, ValueError):  # whatever is wrong, Pillow's turn will name it
        # A pipe can be read only once.
        if path.is_file() and (plain := PlainFile.of(str(path), formats.opening(str(path)))):
            return plain.pixels()
    return None


def upright_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """(height, width), without decoding a JPEG."""
    with suppress(Exception), Image.open(path, formats=["JPEG"]) as image:  # whatever is wrong, reading will name it
        return turned_size(image)
    return read(path).shape[:2]


def turned_size(jpeg: Image.Image) -> tuple[int, int]:
    return _turn(jpeg).size(jpeg.height, jpeg.width)


def read_reduced_jpeg(path: str, factor: int) -> np.ndarray:
    """At about a half, a quarter or an eighth of its size, which skips most of the decoding."""
    with named_faults(path), Image.open(path) as image:
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
        return _pixels(image, path, alone=True)


def frame_numbers(image: Any) -> range:
    """Pillow's numbers for the frames of a file that is no TIFF."""
    if image.format in ("MPO", "PSD"):  # the others are a camera's previews, or the layers that the picture is made of
        return range(image.tell(), image.tell() + 1)
    has_poster = bool(image.info.get("default_image"))  # what an animated PNG shows to programs that cannot play it
    count = getattr(image, "n_frames", 1)
    return range(int(has_poster and count > 1), count)


def decode(image: Image.Image, path: str) -> np.ndarray:
    """What `read_frames` gives for a file of one frame that is open already, and is no TIFF."""
    with named_faults(path):
        return _pixels(image, path, alone=True)


def _numbered(pages: Iterator[np.ndarray], count: int) -> Iterator[Page]:
    if not count:
        raise ValueError("it holds no picture")
    return (Page(pixels, number if count > 1 else None) for number, pixels in enumerate(pages))


def _tiff_pages(file: BinaryIO, path: str) -> Iterator[Page]:
    layout = tiff.layout(path)
    if layout.for_pillow:
        yield from _pillow_frames(file, path, layout.for_pillow)
    else:
        pages = (Turn.of_exif(orientation).upright(pixels) for pixels, orientation in tiff.read_pages(path))
        yield from _numbered(pages, layout.pages)
    if layout.is_cut_short:
        raise ValueError("it is cut short, and its later pages are lost")


def _pillow_frames(file: BinaryIO, path: str, numbers: Sequence[int] = ()) -> Iterator[Page]:
    with Image.open(file) as image:
        numbers = numbers or frame_numbers(image)

        def frame(number: int) -> np.ndarray:
            image.seek(number)
            formats.check_size(*image.size)
            return _pixels(image, path, alone=numbers == range(1))

        yield from _numbered(map(frame, numbers), len(numbers))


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


def write(path: Path, picture: Image.Image) -> None:
    """As JPEG if the name says so, and otherwise as PNG."""
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", quality=92)
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_bytes(path, encoded.getvalue())
