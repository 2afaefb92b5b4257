"""Every back end against cv2.HOGDescriptor, on real photos."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from gpuhog import HOG
from gpuhog.opencv import HOGDescriptor
from tests.peers import IS_X86
from tests.support import assert_close, noise, photo, random_weights

cv2.setNumThreads(1)  # on more, OpenCV's order varies


def geometry(window, block, block_stride, cell, bins, sigma=-1.0, gamma=True, signed=False):
    return (window, block, block_stride, cell, bins, 1, sigma, 0, 0.2, gamma, 64, signed)


DEFAULT = geometry((64, 128), (16, 16), (8, 8), (8, 8), 9)
CASES = {
    "default": (DEFAULT, (8, 8), (0, 0)),
    "padded": (DEFAULT, (8, 8), (13, 20)),
    "stride 4": (DEFAULT, (4, 4), (8, 8)),
    "stride 16 by 24": (DEFAULT, (16, 24), (0, 0)),
    "stride 64": (DEFAULT, (64, 64), (42, 56)),
    "stride 6 by 10": (DEFAULT, (6, 10), (2, 2)),
    "stride 31 by 19": (DEFAULT, (31, 19), (3, 1)),
    "no gamma": (geometry((48, 96), (16, 16), (8, 8), (8, 8), 9, gamma=False), (8, 8), (8, 0)),
    "signed": (geometry((32, 32), (16, 16), (8, 8), (8, 8), 18, sigma=6.0, signed=True), (8, 8), (0, 0)),
    "3x3 cells": (geometry((36, 48), (18, 18), (6, 6), (6, 6), 9), (6, 6), (0, 0)),
    "odd sizes": (geometry((25, 35), (15, 14), (5, 7), (5, 7), 7), (5, 7), (10, 0)),
    "4x1 cells": (geometry((40, 24), (16, 8), (12, 16), (4, 8), 6), (12, 16), (0, 4)),
    "blocks apart": (geometry((40, 40), (8, 8), (16, 16), (4, 4), 8), (16, 16), (0, 0)),
    "one block": (geometry((80, 96), (80, 96), (8, 8), (16, 16), 9), (16, 16), (0, 0)),
}
PHOTOS = [photo("astronaut", (171, 153)), photo("camera", (150, 166)), photo("coffee", (141, 135))]


def both(arguments, device, weights=None):
    pair = HOGDescriptor(*arguments, device=device), cv2.HOGDescriptor(*arguments)
    for each in pair:
        each.setSVMDetector(random_weights(each.getDescriptorSize() + 1) if weights is None else weights)
    return pair


def assert_same_found(ours, theirs):
    assert len(theirs[0]) > 0
    assert_close(ours[0], theirs[0], 0)
    assert_close(ours[1], theirs[1], 1e-3 if IS_X86 else 1e-2)
    assert ours[0].dtype == theirs[0].dtype
    assert ours[1].dtype == theirs[1].dtype


@pytest.mark.parametrize("case", CASES)
def test_features_and_scores(case, device):
    arguments, stride, padding = CASES[case]
    ours, theirs = both(arguments, device)
    for image in PHOTOS:
        assert_close(ours.compute(image, stride, padding), theirs.compute(image, stride, padding), 1e-4)
    image, options = PHOTOS[0], {"winStride": stride, "padding": padding, "scale": 1.17, "groupThreshold": 0}
    assert_same_found(ours.detect(image, -99, stride, padding), theirs.detect(image, -99, stride, padding))
    assert_same_found(ours.detectMultiScale(image, -99, **options), theirs.detectMultiScale(image, -99, **options))


# Tiles end at 14 and 28 block columns and 16 block rows (fused), 32 windows each way (scoring), and 48 blocks (cpu).
@pytest.mark.parametrize(
    "size", [(128, 64), (136, 120), (144, 128), (137, 129), (128, 241), (128, 320), (384, 65), (128, 400), (129, 403)]
)
def test_sizes_at_and_just_past_a_tile(size, device):
    ours, theirs = both(DEFAULT, device)
    image, exact = photo("coffee", size), theirs if IS_X86 else both(DEFAULT, "numpy")[0]
    assert_close(ours.compute(image), exact.compute(image), 1e-4)
    assert_same_found(ours.detect(image, -99), theirs.detect(image, -99))


@pytest.mark.parametrize("width", [64, 65, 66, 67])
def test_channel_ties_in_the_last_columns(width, device):
    ours, theirs = both(DEFAULT, device)
    image, corner = noise((128, width, 3), levels=2), [(width - 64, 0)]
    assert_close(ours.compute(image, locations=corner), theirs.compute(image, locations=corner), 1e-4)


def test_padding_larger_than_the_image(device):
    ours, theirs = both(DEFAULT, device)
    for image in (photo("chelsea", (20, 30)), photo("chelsea", (1, 2))):
        assert_close(ours.compute(image, (8, 8), (40, 72)), theirs.compute(image, (8, 8), (40, 72)), 1e-4)


@pytest.mark.parametrize("padding", range(7))
def test_padding_where_the_pitch_is_no_power_of_two(padding):
    arguments, stride, _ = CASES["odd sizes"]
    ours, theirs = both(arguments, "cpu")
    expected = theirs.compute(PHOTOS[0], stride, (padding, padding))
    assert_close(ours.compute(PHOTOS[0], stride, (padding, padding)), expected, 1e-4)
    assert len(ours.detect(PHOTOS[0], -99, stride, (padding, padding))[0]) == len(expected) // ours.getDescriptorSize()


def test_locations(device):
    ours, theirs = both(DEFAULT, device)
    places = [(3, 5), (-8, -8), (97, 51), (98, 0), (0, -9), (3, 5), (40, 17)]
    options = {"winStride": (8, 8), "padding": (8, 8)}
    expected = theirs.compute(PHOTOS[0], locations=places, **options)
    assert_close(ours.compute(PHOTOS[0], locations=places, **options), expected, 1e-4)
    expected = theirs.detect(PHOTOS[0], -99, searchLocations=places, **options)
    assert_same_found(ours.detect(PHOTOS[0], -99, searchLocations=places, **options), expected)


@pytest.mark.parametrize("name", ["astronaut", "camera"])
def test_people_detector_on_a_whole_photo(name, device):
    ours, theirs = both(DEFAULT, device, cv2.HOGDescriptor.getDefaultPeopleDetector())
    image, options = photo(name, (512, 512)), {"hitThreshold": -1.5, "padding": (16, 16), "scale": 1.1}
    assert_same_found(ours.detectMultiScale(image, **options), theirs.detectMultiScale(image, **options))


@pytest.mark.parametrize(
    "options",
    [
        *({"hitThreshold": -2.2, "groupThreshold": threshold} for threshold in (-1, 0.9, 1, 2, 3.7, 5)),
        {"hitThreshold": -1.8, "winStride": (4, 4)},
        {"hitThreshold": -2.5, "scale": 1.0, "groupThreshold": 1},
    ],
    ids=str,
)
def test_grouping(options):
    ours, theirs = both(DEFAULT, "cpu", cv2.HOGDescriptor.getDefaultPeopleDetector())
    for image in (photo("astronaut", (512, 512)), photo("coffee", (400, 600))):
        found = [each.detectMultiScale(image, padding=(24, 24), **options) for each in (ours, theirs)]
        assert_same_found(*found)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
def test_mean_shift_grouping(threshold):
    weights = cv2.HOGDescriptor.getDefaultPeopleDetector()
    weights[-1] += 2
    ours, theirs = both(DEFAULT, "cpu", weights)
    options = {"padding": (16, 16), "groupThreshold": threshold, "useMeanshiftGrouping": True}
    for image in (photo("astronaut", (512, 512)), photo("camera", (512, 512))):
        assert_same_found(ours.detectMultiScale(image, **options), theirs.detectMultiScale(image, **options))


def test_few_levels():
    ours, theirs = both((*DEFAULT[:10], 3, False), "cpu")
    found = [each.detectMultiScale(PHOTOS[0], -99, groupThreshold=0) for each in (ours, theirs)]
    assert_same_found(*found)


def test_gradient():
    ours, theirs = both(DEFAULT, "cpu")
    planes = []
    for each in (ours, theirs):
        shares, bins = each.computeGradient(PHOTOS[0], None, None, (3, 5), (2, 0))
        assert shares.dtype == np.float32
        assert bins.dtype == np.uint8
        planes.append((shares[..., None] * (bins[..., None] == np.arange(9))).sum(axis=2))
    assert_close(*planes, 1e-4)


def test_hog_takes_rgb_and_equals_opencv_on_bgr(device):
    rgb, theirs = PHOTOS[0], cv2.HOGDescriptor()
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    windows = HOG.dalal_triggs().windows(rgb, (16, 8), device, padding=(8, 16))
    assert_close(windows.ravel(), theirs.compute(bgr, (8, 16), (16, 8)), 1e-4)
    assert_close(HOG.dalal_triggs().describe([rgb[:128, :64]], device)[0], theirs.compute(bgr[:128, :64].copy()), 1e-4)
    grey = HOG.dalal_triggs(grey=True).windows(rgb, device=device)
    assert_close(grey.ravel(), theirs.compute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)), 1e-4)


def test_another_clip_threshold(device, tmp_path):
    """OpenCV keeps the first threshold that a process uses, so it gets a process of its own."""
    arguments = (*DEFAULT[:8], 0.35, True)
    np.save(tmp_path / "in.npy", PHOTOS[0])
    code = f"import cv2, numpy; numpy.save('out.npy', cv2.HOGDescriptor(*{arguments}).compute(numpy.load('in.npy')))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_close(HOGDescriptor(*arguments, device=device).compute(PHOTOS[0]), np.load(tmp_path / "out.npy"), 1e-4)


def test_street_scenes(data, tuned_device):
    ours, theirs = both(DEFAULT, tuned_device, cv2.HOGDescriptor.getDefaultPeopleDetector())
    for path in sorted((data / "people/scenes/images").iterdir())[::16]:
        image = cv2.imread(str(path))
        assert_close(ours.compute(image), theirs.compute(image), 1e-4)
        assert_same_found(*(each.detectMultiScale(image, -0.5, padding=(16, 16)) for each in (ours, theirs)))
