"""The rule that brings pixels to 8 bits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpuhog import HOG, Detector
from gpuhog.features import preprocessor_of
from tests.support import assert_close, noise, photo

HOG_48 = HOG.dalal_triggs(48)
GREY = photo("camera", (96, 96))


def levels(image, **options):
    return preprocessor_of(replace(HOG_48, **options)).prepare(image).astype(int)


def with_pixels(image, value, count=1):
    image = image.copy()
    image.flat[np.random.default_rng(0).choice(image.size, count, replace=False)] = value
    return image


CAMERAS = {
    "thermal": lambda g: (51241 + g / 255 * 940).astype("u2"),
    "14 bits, narrow": lambda g: (7800 + g / 255 * 500).astype("u2"),
    "a hot pixel": lambda g: with_pixels((g / 255 * 1023).astype("u2"), 65535),
    "small floats": lambda g: g / 255 * 0.01,
    "bytes and a hot pixel": lambda g: with_pixels(g.astype("u2"), 40000),
    "many dead and hot pixels": lambda g: with_pixels(with_pixels((30000 + g * 3.1).astype("u2"), 0, 300), 65535, 150),
    "hot pixels that differ": lambda g: with_pixels((g * 4.01).astype("u2"), [9000, 20000, 50000, 60000], 4),
    "a blank border": lambda g: (20000 + g * 5.3).astype("u2") * (np.arange(g.shape[1]) > 5),
    "narrow floats": lambda g: (0.78 + g / 255 * 0.015).astype("f4"),
    "tiny floats": lambda g: (g * 1e-8).astype("f4"),
    "32 bits": lambda g: (3e9 + g * 7.7).astype("u4"),
    "signed": lambda g: (12000 + g * 2.2).astype("i2"),
}


@pytest.mark.parametrize("name", CAMERAS)
def test_no_picture_turns_flat(name):
    got = levels(CAMERAS[name](GREY))[:, 6:, 0]
    ordinary = np.abs(got - np.polyval(fit := np.polyfit(GREY[:, 6:].ravel(), got.ravel(), 1), GREY[:, 6:])) < 16
    assert ordinary.mean() > 0.95
    assert fit[0] > 0.45


@pytest.mark.parametrize("model", ["person", "pedestrian"])
@pytest.mark.parametrize("name", CAMERAS)
def test_cameras_find_the_people_of_their_8_bit_form(data, name, model):
    photos = [
        np.asarray(Image.open(path).convert("L")) for path in sorted((data / "people/scenes").rglob("*.jpg"))[:20]
    ]
    person = Detector.load(model, "cpu")
    found, expected = (sum(map(len, person.detect_many(each))) for each in (map(CAMERAS[name], photos), photos))
    assert found >= 0.9 * expected > 30


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16, 24])
def test_data_that_fills_its_bits_keeps_the_highest(bits):
    deep = (noise((40, 50, 3)) / 256 * 2**bits + noise((40, 50, 3), 1) / 256 * 2 ** (bits - 8)).astype(np.uint32)
    assert_close(levels(deep), deep >> (bits - 8), 0)


@pytest.mark.parametrize(
    "widened", [lambda g: g / 255, lambda g: np.float16(g / 255), lambda g: g * 257, lambda g: g << 4]
)
def test_dim_bytes_in_a_wider_type_stay_as_they_are(widened):
    dim = 140 + GREY.astype(np.uint16) // 32
    assert_close(levels(widened(dim))[..., 0], dim, 0)


def test_rounding_noise_is_not_stretched():
    assert np.ptp(levels(0.4 + noise((30, 30)) * 1e-12)) == 0


def artwork(ink, hidden, dtype=np.uint8):
    shape = np.hypot(*np.indices((48, 48)) - 22) < 14
    rgba = np.dstack([np.where(shape[..., None], ink, hidden), 255 * shape])
    return shape[..., None], (rgba / 255 if dtype is float else rgba * (np.iinfo(dtype).max // 255)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, float])
@pytest.mark.parametrize(("ink", "ground"), [((0, 0, 0), 255), ((255, 255, 255), 0), ((200, 0, 0), 255)])
def test_artwork_stands_on_a_ground_that_shows_it(ink, ground, dtype):
    for hidden in (0, 255, noise((48, 48, 3)).astype(int)):
        shape, rgba = artwork(ink, hidden, dtype)
        assert_close(levels(rgba), np.where(shape, ink, ground), 0)


def test_black_and_white_artwork_stands_on_grey():
    ink = np.where(np.arange(48)[:, None, None] < 22, 0, [255] * 3)
    shape, rgba = artwork(ink, 7)
    assert_close(levels(rgba), np.where(shape, ink, 128), 0)


@pytest.mark.parametrize("alpha", [0, 90, 255])
def test_a_constant_alpha_hides_nothing(alpha):
    assert_close(levels(np.dstack([photo(), np.full((170, 150), alpha, np.uint8)])), photo(), 0)


def test_scikit_images_descriptor_sees_artwork_too(device):
    shape, rgba = artwork((0, 0, 0), noise((48, 48, 3)))
    seen, hog = np.where(shape, 0, [255] * 3).astype(np.uint8), HOG.skimage(48, grey=True)
    assert_close(hog.describe([rgba], device), hog.describe([seen], device), 1e-6)
    assert_close(preprocessor_of(HOG.skimage(48)).prepare(rgba), seen, 0)


@settings(max_examples=40)
@given(
    st.sampled_from(["u1", "u2", ">u2", "i4", "f2", "f4", "f8", "?"]),
    st.integers(1, 4),
    st.sampled_from([1, 0.3, 0.02]),
    st.booleans(),
    st.sampled_from([None, None, (0.1, 200)]),
    st.tuples(st.integers(48, 150), st.integers(48, 150)),
)
def test_back_ends_agree(tuned_device, dtype, channels, contrast, grey, value_range, size):
    """One level's difference in a few pixels would move features by far more than the tolerance."""
    random = np.random.default_rng(size)
    unit = (1 - contrast) * 0.7 + contrast * (photo(size=size)[..., [0, 1, 2, 0][:channels]] + random.random()) / 256
    unit[tuple(random.integers(48, size=(2, 3)))] = random.random((3, 1))
    if channels % 2 == 0:
        unit[..., -1] = np.clip(3 * unit[::-1, :, 0] - 0.9 + random.normal(0, 0.3, size), 0, 1)
    kind = np.dtype(dtype).kind
    image = unit > 0.6 if kind == "b" else (unit * (1 if kind == "f" else np.iinfo(dtype).max)).astype(dtype)
    hog = replace(HOG_48, grey=grey, value_range=value_range)
    assert_close(
        hog.windows(image, 24, tuned_device), HOG_48.windows(preprocessor_of(hog).prepare(image), 24, "numpy"), 1e-4
    )


def test_each_crop_has_its_own_scale(device):
    crops = np.stack([CAMERAS[name](GREY[:48, :48]) for name in ("thermal", "a hot pixel", "14 bits, narrow")])
    expected = HOG_48.describe([preprocessor_of(HOG_48).prepare(crop) for crop in crops], "numpy")
    assert_close(HOG_48.describe(crops, device), expected, 1e-4)


@pytest.mark.parametrize(
    ("value", "dtype", "channel", "message"),
    [
        (np.nan, "f4", 0, "NaN"),
        (np.inf, "f4", 1, "NaN"),
        (-np.inf, "f8", 0, "NaN"),
        (7, "f4", 0, "0..1"),
        (-1, "i4", 0, "negative"),
    ],
)
def test_faults_are_named(device, value, dtype, channel, message):
    crops = np.ones((2, 48, 48, 2), dtype)
    crops[1, 40, 47, channel] = value
    with pytest.raises(ValueError, match=message):
        HOG_48.describe(crops, device)


def test_a_hidden_pixel_may_hold_anything(device):
    _, rgba = artwork((0, 0, 0), 0, float)
    spoilt = rgba.copy()
    spoilt[0, :3, 0] = np.nan, 1e30, -5
    assert_close(HOG_48.describe([spoilt], device), HOG_48.describe([rgba], device), 0)
