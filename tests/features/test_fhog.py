"""`gpuhog.fhog`: the cells of whole images of any size."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpuhog import HOG, fhog
from tests.support import assert_close, noise, photo, upload

IMAGE = photo(size=(27, 22))


@pytest.mark.parametrize(
    ("shape", "cell"), [((24, 20), 4), ((43, 150, 3), 8), ((19, 70, 3), 1), ((1, 1), 1), ((9, 31), (3, 5))]
)
def test_the_cells_are_those_of_one_window_over_the_image(shape, cell, device):
    image, cells = noise(shape), np.array(shape[:2]) // cell
    whole = HOG.felzenszwalb(cells * cell, cell)
    expected = whole.windows(image, device="numpy", positions=[(0, 0)], feature_vector=False)[0, :, :, 0, 0]
    actual = fhog(image, cell, device)
    assert actual.shape == (*cells, 31)
    assert actual.dtype == np.float32
    assert actual.flags.c_contiguous
    assert_close(actual, expected, 2e-6)


@pytest.mark.parametrize("shape", [(7, 7), (3, 20, 3), (20, 7), (0, 9), (0, 0, 3)])
def test_an_image_that_is_smaller_than_a_cell_has_none(shape, device):
    assert fhog(noise(shape), 8, device).shape == (shape[0] // 8, shape[1] // 8, 31)


@settings(max_examples=25)
@given(st.integers(1, 60), st.integers(1, 120), st.integers(1, 9), st.sampled_from([1, 3]))
def test_any_size_on_the_cpu(height, width, cell, channels):
    image = noise((height + cell, width + cell, channels))
    assert_close(fhog(image, cell, "cpu"), fhog(image, cell, "numpy"), 2e-6)


def test_an_image_may_be_larger_than_any_window():
    image = noise((4, 9000))
    assert_close(fhog(image, 2, "cpu"), fhog(image, 2, "numpy"), 2e-6)


def test_threads_change_no_bit():
    image = noise((150, 130, 3))
    assert np.array_equal(fhog(image, 1, "cpu", threads=1), fhog(image, 1, "cpu", threads=3))


def test_every_form_of_an_image_gives_the_same():
    expected = fhog(IMAGE, 4)
    assert np.array_equal(fhog(Image.fromarray(IMAGE), 4), expected)
    assert np.array_equal(fhog(np.asfortranarray(IMAGE), 4), expected)
    assert np.array_equal(fhog(IMAGE / 255, 4), expected)
    assert np.array_equal(fhog(IMAGE.astype(np.float32), 4, value_range=(0, 255)), expected)
    assert np.array_equal(fhog(IMAGE.transpose(2, 0, 1), 4, channel_axis=0), expected)


@pytest.mark.parametrize("cell", [4, 64])
def test_cells_stay_on_the_gpu(gpu, cell):
    cells = fhog(upload(gpu, IMAGE), cell)
    assert not isinstance(cells, np.ndarray)
    assert cells.shape == (27 // cell, 22 // cell, 31)


@pytest.mark.parametrize(
    ("image", "cell", "message"),
    [
        (IMAGE, 0, "cell must be"),
        (IMAGE, 65, "past the limit of 64"),
        (IMAGE * 1.0, 4, "value_range="),
        (IMAGE * np.nan, 4, "NaN"),
        (IMAGE[None], 4, "must be an array shaped"),
    ],
)
def test_bad_input(image, cell, message):
    with pytest.raises(ValueError, match=message):
        fhog(image, cell)
