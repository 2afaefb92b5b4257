"""Every back end against `skimage.feature.hog`."""

import numpy as np
import pytest
import skimage.color
import skimage.feature
import skimage.transform
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhog
from gpuhog import HOG
from tests.support import assert_close, assert_edges_fall_as_rounded, noise, photo, skimage_windows

TOLERANCE = 1e-5
TYPES = {
    "uint8": lambda image: image,
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "float32": lambda image: (image / 255).astype(np.float32),
    "float64": lambda image: image / 255,
}


def is_exact(device, image, options):
    """On a GPU, ties are promised to fall as scikit-image's do only for 8-bit pixels without the square root."""
    return device != "cuda" or (image.dtype == np.uint8 and not options.get("transform_sqrt"))


def compare(image, device, **options):
    options |= {"channel_axis": -1 if image.ndim == 3 else None, "feature_vector": False}
    ours, theirs = gpuhog.hog(image, device=device, **options), skimage.feature.hog(image, **options)
    assert ours.dtype == theirs.dtype
    if is_exact(device, image, options):
        assert_close(ours, theirs, TOLERANCE)
    else:
        assert np.mean(np.abs(ours - theirs).max(axis=(2, 3, 4)) <= TOLERANCE) > 0.9


@pytest.mark.parametrize("name", ["astronaut", "camera", "coffee"])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("options", [{}, {"orientations": 8, "transform_sqrt": True}], ids=["plain", "sqrt"])
def test_photos(name, dtype, options, device):
    compare(TYPES[dtype](photo(name, (200, 211) if device == "cuda" else (400, 511))), device, **options)


@pytest.mark.parametrize("norm", ["L1", "L1-sqrt", "L2", "L2-Hys"])
def test_norms(norm, device):
    compare(photo(), device, block_norm=norm, pixels_per_cell=(5, 7), cells_per_block=(2, 3))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.uint32, np.float16, np.longdouble, ">u2", ">f4"])
def test_other_types(dtype):
    compare((photo() // 2 - 30 * (dtype is np.int8)).astype(np.int8).astype(dtype), "cpu")


@pytest.mark.parametrize("bins", [1, 4, 8, 9, 12, 16, 70, 360])
def test_every_8_bit_gradient(bins, device):
    """Each 3x3 crop has one gradient in its middle."""
    steps = np.r_[-255:-245, -30:31, 246:256] if device == "cuda" or bins > 16 else np.arange(-255, 256)
    down, across = (each.ravel() for each in np.meshgrid(steps, steps))
    tiles = np.zeros((len(down), 3, 3), np.uint8)
    tiles[:, 0, 1], tiles[:, 2, 1] = np.maximum(-down, 0), np.maximum(down, 0)
    tiles[:, 1, 0], tiles[:, 1, 2] = np.maximum(-across, 0), np.maximum(across, 0)
    image = tiles.reshape(len(steps), len(steps), 3, 3).transpose(0, 2, 1, 3).reshape(3 * len(steps), -1)
    options = {"orientations": bins, "pixels_per_cell": (3, 21), "cells_per_block": (1, 1), "block_norm": "L2"}
    compare(image, device, **options)


@pytest.mark.parametrize("bins", [9, 16, 24])
def test_roots_on_the_edges_of_bins(bins, gpu):
    assert_edges_fall_as_rounded(bins, "cuda")


def test_channels_of_equal_strength(device):
    """Pairs of gradients with one length, some of which `hypot` tells apart."""
    a, b = np.indices((256, 256)).reshape(2, -1)
    order = np.argsort(a * a + b * b, kind="stable")
    first, second = order[:-1], order[1:]
    tied = (a * a + b * b)[first] == (a * a + b * b)[second]
    chosen = np.flatnonzero(tied & ((np.hypot(a, b)[first] != np.hypot(a, b)[second]) | (first % 50 == 0)))
    tiles = np.zeros((len(chosen), 3, 3, 2), np.uint8)
    for channel, pixels in enumerate([first[chosen], second[chosen]]):
        tiles[:, 2, 1, channel], tiles[:, 1, 2, channel] = a[pixels], b[pixels]
    for image in (tiles, tiles[..., ::-1]):
        compare(image.reshape(-1, 3, 2), device, pixels_per_cell=(3, 3), cells_per_block=(1, 1))


def test_an_angle_that_rounds_to_180_degrees_votes_for_nothing(device):
    image = np.zeros((3, 3))
    image[0, 1], image[1, 2] = 1e-20, 1
    options = {"pixels_per_cell": (3, 3), "cells_per_block": (1, 1)}
    assert_close(gpuhog.hog(image, device=device, **options), skimage.feature.hog(image, **options), TOLERANCE)


@st.composite
def cases(draw):
    def pair(low, high):
        return draw(st.integers(low, high)), draw(st.integers(low, high))

    cell, cells, spare, stride = pair(1, 9), pair(1, 3), pair(0, 11), pair(1, 10)
    options = {
        "orientations": draw(st.sampled_from([1, 2, 4, 7, 8, 9, 12, 15, 16, 18, 33])),
        "pixels_per_cell": cell,
        "cells_per_block": cells,
        "block_norm": draw(st.sampled_from(["L1", "L1-sqrt", "L2", "L2-Hys"])),
        "transform_sqrt": draw(st.booleans()),
    }
    window = tuple(np.multiply(cell, cells) + spare)
    shape = (*np.add(window, pair(0, 14)), *draw(st.sampled_from([(), (1,), (3,), (5,)])))
    image = noise(shape, draw(st.integers(0, 99)), draw(st.sampled_from([2, 4, 256])))
    return TYPES[draw(st.sampled_from(list(TYPES)))](image), window, stride, options


def check_windows(case, device):
    image, window, stride, options = case
    if not is_exact(device, image, options):
        image, options = noise(image.shape, levels=4), options | {"transform_sqrt": False}
    expected = skimage_windows(image, window, stride, **options)
    assert_close(HOG.skimage(window, **options).windows(image, stride, device), expected, TOLERANCE)
    compare(image, device, **options)


@pytest.mark.parametrize("host", ["numpy", "cpu"])
@settings(max_examples=120)
@given(case=cases())
def test_windows_equal_crops(case, host):
    check_windows(case, host)


@settings(max_examples=6)
@given(case=cases())
def test_windows_equal_crops_on_a_gpu(case, gpu):
    check_windows(case, "cuda")


@pytest.mark.parametrize(("window", "stride"), [((62, 47), 2), ((64, 48), 3), ((62, 47), (8, 70))])
def test_the_face_scan(window, stride, device):
    image = skimage.transform.rescale(skimage.color.rgb2gray(photo(size=(512, 512))), 0.5)[30:110, 60:180]
    hog, expected = HOG.skimage(window), skimage_windows(image, window, stride)
    assert_close(hog.windows(image, stride, device), expected, TOLERANCE)
    crops = np.lib.stride_tricks.sliding_window_view(image, window)[0, :: np.ravel(stride)[-1]]
    assert_close(hog.describe(crops, device), expected[0], TOLERANCE)


def test_padding_mirrors_the_image(device):
    image = photo(size=(40, 45))
    expected = skimage_windows(np.pad(image, [(5, 5), (9, 9), (0, 0)], "reflect"), (32, 24), 4)
    assert_close(HOG.skimage((32, 24)).windows(image, 4, device, padding=(5, 9)), expected, TOLERANCE)


@pytest.mark.parametrize("cell", [(8, 8), (5, 7), (16, 9), (2, 2), (3, 4)])
@pytest.mark.parametrize("bins", [8, 9])
def test_visualize(cell, bins):
    options = {"orientations": bins, "pixels_per_cell": cell, "visualize": True, "channel_axis": 0}
    image = photo(size=(70, 61)).transpose(2, 0, 1) / 255
    for ours, theirs in zip(gpuhog.hog(image, **options), skimage.feature.hog(image, **options), strict=True):
        assert_close(ours, theirs, 1e-6)
        assert ours.dtype == theirs.dtype


def test_visualize_on_every_device(device):
    image = photo("camera", (40, 50))
    assert_close(
        gpuhog.hog(image, visualize=True, device=device)[1], skimage.feature.hog(image, visualize=True)[1], 1e-4
    )
    features, picture = gpuhog.hog(image, pixels_per_cell=(1, 1), visualize=True, device=device)
    assert_close(features, skimage.feature.hog(image, pixels_per_cell=(1, 1)), TOLERANCE)
    assert picture.shape == image.shape
    assert picture.max() > 0


@pytest.mark.parametrize("dtype", TYPES)
def test_grey_is_scikit_images(dtype):
    image = TYPES[dtype](photo())
    expected = skimage.feature.hog(skimage.color.rgb2gray(image), 8)
    assert_close(HOG.skimage(image.shape[:2], 8, grey=True).describe([image])[0], expected, TOLERANCE)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((23, 90)), {}, "at least 24 rows"),
        (np.zeros((30, 30, 3)), {}, "channel_axis"),
        (np.zeros((30, 30)), {"channel_axis": -1}, "two spatial"),
        (np.zeros((30, 30, 0)), {"channel_axis": -1}, "no channels"),
        (np.zeros((30, 30), complex), {}, "real numbers"),
        (np.zeros((30, 30)), {"block_norm": "l2"}, "block_norm"),
        (np.zeros((30, 30)), {"block_norm": None}, "block_norm"),
        (np.zeros((30, 30)), {"orientations": 0}, "orientations"),
        (np.eye(30) - 0.5, {"transform_sqrt": True}, "negative"),
        (-np.eye(30, dtype=int), {"transform_sqrt": True}, "negative"),
        (np.where(np.eye(30), np.nan, 0), {}, "NaN"),
        (np.eye(30) * 1e20, {}, "limit"),
    ],
)
def test_bad_input(image, options, message, device):
    with pytest.raises(ValueError, match=message):
        gpuhog.hog(image, device=device, **options)


def test_a_ramp_whose_every_gradient_lies_on_the_edge_of_a_bin():
    """NumPy's arctangent decides such pixels, and here they are more than the `cpu` kernel has room for at first."""
    y, x = np.indices((90, 100))
    ramp = np.sin(np.radians(20)) * y + np.cos(np.radians(20)) * x
    expected = skimage.feature.hog(ramp)
    assert_close(gpuhog.hog(ramp, device="cpu"), expected, 1e-5)
