"""The images that Pillow opens, but of which it would lose bits or transparency."""

from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.io import formats
from gpuhog.io.images import alpha


def read(image: Any, path: str) -> np.ndarray | None:
    """The pixels of a file of one frame that is not loaded yet, or None if Pillow loses nothing of them."""
    reader = _READERS.get(image.format)
    return reader(image, path) if reader else None


def _decoded(codec: str, path: str) -> np.ndarray:
    import imagecodecs

    return getattr(imagecodecs, f"{codec}_decode")(Path(path).read_bytes())


def _png(image: Any, path: str) -> np.ndarray | None:
    deep_colour = image.mode in ("RGB", "RGBA", "LA") and "16" in str(image.tile[0].args)
    colour_key = image.mode != "P" and "transparency" in image.info  # Pillow misses it at other depths than 8
    return _decoded("png", path) if deep_colour or colour_key else None


def _ppm(image: Any, path: str) -> np.ndarray | None:
    decoder, _, offset, arguments = image.tile[0]
    if image.mode != "RGB" or decoder != "ppm" or arguments[-1] <= 255:  # the last is the largest value
        return None
    values = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=offset)
    return values.reshape(image.height, image.width, 3).astype(np.uint16)


def _jpeg_2000(image: Any, path: str) -> np.ndarray | None:
    head = formats.head(path)
    # The codestream opens with its SIZ segment, whose 43rd byte holds the first channel's bits less one.
    start = head.find(b"\xff\x4f\xff\x51")
    bits = (head[start + 42] & 0x7F) + 1 if 0 <= start < len(head) - 42 else 8
    is_cut = bits > 8 and image.mode in ("RGB", "RGBA", "LA")
    return alpha.widened(_decoded("jpeg2k", path), bits) if is_cut else None


def _avif(image: Any, path: str) -> np.ndarray | None:
    # The third byte of the AV1 configuration box has a flag for 10 bits or more, and one for 12.
    flags = int.from_bytes(formats.head(path).partition(b"av1C")[2][2:3])
    return alpha.widened(_decoded("avif", path), 12 if flags & 0x20 else 10) if flags & 0x40 else None


_READERS = {"PNG": _png, "PPM": _ppm, "JPEG2000": _jpeg_2000, "AVIF": _avif}
