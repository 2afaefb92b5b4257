"""What kind of file this is, and what to say if it cannot be read."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError

from gpuhog.errors import MissingDependencyError

MAX_PIXELS = 178_956_970
"""Where Pillow refuses a file."""

_SMALL_FILE = 120_000
"""In bytes: room for a full block of EXIF, and under the 128 KB from which glibc maps fresh memory for a buffer."""

_HEAD_BYTES = 4096
_SUPPORTED = "JPEG, PNG, TIFF, WebP, HEIC, AVIF, JPEG 2000, GIF, BMP or PNM"
_SYSTEM_ERRORS = frozenset(map(os.strerror, errno.errorcode))

_VIDEO = "a video"
_SIGNATURES = {
    "a JPEG XL image": rb"\xff\x0a|....JXL ",
    "a JPEG of more than 8 bits": rb"\xff\xd8(\xff\xe0.{16})?(\xff\xdb.{67,262}?)*\xff[\xc1-\xc3]\0.[\x09-\x10]",
    "a JPEG-LS image": rb"\xff\xd8(\xff\xe8.{32,44})?\xff\xf7",
    "a JPEG XR image": rb"II\xbc",
    "a camera's raw file": rb"....ftypcrx |FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb",
    "an OpenEXR image": rb"v/1\x01",
    "a Radiance HDR image": rb"#\?(RADIANCE|RGBE)",
    "a PAM image": rb"P7\s",
    "a DICOM file": rb".{128}DICM",
    "a GIMP file": rb"gimp xcf",
    "a PDF document": rb"%PDF",
    "a web page": rb"(\xef\xbb\xbf)?\s*(?i:<!doctype html|<html)",
    "an SVG drawing": rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg",
    "a NumPy array": rb"\x93NUMPY",
    "an HDF5 file": rb"\x89HDF",
    "an archive": rb"PK\x03\x04|\x1f\x8b\x08|7z\xbc\xaf|Rar!|.{257}ustar",
    "a Git LFS pointer": rb"version https://git-lfs",
    "a sound file": rb"RIFF....WAVE|ID3|fLaC|....ftypM4A ",
    _VIDEO: (
        rb"....(ftyp(?!avi[fs]|hei|hev|mif1|msf1)|moov|mdat)|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|\x30\x26\xb2\x75"
        rb"|\0\0\x01[\xb3\xba]|(G.{187}){4}|OggS|YUV4MPEG|\x06\x0e\x2b\x34"
    ),
}
"""How the files that people mistake for images begin. The first that matches holds."""


class Opening(NamedTuple):
    content: bytes
    is_whole: bool


class UnreadableImageError(ValueError):
    """The message says why, without naming the file."""


def head(path: str) -> bytes:
    """Enough of a file's start to tell its kind."""
    with Path(path).open("rb", buffering=0) as file:
        return file.read(_HEAD_BYTES)


def opening(path: str, most: int = _SMALL_FILE) -> Opening:
    """All of a small file, or the start of a large one. It makes half the system calls that `open` would.

    Each of them costs a thread its turn at the GIL.
    """
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        status = os.fstat(descriptor)
        if stat.S_ISFIFO(status.st_mode):  # it has no size, and can be read only once
            return Opening(b"".join(iter(lambda: os.read(descriptor, _SMALL_FILE), b"")), True)
        content = os.read(descriptor, min(status.st_size, most) or _SMALL_FILE)
        return Opening(content, len(content) == status.st_size)
    finally:
        os.close(descriptor)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError


def lies_outside_the_file(error: str) -> bool:
    """Whether an error's message is the system's, or asks for an extra or for room. Then the file may be sound."""
    return error in _SYSTEM_ERRORS or "pip install" in error or "TMPDIR" in error


@contextmanager
def named_faults(path: str) -> Iterator[None]:
    """Whatever goes wrong while an image is decoded becomes an `UnreadableImageError`."""
    try:
        yield
    except UnreadableImageError:
        raise
    except Exception as error:  # decoders raise nearly every type on damaged data
        raise UnreadableImageError(outside_cause(error) or _cause(error, path)) from error


def outside_cause(error: Exception) -> str | None:
    if isinstance(error, MemoryError):
        return os.strerror(errno.ENOMEM)
    if isinstance(error, MissingDependencyError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return (
            f"the image is past the limit of {MAX_PIXELS:,} pixels for reading it whole: only detection takes a "
            "larger one, as a TIFF of grey, RGB or bands with all its tiles"
        )
    # An invalid argument is a seek to a place that a damaged file named.
    return error.strerror if isinstance(error, OSError) and error.errno != errno.EINVAL else None


def _cause(error: Exception, path: str) -> str:
    try:
        start = head(path) if Path(path).is_file() else b"?"
    except (OSError, ValueError) as second:
        return outside_cause(second) or str(second)
    if not start:
        return "the file is empty"
    kind = next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, start, re.S)), None)
    if kind == _VIDEO:
        return (
            f"the file is a video, where an image is needed ({_SUPPORTED}): save a frame of it, "
            "or give it to detect, features or index under a video's name, such as .mp4"
        )
    if kind:
        return f"the file is {kind}, which is not supported: images must be {_SUPPORTED}"
    if isinstance(error, UnidentifiedImageError):
        return f"the file is damaged, or of a kind that is not supported: images must be {_SUPPORTED}"
    return f"the image cannot be decoded: {' '.join(str(error).split()) or type(error).__name__}"
