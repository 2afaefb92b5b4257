"""The quick route for ordinary JPEG and PNG files must give what Pillow gives, or decline."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from gpuhog.io import images
from gpuhog.io.formats import Opening
from gpuhog.io.frames import open_frames
from gpuhog.io.plain import PlainFile
from tests.support import assert_close, noise, photo

RGB = photo(size=(37, 53))
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><a tiff:Orientation="6"/></x:xmpmeta>'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(kind, mode="RGB", pixels=RGB, **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian, tags[271], tags[274] = order, "a camera's maker", orientation
    return tags.tobytes()


def text(name, value):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(name, value)
    return chunks


def sampled(factors):
    return cv2.imencode(".jpg", RGB, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors])[1].tobytes()


def outcome(read):
    try:
        pixels = read()
    except ValueError as error:
        return str(error)
    return pixels.shape, pixels.tobytes()


def is_taken(content):
    """Whether the quick route took it. Either way, the result must be Pillow's."""
    Path("a").write_bytes(content)
    frame = next(open_frames("a"))
    assert outcome(frame.decode) == outcome(lambda: next(images.read_frames("a")).pixels)
    pixels = frame.plain.pixels() if frame.plain else None
    assert pixels is None or pixels.shape[:2] == frame.size
    return pixels is not None


ORDINARY = [
    *(saved("JPEG", subsampling=n, progressive=progressive) for n in range(3) for progressive in (False, True)),
    *(saved("JPEG", mode, exif=exif(n, order)) for n in range(10) for mode, order in [("L", "<"), ("RGB", ">")]),
    *(saved("PNG", mode, dpi=(72, 72), pnginfo=text("Software", "x")) for mode in ("L", "RGB", "RGBA")),
    *(saved(kind, pixels=pixels) for kind in ("JPEG", "PNG") for pixels in (RGB[:1, :1], RGB[:, :2], RGB[:3])),
    *(saved(kind, pixels=noise((500, 500, 3))) for kind in ("JPEG", "PNG")),
    *map(sampled, (0x411111, 0x121111)),
    saved("JPEG", keep_rgb=True, restart_marker_rows=1, comment="x"),
    saved("JPEG", exif=exif(3), xmp=XMP.encode()),
    saved("JPEG") + b"a phone's video",
]


@pytest.mark.parametrize("content", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_files_are_taken(content):
    assert is_taken(content)
    assert_close(images.read("a"), next(images.read_frames("a")).pixels, 0)


def test_unusual_and_truncated_files_are_declined():
    jpeg, png, turned = saved("JPEG"), saved("PNG"), saved("PNG", exif=exif(6))
    exif_chunk = turned[turned.index(b"eXIf") - 4 : turned.index(b"IDAT") - 4]
    for content in [
        saved("JPEG", "CMYK"),
        saved("JPEG", xmp=XMP.encode()),
        saved("PNG", "P"),
        saved("PNG", transparency=(0, 0, 0)),
        saved("PNG", pnginfo=text("XML:com.adobe.xmp", XMP)),
        turned,
        png[:-12] + exif_chunk + png[-12:],
        *(jpeg[:-lost] for lost in (2, 30, 300)),
        *(png[:-lost] for lost in (12, 30, 300)),
        jpeg[:-300] + jpeg[-2:],
    ]:
        assert not is_taken(content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("content", [saved("JPEG"), saved("JPEG", progressive=True), saved("PNG")], ids=range(3))
def test_an_altered_byte_gives_pillows_pixels(content):
    random, taken = np.random.default_rng(0), 0
    for _ in range(100):
        altered = bytearray(content)
        altered[random.integers(len(content) // 2, len(content))] ^= 1 << random.integers(8)
        taken += is_taken(bytes(altered))
    assert taken < 100


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_pixels_go_straight_to_the_given_memory(kind):
    target, file = np.zeros_like(RGB), PlainFile.of("a", Opening(saved(kind), is_whole=True))
    assert np.shares_memory(file.pixels(target), target)
    assert file._replace(whole=saved(kind, pixels=RGB[:20])).pixels() is None  # replaced since its header was read
