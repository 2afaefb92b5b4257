"""`HOG`: its parameters, and the images that it takes."""

import pickle

import numpy as np
import pytest
from PIL import Image

from gpuhog import HOG
from tests.support import assert_close, photo

DEFAULT = HOG.dalal_triggs()
CROP = photo(size=(128, 64))
GREY = photo("camera", (128, 64))


def describe(image, **options):
    return DEFAULT.describe([image], "cpu", **options)


def test_is_an_immutable_value():
    same = HOG.dalal_triggs([128, 64], cell=np.int64(8), block=(16, 16), sigma=4)
    assert same == DEFAULT == pickle.loads(pickle.dumps(DEFAULT)) != HOG.dalal_triggs(grey=True)
    assert hash(same) == hash(DEFAULT)
    assert DEFAULT.window == (128, 64)
    assert DEFAULT.length == 3780
    with pytest.raises(AttributeError):
        DEFAULT.grey = True


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"window": (130, 64)}, "use 128 or 136"),
        ({"window": 8}, "must not exceed"),
        ({"block": 12}, "multiple of the cell"),
        ({"block_stride": (8, 0)}, r"block_stride .*\(8, 0\)"),
        ({"cell": 2.5}, "whole numbers"),
        ({"window": (128, 64, 3)}, "one or two"),
        ({"bins": 0}, "bins"),
        ({"bins": 10**6}, "limit"),
        ({"window": 8000, "cell": 1}, "limit"),
        ({"window": 10**30}, "limit"),
        ({"sigma": float("nan")}, "sigma"),
        ({"clip": 0}, "clip"),
        ({"value_range": (5, 5)}, "value_range"),
        ({"value_range": 255}, "value_range"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        HOG.dalal_triggs(**parameters)


@pytest.mark.parametrize("shape", [(16, 193), (28, 28), (124, 64), (0, 0)])
def test_an_image_smaller_than_the_window(shape, device):
    image = np.zeros(shape, np.uint8)
    with pytest.raises(ValueError, match=f"{shape[0]} high and {shape[1]} wide.*128 high and 64 wide"):
        DEFAULT.windows(image, device=device)
    with pytest.raises(ValueError, match=rf"\(128, 64\).*\({shape[0]}, {shape[1]}\)"):
        DEFAULT.describe([image], device)


def test_forms_of_a_batch(device):
    expected = np.vstack([describe(CROP), describe(GREY)])
    colour = np.stack([CROP, np.dstack([GREY] * 3)])
    for batch in (colour, [CROP, GREY], (image for image in (CROP, GREY / 255))):
        assert_close(DEFAULT.describe(batch, device), expected, 1e-5)
    for batch in (colour.transpose(0, 3, 1, 2), [CROP.transpose(2, 0, 1), GREY]):
        assert_close(DEFAULT.describe(batch, device, channel_axis=1), expected, 1e-5)
    assert_close(DEFAULT.describe(GREY[None], device), expected[1:], 1e-5)
    for nothing in ([], np.empty((0, 128, 64))):
        empty = DEFAULT.describe(nothing, device)
        assert empty.shape == (0, 3780)
        assert empty.dtype == np.float32


@pytest.mark.parametrize("single", [CROP, GREY])
def test_a_single_image_is_no_batch(single):
    with pytest.raises(ValueError, match="in a list"):
        DEFAULT.describe(single)


def test_views_equal_their_copies(device):
    image = photo(size=(300, 300))
    read_only = image[:140, :80].copy()
    read_only.flags.writeable = False
    repeated = np.broadcast_to(image[0, :80], (130, 80, 3))
    for view in (image.transpose(1, 0, 2)[:150, :90], image[::-2, ::-3, ::-1], image[::2, :80, 1], read_only, repeated):
        assert_close(DEFAULT.windows(view, device=device), DEFAULT.windows(view.copy(), device=device), 0)


@pytest.mark.parametrize(
    "image",
    [
        CROP / 255,
        (CROP / 255).astype(np.float32),
        (CROP / 255).astype(np.float16),
        CROP.astype(np.int64),
        CROP.astype(np.uint16),
        CROP.astype(np.uint16) * 257,
        (CROP.astype(np.uint16) * 257).astype(">u2"),
        CROP.astype(np.uint16) << 2,
        np.rint(CROP * (4095 / 255)).astype(np.uint16),
        np.dstack([CROP, np.full_like(GREY, 255)]),
        Image.fromarray(CROP),
        Image.fromarray(CROP).convert("CMYK"),
        CROP.tolist(),
    ],
    ids=range(13),
)
def test_other_types_equal_their_8_bit_form(image):
    assert_close(describe(image), describe(CROP), 0)


def test_bool_palette_and_grey_with_alpha():
    assert_close(describe(GREY > 99), describe((GREY > 99).astype(np.uint8) * 255), 0)
    assert_close(describe(np.dstack([GREY, np.full_like(GREY, 255)])), describe(GREY), 0)
    palette = Image.fromarray(CROP).quantize(64)
    assert_close(describe(palette), describe(np.asarray(palette.convert("RGB"))), 0)


def test_each_image_of_a_batch_has_its_own_depth():
    batch = np.stack([CROP.astype(np.uint16) << shift for shift in (0, 4, 8)])
    assert_close(DEFAULT.describe(batch, "cpu"), describe(CROP).repeat(3, axis=0), 0)


def test_value_range():
    assert_close(describe(CROP.astype(float), value_range=(0, 255)), describe(CROP), 0)
    assert_close(HOG.dalal_triggs(value_range=(-1, 1)).describe([CROP / 127.5 - 1], "cpu"), describe(CROP), 0)
    dark = CROP // 8
    assert_close(describe(dark.astype(np.uint16) * 257, value_range=(0, 65535)), describe(dark), 0)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (CROP.astype(float), r"0\.\.1.*value_range"),
        (CROP / 127.5 - 1, r"0\.\.1"),
        (np.where(GREY > 99, np.nan, 0.5), "NaN"),
        (np.where(GREY > 99, np.inf, 0.5), "infinite"),
        (GREY.astype(int) - 300, "negative"),
        (GREY.astype(complex), "real numbers"),
        (np.zeros((3, 128, 64), np.uint8), "channels last"),
        ("photo.jpg", "not a str"),
        (None, "not a NoneType"),
    ],
    ids=range(9),
)
def test_bad_images(image, message):
    with pytest.raises(ValueError, match=message):
        DEFAULT.windows(image)


def test_strides():
    image = photo(size=(150, 90))
    dense = DEFAULT.windows(image, 1, "cpu")
    assert dense.shape == (23, 27, 3780)
    for stride in (2, 7, 11, 10**12):
        assert_close(DEFAULT.windows(image, stride, "cpu"), dense[::stride, ::stride], 1e-6)
    with pytest.raises(ValueError, match=r"stride.*\(8, 0\)"):
        DEFAULT.windows(image, (8, 0))


@pytest.mark.parametrize(("options", "message"), [({"device": "gpu"}, "cuda:all"), ({"threads": 0}, "threads")])
def test_bad_devices(options, message):
    with pytest.raises(ValueError, match=message):
        DEFAULT.describe([CROP], **options)


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="limit"):
        DEFAULT.windows(np.broadcast_to(np.uint8(0), (40_000, 40_000)))
    with pytest.raises(ValueError, match="limit"):
        DEFAULT.windows(CROP, padding=10**20)
