"""What a call keeps for the next changes no result, skips no check, and keeps nothing of the caller's alive."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuhog import HOG, fhog, hog
from gpuhog.opencv import HOGDescriptor
from tests.support import assert_close, noise, random_weights

IMAGE = noise((28, 28))
DIGITS = (28, 28), (14, 14), (7, 7), (7, 7), 9
OPENCV = HOGDescriptor(*DIGITS)

CALLS = {
    "hog": hog,
    "fhog": lambda image: fhog(image, 4),
    "compute": OPENCV.compute,
    "describe": lambda image: HOG.felzenszwalb(28, 4).describe([image]),
}
EACH_CALL = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)

TAKING_A_PAIR = {
    "pixels_per_cell": lambda value: hog(IMAGE, pixels_per_cell=value),
    "cells_per_block": lambda value: hog(IMAGE, cells_per_block=value),
    "cell": lambda value: fhog(IMAGE, value),
    "winStride": lambda value: OPENCV.compute(IMAGE, value),
    "padding": lambda value: OPENCV.compute(IMAGE, padding=value),
}


@pytest.mark.parametrize("name", TAKING_A_PAIR)
def test_a_pair_is_checked_after_an_equal_one_has_passed(name):
    call = TAKING_A_PAIR[name]
    expected = call((1, 1))
    for same in (1, [1, 1], np.ones(2, int), (np.int8(1), 1)):
        assert np.array_equal(call(same), expected), same
    for equal in (1.0, True, (1.0, 1), (1, True)):
        with pytest.raises(ValueError, match=f"{name} must be"):
            call(equal)


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("orientations", 1, True), ("threads", 1, 1.0), ("block_norm", "L1", ["L1"])]
)
def test_so_is_a_single_value(name, good, bad):
    hog(IMAGE, **{name: good})
    with pytest.raises(ValueError, match=f"{name} must be"):
        hog(IMAGE, **{name: bad})


def test_images_of_one_size_may_differ_in_type_channels_and_layout():
    colour = noise((28, 28, 3))
    unaligned = np.zeros(colour.size * 8 + 1, np.uint8)[1:].view(np.float64).reshape(colour.shape)
    unaligned[:] = colour
    for image in (colour, colour[::-1, :, :1], colour.astype(np.float32), colour.astype(">u2"), unaligned):
        assert_close(*(hog(image, channel_axis=-1, device=each) for each in ("cpu", "numpy")), 1e-5)
    with pytest.raises(ValueError, match="NaN"):
        hog(colour * np.nan, channel_axis=-1)


@EACH_CALL
def test_threads_share_no_memory(call):
    images = [noise((28, 28), seed) for seed in range(200)]
    expected = [call(image).copy() for image in images]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(call, images)), expected)


@EACH_CALL
def test_no_image_or_result_is_kept(call):
    image = IMAGE.copy()
    result = call(image)
    references = weakref.ref(image), weakref.ref(result if result.base is None else result.base)
    del image, result
    assert [reference() for reference in references] == [None, None]


def test_opencvs_weights_go_with_their_descriptor():
    descriptor = HOGDescriptor(*DIGITS)
    descriptor.setSVMDetector(random_weights(descriptor.getDescriptorSize()))
    descriptor.compute(IMAGE)
    descriptor.detectMultiScale(IMAGE)
    weights = weakref.ref(descriptor._parameters.svm_detector)  # noqa: SLF001
    del descriptor
    gc.collect()
    assert weights() is None
