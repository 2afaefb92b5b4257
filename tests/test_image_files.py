"""Image files, as cameras and programs write them."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gpuhog import HOG, iter_records
from gpuhog.backends import choose
from gpuhog.io import images
from tests.support import assert_close, photo

RGB = photo(size=(40, 30))
DEEP = RGB.astype(np.uint16) * 16 + 5


def read(path):
    [(pixels, number)] = images.read_frames(str(path))
    assert number is None
    return pixels


def as_rgb(pixels):
    prepared = HOG.dalal_triggs().prepare(pixels, choose("numpy", 1))
    return np.broadcast_to(prepared, (*prepared.shape[:2], 3)).astype(int)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_orientation(tmp_path, orientation, suffix, mode):
    stored = Image.fromarray(RGB).convert(mode)
    stored.getexif()[274] = orientation
    quality = {"quality": 100} if suffix == "jpg" else {}
    stored.save(tmp_path / f"a.{suffix}", exif=stored.getexif(), subsampling=0, lossless=True, **quality)
    assert_close(as_rgb(read(tmp_path / f"a.{suffix}")), np.asarray(ImageOps.exif_transpose(stored).convert("RGB")), 5)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("P", "png"),
        ("P", "gif"),
        ("1", "png"),
        ("LA", "png"),
        ("LA", "tif"),
        ("RGBA", "png"),
        ("CMYK", "tif"),
        ("L", "bmp"),
    ],
)
def test_modes_equal_their_rgb_form(tmp_path, mode, suffix):
    stored = Image.fromarray(RGB).convert(mode)
    stored.save(tmp_path / f"a.{suffix}")
    assert_close(as_rgb(read(tmp_path / f"a.{suffix}")), np.asarray(stored.convert("RGB")), 0)


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0]], ids=["colour", "grey"])
def test_16_bits_are_kept(tmp_path, suffix, pixels):
    path = tmp_path / f"a.{suffix}"
    cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    assert_close(read(path).astype(int), pixels, 0)


@pytest.mark.parametrize("stack", [np.stack([RGB, RGB[::-1]]), np.stack([DEEP, DEEP[::-1]])], ids=["8", "16"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_every_page_is_read(tmp_path, stack, planes):
    stored = stack.transpose(0, 3, 1, 2) if planes == "separate" else stack
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=planes)
    pages, numbers = zip(*images.read_frames(str(tmp_path / "a.tif")), strict=True)
    assert numbers == (0, 1)
    assert_close(np.array(pages, int), stack, 0)


def test_damaged_files(tmp_path):
    Image.fromarray(photo()).save(tmp_path / "whole.jpg")
    whole = (tmp_path / "whole.jpg").read_bytes()
    for content, message in [
        (b"", "empty"),
        (b"text", "damaged"),
        (whole[:-900], "truncated"),
        (b"P5 90000 90000 255 ", "limit"),
    ]:
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(images.UnreadableImageError, match=message):
            read(tmp_path / "a.jpg")


def test_a_folder_gives_its_images_in_order(tmp_path):
    wanted = ["a, é.JPG", "b.jpeg", "sub/c.Png", "z.tiff"]
    for name in [*wanted, ".DS_Store", "._b.jpeg", "Thumbs.db", "notes.txt", ".cache/d.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    for name, other in [("x", "y"), ("y", "x")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "link").symlink_to(tmp_path / other)
    assert list(images.find(str(tmp_path))) == [str(tmp_path / name) for name in wanted]


def test_pngsuite(data):
    assert sum("boxes" in record for record in iter_records(data / "formats/pngsuite")) == 161
    for path in (data / "formats/pngsuite").glob("*.png"):
        expected = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)[..., ::-1]
        assert_close(as_rgb(read(path)), as_rgb(expected), 0)


@pytest.mark.parametrize("pixels", [RGB, DEEP[..., 0]], ids=["8", "16"])
def test_large_images_are_copied_in_strips(tmp_path, monkeypatch, pixels):
    monkeypatch.setattr(images, "_STRIP_PIXELS", 200)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert_close(read(tmp_path / "a.png").astype(int), pixels, 0)


def test_no_page_of_a_tiff_is_lost_in_silence(tmp_path):
    path, stack = tmp_path / "a.tif", np.stack([DEEP] * 4)
    tifffile.imwrite(path, stack[..., 0], imagej=True, truncate=True)
    assert [record["frame"] for record in iter_records(path)] == [0, 1, 2, 3]
    tifffile.imwrite(path, stack, photometric="rgb")
    path.write_bytes(path.read_bytes()[: stack.nbytes // 2])
    assert "cut short" in list(iter_records(path))[-1]["error"]


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ~DEEP[..., 0], photometric="miniswhite")
    assert_close(read(tmp_path / "a.tif").astype(int), DEEP[..., 0], 0)
