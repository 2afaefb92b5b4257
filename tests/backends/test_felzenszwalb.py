"""`HOG.felzenszwalb`: back ends against the reference, its laws, and the parts of the library that take it."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpuhog import HOG, Detector, Index
from gpuhog.backends.reference.felzenszwalb import directions
from gpuhog.sklearn import HOGTransformer
from tests.support import (
    assert_close,
    assert_same_detections,
    assert_similar_detections,
    noise,
    photo,
    random_detector,
    refined_detector,
    run_cli,
)


@pytest.mark.parametrize(
    ("window", "cell", "stride", "shape"),
    [
        (80, 8, 8, (230, 131, 3)),
        (80, 8, 8, (90, 650)),
        (16, 8, (4, 2), (30, 47, 3)),
        ((3, 15), (3, 5), (2, 10), (25, 61, 3)),
        (2, 1, 1, (20, 140)),
        (64, 64, 64, (70, 130, 3)),
    ],
)
def test_windows_equal_the_reference(window, cell, stride, shape, tuned_device):
    hog = HOG.felzenszwalb(window, cell)
    for image in (noise(shape), noise(shape, levels=3)):
        assert_close(*(hog.windows(image, stride, each, padding=3) for each in (tuned_device, "numpy")), 2e-6)


@settings(max_examples=30)
@given(st.data())
def test_any_geometry_on_the_cpu(data):
    def pair(low, high):
        return np.array(data.draw(st.tuples(st.integers(low, high), st.integers(low, high))))

    cell = pair(1, 9)
    hog, stride = HOG.felzenszwalb(cell * pair(1, 4), cell), pair(1, 10)
    image = noise((*(hog.window + pair(0, 20)), data.draw(st.sampled_from([1, 3]))), levels=4)
    assert_close(hog.windows(image, stride, "cpu"), hog.windows(image, stride, "numpy"), 2e-6)


def test_every_gradient_has_the_direction_of_the_rule_in_integers():
    dx, dy = np.mgrid[-255:256, -255:256]
    limits = [(3420, 603), (3008, 1737), (2232, 2660), (1188, 3264)]
    k = sum(down * abs(dy) > across * abs(dx) for down, across in limits)
    expected = np.where(dy >= 0, np.where(dx >= 0, k, 9 - k), np.where(dx <= 0, 9 + k, (18 - k) % 18))
    assert np.array_equal(directions(dx.astype(np.float32), dy.astype(np.float32)), expected)


@pytest.mark.parametrize("shape", [(70, 91), (70, 91, 3)])
def test_a_mirror_image_has_mirrored_and_permuted_features(shape, device):
    """Except for gradients that are exactly vertical, which lie between two directions. Here dx is always odd."""
    image = noise(shape) // 2 * 2
    image[:, np.arange(shape[1]) // 2 % 2 == 1] += 1
    hog, left = HOG.felzenszwalb(16), 20
    features, mirrored = (
        hog.windows(pixels, device=device, positions=[(9, x)], feature_vector=False)[0, :, :, 0, 0]
        for pixels, x in [(image, left), (image[:, ::-1], shape[1] - left - 16)]
    )
    order = [*((9 - np.arange(18)) % 18), *(18 + -np.arange(9) % 9), 29, 30, 27, 28]
    assert features.std() > 0.02
    assert_close(mirrored[:, ::-1, order], features, 2e-6)


def test_crops_and_chunks_equal_windows(device):
    hog, image = HOG.felzenszwalb(16), photo(size=(40, 48))
    windows = hog.windows(image, device=device)
    chunks = [features for _, features in hog.iter_windows(image, device=device, chunk=7)]
    assert_close(np.concatenate(chunks), windows.reshape(-1, 124), 1e-6)
    assert_close(hog.describe([image[:16, :16]], device), hog.windows(image[:16, :16], device=device)[0], 1e-6)
    assert not hog.describe(np.full((1, 16, 16), 7, np.uint8), device).any()


def test_detectors_equal_the_reference(tuned_device):
    hog, image = HOG.felzenszwalb(16), photo(size=(60, 70))
    devices = tuned_device, "numpy"
    plain = [random_detector(hog, device=each, scale_step=1.4).detect(image, -0.5) for each in devices]
    assert len(plain[0])
    assert_same_detections(*plain, 1e-5)
    refined = [refined_detector(hog, each, colour_grid=(2, 2), least_candidates=9).detect(image) for each in devices]
    assert_similar_detections(*refined)


def test_the_picture_shows_the_edge():
    image = np.zeros((40, 48), np.uint8)
    image[:, 20:] = 255
    picture = np.asarray(HOG.felzenszwalb().draw(image, "numpy"))
    assert picture.shape == (80, 96)
    assert set(np.flatnonzero(picture[32:48].min(axis=0) > 100)) == {39, 40}


def test_it_is_stored_and_taken_wherever_a_hog_is(tmp_path):
    hog, crops = HOG.felzenszwalb((24, 16), grey=True), noise((3, 24, 16, 3))
    assert pickle.loads(pickle.dumps(hog)) == hog
    random_detector(hog).save(tmp_path / "model.safetensors")
    assert Detector.load(tmp_path / "model.safetensors").hog == hog
    assert Detector.load(tmp_path / "model.safetensors").draw_weights().size == (144, 104)
    assert_close(HOGTransformer(hog, device="numpy").fit_transform(crops), hog.describe(crops, "numpy"), 0)
    index = Index(hog, device="numpy")
    index.add(list(crops))
    assert len(index) == 3


def test_the_features_command(tmp_path):
    Image.fromarray(photo(size=(16, 24))).save(tmp_path / "a.png")
    command = "features", tmp_path / "a.png", "--descriptor", "felzenszwalb", "--size", "16x24", "--device", "numpy"
    run_cli(*command, "-o", tmp_path / "a.npy")
    assert_close(np.load(tmp_path / "a.npy"), HOG.felzenszwalb((16, 24)).describe([photo(size=(16, 24))], "numpy"), 0)
    assert "own bins" in run_cli(*command, "-o", tmp_path / "b.npy", "--signed", status=2).output


@pytest.mark.parametrize(("window", "cell", "message"), [(62, 8, "use 64"), (130, 65, "limit of 64"), (8, 0, "cell")])
def test_bad_parameters(window, cell, message):
    with pytest.raises(ValueError, match=message):
        HOG.felzenszwalb(window, cell)
