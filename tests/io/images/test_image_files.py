"""Image files, as cameras and programs write them."""

import sys

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from gpuhog import HOG, iter_records
from gpuhog.features import preprocessor_of
from gpuhog.io import images
from gpuhog.io.formats import UnreadableImageError
from tests.support import assert_close, photo, run_cli, write_video

RGB = photo(size=(40, 30))
DEEP = RGB.astype(np.uint16) * 16 + 5


def read(path):
    [(pixels, number)] = images.open_image(str(path)).pages()
    assert number is None
    return pixels


def as_rgb(pixels):
    prepared = preprocessor_of(HOG.dalal_triggs()).prepare(pixels)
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
    pages, numbers = zip(*images.open_image(str(tmp_path / "a.tif")).pages(), strict=True)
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
        with pytest.raises(UnreadableImageError, match=message):
            read(tmp_path / "a.jpg")


def test_a_folder_gives_its_images_in_order(tmp_path):
    wanted = ["a, é.JPG", "b.jpeg", "sub/c.Png", "z.tiff"]
    for name in [*wanted, ".DS_Store", "._b.jpeg", "Thumbs.db", "notes.txt", ".cache/d.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(images.find(str(tmp_path))) == [str(tmp_path / name) for name in wanted]


def test_links_that_go_round_give_no_image_twice(tmp_path, symlinks):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.jpg").touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    for name, other in [("x", "y"), ("y", "x")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "link").symlink_to(tmp_path / other)
    assert list(images.find(str(tmp_path))) == [str(tmp_path / "sub/a.jpg")]


def test_pngsuite(data):
    assert sum("boxes" in record for record in iter_records(data / "formats/pngsuite")) == 161
    for path in (data / "formats/pngsuite").glob("*.png"):
        pixels = np.atleast_3d(read(path)).astype(int)
        colours = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
        expected = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)[..., ::-1]
        assert_close(np.broadcast_to(colours, expected.shape), expected, 0)
        with_alpha = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
        if with_alpha.shape[2] in (2, 4):
            assert_close(pixels[..., -1], with_alpha[..., -1], 0)


@pytest.mark.parametrize("pixels", [RGB, DEEP[..., 0]], ids=["8", "16"])
def test_large_images_are_copied_in_strips(tmp_path, monkeypatch, pixels):
    monkeypatch.setattr(images.files, "_STRIP_PIXELS", 200)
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


@pytest.mark.parametrize(("dtype", "offset"), [("u4", 2**31), ("i4", -9000), ("i2", -900), ("u8", 2**40), ("f8", 0.5)])
def test_a_tiff_keeps_its_type(tmp_path, dtype, offset):
    stored = (DEEP[..., 0].astype(float) + offset).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, byteorder=">", compression="zlib")
    assert read(tmp_path / "a.tif").dtype == stored.dtype
    assert_close(read(tmp_path / "a.tif"), stored, 0)


ALPHA = np.linspace(64, 255, RGB[..., 0].size).astype(np.uint8).reshape(40, 30)
RGBA = np.dstack([RGB, ALPHA])
DEEP_RGBA = np.dstack([DEEP, ALPHA * np.uint16(257)])


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2"])
@pytest.mark.parametrize("pixels", [RGBA, RGBA[..., 2:], DEEP_RGBA, DEEP_RGBA[..., 2:]], ids=range(4))
def test_alpha_is_passed_on(tmp_path, suffix, pixels):
    path, pixels = tmp_path / f"a.{suffix}", pixels.copy()
    if suffix == "tif":
        kind = "rgb" if pixels.shape[2] == 4 else "minisblack"
        tifffile.imwrite(path, pixels, photometric=kind, planarconfig="contig", extrasamples=["unassalpha"])
    else:
        path.write_bytes((imagecodecs.png_encode if suffix == "png" else imagecodecs.jpeg2k_encode)(pixels))
    assert_close(read(path).astype(int), pixels, 0)


@pytest.mark.parametrize("straight", [RGBA, RGBA[..., 2:], DEEP_RGBA, RGBA / np.float32(255)], ids=range(4))
def test_premultiplied_alpha_is_undone(tmp_path, straight):
    stored, is_float = straight.astype(float), straight.dtype.kind == "f"
    stored[..., :-1] *= ALPHA[..., None] / 255
    kind = "rgb" if straight.shape[2] == 4 else "minisblack"
    stored = (stored if is_float else stored.round()).astype(straight.dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=kind, planarconfig="contig", extrasamples=["assocalpha"])
    assert_close(read(tmp_path / "a.tif").astype(float), straight, 1e-6 if is_float else 3)


@pytest.mark.parametrize("pixels", [RGBA, DEEP_RGBA], ids=["8", "16"])
def test_an_extra_channel_is_no_alpha(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert_close(read(tmp_path / "a.tif").astype(int), pixels[..., :3], 0)


@pytest.mark.parametrize(
    ("mode", "suffix", "key"),
    [("P", "png", 7), ("P", "gif", 7), ("L", "png", 7), ("I;16", "png", 7), ("RGB", "png", (7, 7, 7))],
)
def test_a_transparent_colour_becomes_alpha(tmp_path, mode, suffix, key):
    grey = np.where(ALPHA < 150, 7, 200).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / f"a.{suffix}", transparency=key)
    pixels = read(tmp_path / f"a.{suffix}")
    assert_close(pixels[..., -1] / np.iinfo(pixels.dtype).max, grey != 7, 0)
    assert_close(pixels[..., 0].astype(int), grey, 0)


def test_deep_avif(tmp_path):
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(DEEP, level=100, bitspersample=12, speed=10))
    assert_close(read(tmp_path / "a.avif").astype(int), DEEP, 2)


@pytest.mark.parametrize("pixels", [RGB, DEEP], ids=["8", "16"])
@pytest.mark.parametrize("order", ["full small", "small full", "small below", "full small mask full small"])
def test_reduced_copies_are_no_pages(tmp_path, pixels, order):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in order.split():
            if page == "small":
                file.write(RGB[::2, ::2], subfiletype=1, subifds=int("below" in order), metadata=None)
            elif page == "mask":
                file.write(ALPHA > 99, subfiletype=4, photometric="mask", metadata=None)
            else:
                file.write(pixels, metadata=None)
    pages = list(images.open_image(str(tmp_path / "a.tif")).pages())
    assert [number for _, number in pages] == ([0, 1] if "mask" in order else [None])
    assert_close(pages[-1].pixels.astype(int), pixels, 0)
    assert [record["width"] for record in iter_records(tmp_path / "a.tif")] == [30] * len(pages)


def test_each_page_keeps_its_own_depth(tmp_path):
    for pixels in (RGB, DEEP):
        tifffile.imwrite(tmp_path / "a.tif", pixels, append=True)
    first, second = images.open_image(str(tmp_path / "a.tif")).pages()
    assert_close(np.array([first.pixels, second.pixels], int), [RGB, DEEP], 0)
    with pytest.warns(UserWarning, match="all but the first"):
        images.read(tmp_path / "a.tif")


def test_the_slices_of_a_volume_are_pages(tmp_path):
    volume = np.stack([DEEP[..., c] for c in (0, 1, 2, 1, 0)])
    tifffile.imwrite(tmp_path / "a.tif", volume, volumetric=True, tile=(16, 16, 16))
    assert_close(np.array([page.pixels for page in images.open_image(str(tmp_path / "a.tif")).pages()], int), volume, 0)


def test_the_poster_of_an_animation_is_no_frame(tmp_path):
    poster, *frames = (Image.fromarray(RGB // n) for n in (1, 2, 3))
    poster.save(tmp_path / "a.png", save_all=True, append_images=frames, default_image=True)
    assert_close(np.array([page.pixels for page in images.open_image(str(tmp_path / "a.png")).pages()], int), frames, 0)


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_heic(tmp_path, monkeypatch, name):
    (exif := Image.Exif())[274] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(RGBA)))
    stored.save(tmp_path / name, exif=exif.tobytes(), quality=-1, chroma=444, matrix_coefficients=0)
    assert_close(read(tmp_path / name).astype(int), RGBA, 2)
    assert [record["width"] for record in iter_records(tmp_path)] == [30]
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    [record] = iter_records(tmp_path)
    assert "HEIC photo" in record["error"]
    assert ".[heic]" in record["error"]


def test_deep_heic(tmp_path):
    deep = DEEP * 16
    pillow_heif.from_bytes("RGB;16", (30, 40), deep.tobytes()).save(tmp_path / "a.heic", quality=-1, chroma=444)
    assert_close(read(tmp_path / "a.heic").astype(int), deep, 200)  # of 65,535: under one 8-bit level


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"%PDF-1.7\n", "PDF"),
        (b"\n<!DOCTYPE html>\n<html>", "web page"),
        (b'<?xml version="1.0"?>\n<svg width="5"/>', "SVG"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (imagecodecs.jpegxl_encode(RGB), "JPEG XL"),
        (imagecodecs.jpeg8_encode(DEEP, bitspersample=12), "more than 8 bits"),
    ],
    ids=range(6),
)
def test_what_is_not_supported_is_named(tmp_path, content, kind):
    (tmp_path / "a.jpg").write_bytes(content)
    [record] = iter_records(tmp_path)
    assert kind in record["error"]
    assert "PNG" in record["error"]
    assert "damaged" not in record["error"]


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv", "ts", "mov"])
def test_a_video_is_called_a_video(tmp_path, suffix):
    write_video(tmp_path / f"a.{suffix}", [RGB] * 3, rate=25)
    message = run_cli("heatmap", tmp_path / f"a.{suffix}", "-o", tmp_path / "heat.png", status=1).stderr
    assert "is a video" in message
    assert "JPEG" in message
    assert "damaged" not in message
