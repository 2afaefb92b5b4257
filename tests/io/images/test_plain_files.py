"""The quick route for ordinary JPEG and PNG files must give what Pillow gives, or decline."""

import io
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, PngImagePlugin

from gpuhog.io import images
from gpuhog.io.formats import Opening
from gpuhog.io.frames import open_frames
from gpuhog.io.images.plain import PlainFile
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


def by_pillow():
    with mock.patch.object(PlainFile, "of", return_value=None):
        return images.open_image("a").pixels()


def is_taken(content):
    """Whether the quick route took it. Either way, the result must be Pillow's."""
    Path("a").write_bytes(content)
    frame = next(open_frames("a"))
    assert outcome(frame.decode) == outcome(by_pillow)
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
    assert_close(images.read("a"), by_pillow(), 0)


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


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *((kind, "RGB", {"exif": exif(n)}) for kind in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF") for n in (1, 6)),
        *((kind, mode, {}) for kind, mode in [("PNG", "P"), ("PNG", "I;16"), ("GIF", "P"), ("BMP", "L")]),
        ("PNG", "RGB", {"pnginfo": text("XML:com.adobe.xmp", XMP)}),
        ("TIFF", "RGB", {"tiffinfo": {700: XMP.encode()}}),
        ("TIFF", "I;16", {"exif": exif(8)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_size_needs_no_decoding(kind, mode, options, monkeypatch):
    Path("a").write_bytes(saved(kind, mode, RGB[..., 0], **options))
    size = images.read("a").shape[:2]
    monkeypatch.delattr(images.ImageFile, "pixels")
    monkeypatch.delattr(PngImagePlugin.PngImageFile, "load_prepare")
    monkeypatch.delattr(ImageFile.ImageFile, "load_prepare")
    assert images.upright_size("a") == size


def test_the_size_of_a_png_whose_orientation_comes_last():
    png = saved("PNG", exif=exif(6))
    start, end = png.index(b"eXIf") - 4, png.index(b"IDAT") - 4
    Path("a").write_bytes(png[:start] + png[end:-12] + png[start:end] + png[-12:])
    assert images.upright_size("a") == images.read("a").shape[:2] == RGB.shape[1::-1]
