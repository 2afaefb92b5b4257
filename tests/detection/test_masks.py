"""Searching only a region."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gpuhog
from gpuhog import HOG
from gpuhog.io.images import masks
from tests.dlib_support import random_stored, saved
from tests.support import (
    assert_close,
    assert_same_detections,
    json_lines,
    noise,
    photo,
    random_detector,
    refined_detector,
    run_cli,
    street,
    write_video,
)

HOGS = [HOG.dalal_triggs(32), HOG.skimage(32)]
SCENE = street(((70, 40, 170), (240, 40, 170)))
LEFT = np.indices(SCENE.shape[:2])[1] < 160


def in_order(found):
    return found[np.lexsort([found.scores.round(3), *found.xyxy.T])]


def centred_in(mask, found):
    x, y = ((found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2).astype(int).T
    return found[mask[y, x]]


def check_against_the_whole_search(detector, image, mask):
    """With no suppression, every window shows."""
    detector = detector.replace(threshold=-np.inf, overlap=1, scale_step=1.6)
    found, expected = in_order(detector.detect(image, mask=mask)), in_order(centred_in(mask, detector.detect(image)))
    assert_same_detections(found, expected, 1e-6)
    return found


@pytest.mark.parametrize("hog", HOGS, ids=["dalal", "skimage"])
def test_every_back_end_finds_what_is_centred_in_the_mask(hog, device):
    image, mask = noise((120, 230, 3), levels=3), np.zeros((120, 230), bool)  # with ties between channels
    mask[:20, :30] = mask[90:, 200:] = mask[60, 120] = True
    assert len(check_against_the_whole_search(random_detector(hog, device=device), image, mask)) > 4


@settings(max_examples=40)
@given(st.sampled_from(HOGS), st.sampled_from([8, 70]), st.integers(0, 999), st.floats(0.02, 0.9))
def test_masks_of_any_shape(hog, stride, seed, share):
    coarse = np.random.default_rng(seed).random((10, 12)) < share
    coarse[seed % 10, seed % 12] = True
    detector = random_detector(hog, stride=stride, box=(4, 8, 30, 28), device="cpu")
    check_against_the_whole_search(detector, photo(size=(250, 300)), np.kron(coarse, np.ones((25, 25), bool)))


def test_a_second_stage(device):
    detector, mask = refined_detector(HOGS[0], device, templates=3), np.indices((70, 160))[1] < 40
    found = detector.detect(photo(size=(70, 160)), mask=mask)
    assert len(centred_in(mask, found)) == len(found) > 0


def test_one_of_dlibs_detectors(device, tmp_path):
    detector = gpuhog.Detector.load(saved(tmp_path / "model.svm", random_stored(filters=1)), device)
    detector, image, mask = detector.replace(threshold=-np.inf, overlap=1), noise((90, 200)), np.zeros((90, 200), bool)
    mask[50:, 150:] = mask[:20, :20] = True
    found, whole = detector.detect(image, mask=mask), detector.detect(image)
    assert len(found) > 9
    assert_same_detections(in_order(found), in_order(centred_in(mask, whole)), 1e-5)


def test_the_rest_is_not_scanned():
    y, x = np.indices((540, 960))
    detector = random_detector(HOG.dalal_triggs(), max_size=200)
    whole = detector.model.plan((1080, 1920)).pixels
    corners = ((y < 100) & (x < 200)) | ((y > 440) & (x > 760))
    ring = (np.minimum(y, 539 - y) < 20) | (np.minimum(x, 959 - x) < 20)
    for mask, most in [(corners, 0.15), (abs(x - 16 * y / 9) < 40, 0.5), (ring, 0.5), (x >= 0, 1)]:
        assert 0 < detector.replace(mask=mask).model.plan((1080, 1920)).pixels / whole <= most


def test_the_mask_is_a_default_that_is_not_saved(tmp_path):
    detector = gpuhog.Detector.load("person", mask=LEFT[::2, ::2], min_size=150)
    [found] = pickle.loads(pickle.dumps(detector)).detect_many([SCENE], scale_step=1.1)
    assert len(centred_in(LEFT, found)) == len(found) == 1
    assert len(centred_in(~LEFT, detector.detect(SCENE, mask=~LEFT))) == 1
    assert not detector.detect(SCENE[:6, :8])
    with pytest.warns(UserWarning, match="no mask"):
        detector.save(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (LEFT.T, "proportions"),
        ([[0, 0], [100, 0], [100, 100], [0, 100]], "proportions"),
        (LEFT * 0, "nothing to search"),
        (LEFT * np.nan, "NaN"),
        (SCENE, "shaped"),
        ("missing.png", "missing.png"),
    ],
)
def test_wrong_masks(mask, message):
    with pytest.raises(ValueError, match=message):
        random_detector().detect(SCENE, mask=mask)


def test_mask_files(tmp_path):
    white, path = np.uint8(255) * LEFT, tmp_path / "mask.png"
    pictures = [LEFT, white, LEFT.astype(np.uint8), white * np.uint16(257), np.dstack([white, white * 0, white * 0])]
    for pixels in [*pictures, np.dstack([SCENE, white]), np.dstack([white, white | 255])]:
        Image.fromarray(pixels).save(path)
        assert np.array_equal(masks.read(path), LEFT)
    Image.fromarray(white).save(tmp_path / "mask.jpg", quality=20)
    assert np.array_equal(masks.read(tmp_path / "mask.jpg"), LEFT)
    Image.fromarray(photo(size=LEFT.shape) * LEFT[..., None]).save(path)
    with pytest.raises(ValueError, match="no clear mask"):
        masks.read(path)


@pytest.mark.parametrize("alpha", [0, 254])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_transparent_pixel_does_not_make_a_masks_black_part_count(tmp_path, alpha, channels):
    white = np.uint8(255) * LEFT
    pixels = np.dstack([*[white] * channels, white | 255])
    pixels[0, -1, -1] = alpha
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    assert np.array_equal(masks.read(tmp_path / "mask.png"), LEFT)


@pytest.mark.parametrize("ink", [0, 40, 255])
@pytest.mark.parametrize("hidden", [0, 255])
def test_a_shape_on_a_transparent_ground_is_the_region(tmp_path, ink, hidden):
    Image.fromarray(np.uint8(np.dstack([np.where(LEFT, ink, hidden), 255 * LEFT]))).save(tmp_path / "mask.png")
    assert np.array_equal(masks.read(tmp_path / "mask.png"), LEFT)


def test_the_command_and_resuming(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in {"a.jpg": SCENE, "left.png": LEFT, "right.png": ~LEFT, "odd.png": SCENE[:100]}.items():
        Image.fromarray(pixels).save(name)
    job = "detect", "a.jpg", "odd.png", "--min-size", 150, "--resume", "-o"
    run_cli(*job, "left.jsonl", "--mask", "left.png", status=3)
    first, odd = json_lines((tmp_path / "left.jsonl").read_text())
    (box,) = first["boxes"]
    assert box[2] < 160
    assert "proportions" in odd["error"]
    run_cli(*job, "left.jsonl", "--mask", "left.png", status=3)
    assert "another mask" in run_cli(*job, "left.jsonl", "--mask", "right.png", status=1).output
    assert "with a mask" in run_cli(*job, "left.jsonl", status=1).output

    run_cli(*job, "all.jsonl")
    note = tmp_path / "all.jsonl.job"
    note.write_text(json.dumps({name: each for name, each in json.loads(note.read_text()).items() if name != "mask"}))
    assert "no mask" in run_cli(*job, "all.jsonl", "--mask", "left.png", status=1).output
    run_cli(*job, "all.jsonl")


def test_video_whose_pixels_are_not_square(tmp_path):
    write_video(tmp_path / "clip.mp4", [SCENE[:, ::2].copy()], stream_settings={"sample_aspect_ratio": Fraction(2)})
    stored, shown = (next(gpuhog.iter_records(tmp_path / "clip.mp4", mask=each)) for each in (LEFT[:, ::2], LEFT))
    assert_close(stored["boxes"], shown["boxes"], 0)
    (box,) = stored["boxes"]
    assert box[2] < 80
