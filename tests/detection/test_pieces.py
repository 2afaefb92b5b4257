"""An image that is searched piece by piece gives the boxes of the whole. The pieces here are tiny."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

from gpuhog import HOG, Detector
from gpuhog.backends import choose
from gpuhog.backends.common.levels import sample_places
from gpuhog.backends.query import DISTINCT, Measure, Rules
from gpuhog.boxes import around
from gpuhog.detection import detector_of
from gpuhog.detection.pieces import contest, search
from gpuhog.geometry import pieces
from gpuhog.geometry.dlib import Scanner
from gpuhog.io import rasters, scratch
from tests.support import assert_close, assert_same_detections, random_weights, refined_detector

SMALL = HOG.dalal_triggs((32, 24))


class Sliced:
    """An array that gives nothing but slices, and notes the largest."""

    def __init__(self, array, chunks=(64, 64, 3)):
        self.array, self.shape, self.chunks, self.largest = array, array.shape, chunks, 0

    def __getitem__(self, index):
        self.largest = max(self.largest, self.array[index].size)
        return self.array[index].copy()


@pytest.fixture(autouse=True)
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(search, "PIECE_SIDE", 70)
    monkeypatch.setattr(rasters, "_BLOCK_PIXELS", 64 * 64)
    monkeypatch.setattr(contest, "_LEAST_BATCH", 50)
    monkeypatch.setattr(contest, "_LARGEST_BATCH", 300)


def scene(height, width, seed=0, channels=3):
    """Blocks of several sizes, so that every level has edges."""
    random, total = np.random.default_rng(seed), 0
    for side in (1, 5, 23):
        coarse = random.integers(0, 86, (height // side + 1, width // side + 1, channels), np.uint8)
        total = total + coarse.repeat(side, 0).repeat(side, 1)[:height, :width]
    return total


def linear(hog, device, **options):
    return Detector(hog, random_weights(hog.length), device=device, **{"threshold": -1, "scale_step": 1.4} | options)


def check(detector, image, exact=True, **options):
    whole, parts = detector.detect(image, **options), detector.detect(Sliced(image), **options)
    assert len(whole) > 1
    if exact:
        assert_same_detections(parts, whole, tolerance=1e-6)
    else:
        assert_close(parts.xyxy, whole.xyxy, 0.01)
        assert_close(parts.scores, whole.scores, 1e-4)
        assert parts.labels == whole.labels


@settings(max_examples=5)
@given(
    size=st.tuples(st.integers(70, 150), st.integers(70, 150)),
    min_size=st.sampled_from([26, 32, 45]),
    smooth=st.booleans(),
    prefer_larger=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 99),
)
def test_the_boxes_are_those_of_the_whole_image(device, size, seed, **chosen):
    check(linear(SMALL, device, **chosen), scene(*size, seed))


@settings(max_examples=3)
@given(size=st.tuples(st.integers(90, 140), st.integers(90, 140)), seed=st.integers(0, 99))
def test_so_they_are_after_a_second_stage(device, size, seed):
    network = {"convolutions": [(2, False, 32)], "sees_place": True, "colour_grid": (2, 2), "context": (1.4, 1.4)}
    detector = refined_detector(SMALL, device, templates=3, least_candidates=4, size_prior=0.2, **network)
    check(detector.replace(overlap=0.9), scene(*size, seed), exact=False)


@pytest.mark.parametrize("kind", [{"units": 0}, {"format_1": True}])
def test_regions_that_move_are_followed_to_other_pieces(kind):
    check(
        refined_detector(SMALL, "numpy", least_candidates=8, **kind).replace(overlap=0.9), scene(100, 120), exact=False
    )


@pytest.mark.parametrize("upsampling", [0, 1])
@pytest.mark.parametrize("channels", [1, 3])
def test_dlibs_pyramid_is_made_level_by_level(device, upsampling, channels):
    hog = HOG.felzenszwalb((40, 40))
    scanner = Scanner(hog.descriptor, 1, 1000, (20, 20), (0.3, 0.8), upsampling)
    chosen = {"min_size": scanner.min_size, "scale_step": 1.2, "smooth": False, "overlap": 0.8, "box": scanner.box}
    detector = detector_of(replace(linear(hog, device, **chosen).model, scanner=scanner), device, None)
    assert detector.model.plan((99, 99)).chain
    check(detector, scene(101 >> upsampling, 147 >> upsampling, channels=channels))


@pytest.mark.parametrize("options", [{}, {"grey": True}, {"value_range": (10, 200)}])
def test_a_descriptor_of_real_values(options):
    check(linear(HOG.skimage((24, 24), **options), "numpy"), scene(120, 130))


@pytest.mark.parametrize("smooth", [True, False])
def test_objects_larger_than_a_piece(smooth):
    check(linear(SMALL, "cpu", min_size=150, overlap=0.9, smooth=smooth), scene(700, 900))


def test_windows_that_share_no_lattice():
    check(linear(SMALL, "numpy", stride=(31, 29)), scene(150, 150))


def test_an_outside_classifier():
    features = SMALL.describe(np.stack([scene(32, 24, seed) for seed in range(6)]), device="numpy")
    check(Detector.from_estimator(SVC().fit(features, [0, 1] * 3), SMALL, threshold=-1, device="numpy"), scene(90, 99))


def test_thresholds_for_each_label_and_a_mask():
    weights = [random_weights(SMALL.length, seed) for seed in (1, 2)]
    detector = Detector(SMALL, weights, label=["a", "b"], scale_step=1.4, prefer_larger=0.2, device="cpu")
    check(detector, scene(200, 200), threshold={"a": -0.5, "b": 0.1})
    mask = np.tri(20, dtype=bool)
    found = detector.detect(Sliced(scene(200, 200)), threshold=-1, mask=mask)
    x, y = (found.xyxy[:, :2] + found.xyxy[:, 2:]).T // 20
    assert len(found) > 3
    assert np.all(x <= y)


def ramp(image):
    """Dim at one end, so that a scale for each piece would show."""
    return image * np.linspace(0.05, 1, image.shape[1])[:, None]


def with_alpha(image):
    image[:70, :70, 3], image[:70, :70, :3] = 0, 60000  # bright, but hidden
    return image


@pytest.mark.parametrize(
    "pixels",
    [
        lambda: (ramp(scene(150, 200)) * 13).astype(np.uint16),
        lambda: (ramp(scene(150, 200, channels=1)) / 2 + 3000).astype(">u2"),
        lambda: (ramp(scene(150, 200)) / 9000).astype(np.float32),
        lambda: scene(150, 200, channels=4),
        lambda: with_alpha((ramp(scene(150, 200, channels=4)) * 13).astype(np.uint16)),
    ],
)
def test_one_scale_of_values_holds_for_all_pieces(pixels):
    check(linear(SMALL, "cpu"), pixels())


def test_samples_are_spread_over_gigapixels():
    y, x = sample_places(200_000, 300_000)
    assert np.histogram2d(y, x, 4, [(0, 200_000), (0, 300_000)])[0].min() > 200


@pytest.mark.parametrize("value_range", [None, (0, 1)])
def test_nan_in_any_piece_is_an_error(value_range):
    image = scene(150, 200) / 255
    image[140, 190] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        linear(SMALL, "cpu").detect(Sliced(image), value_range=value_range)


def test_every_window_is_in_one_piece():
    whole = linear(SMALL, "numpy", min_size=20).model.plan_for_pieces((333, 517))
    numbers = [pieces.numbers_in_whole(whole, each, np.arange(each.window_count)) for each in pieces.cut(whole, 70)]
    assert len(numbers) > 50
    assert np.array_equal(np.sort(np.concatenate(numbers)), np.arange(whole.window_count))


def test_windows_are_numbered_past_32_bits():
    whole = linear(SMALL, "numpy", stride=4).model.plan_for_pieces((200_000, 300_000))
    *_, last = pieces.cut(whole, 100_000)
    assert pieces.numbers_in_whole(whole, last, np.array([last.window_count - 1]))[0] == whole.window_count - 1 > 2**32


def test_only_parts_are_read_and_progress_is_told():
    image, told = Sliced(scene(400, 400)), []
    linear(SMALL, "cpu").detect(image, progress=lambda *each: told.append(each))
    assert image.largest <= 64 * 64 * 3
    assert {step for step, done, total in told if done == total > 1} == {"reading", "scanning"}


def test_threads_do_not_change_the_result():
    one, three = (linear(SMALL, "cpu", threads=threads).detect(Sliced(scene(200, 200))) for threads in (1, 3))
    assert_same_detections(one, three)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_mapped_arrays_among_others(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(rasters, "LARGE", 10_000)
    detector, bands, told = linear(SMALL, "cpu"), scene(150, 170, channels=5).transpose(2, 0, 1).copy(), []
    np.save(tmp_path / "bands.npy", bands)
    mapped = np.load(tmp_path / "bands.npy", mmap_mode=mode)
    if mode != "r":
        mapped[:, :80] = bands[:, :80] = bands[:, 70:].copy()  # changes that are not saved yet
    expected = detector.detect(bands[[4, 0, 2]], channel_axis=0)
    images = [bands, mapped, mapped, bands]
    results = list(
        detector.detect_many(images, channel_axis=0, bands=(4, 0, 2), progress=lambda *each: told.append(each))
    )
    assert len(results) == 4
    assert told
    for found in results:
        assert_same_detections(found, expected)


def test_bands_of_an_ordinary_image(device):
    detector, image = linear(SMALL, device), scene(60, 70, channels=5)
    assert_same_detections(detector.detect(image, bands=3), detector.detect(image[..., 3]))


@pytest.mark.parametrize(
    ("bands", "message"), [(None, "choose `bands`"), ((0, 1), "one band"), ((0, 1, 5), "6 bands"), (-1, "`bands`")]
)
@pytest.mark.parametrize("wrap", [np.asarray, Sliced])
def test_bad_bands_are_named(bands, message, wrap):
    with pytest.raises(ValueError, match=message):
        linear(SMALL, "numpy").detect(wrap(scene(60, 70, channels=5)), bands=bands)


def test_the_disk_is_not_filled(monkeypatch):
    detector, image = linear(SMALL, "cpu"), scene(200, 200)
    monkeypatch.setattr(scratch, "free_bytes", lambda: image.size // 2)
    check(detector, image)  # the image itself is read again
    monkeypatch.setattr(scratch, "free_bytes", lambda: image.size // 8)
    with pytest.raises(ValueError, match="TMPDIR"):
        detector.detect(Sliced(image))


def test_the_limit_is_stated():
    with pytest.raises(ValueError, match="68,719,476,736"):
        linear(SMALL, "numpy").detect(np.broadcast_to(np.uint8(0), (300_000, 300_000)))


def test_an_image_smaller_than_the_window_has_no_objects():
    assert not len(refined_detector(SMALL, "numpy").detect(Sliced(scene(9, 300))))


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_for_a_long_shortlist_keeps_the_same_boxes(seed):
    random, rules = np.random.default_rng(seed), Rules(Measure.IOU.value, DISTINCT, 1.0, 0.0, -np.inf)
    boxes = around(random.uniform(-60, 200, (3000, 2)), 2 ** random.uniform(3, 8, (3000, 2)))
    kinds = random.integers(0, 2, 3000)
    tuned, plain = (choose(device, 1).suppress(boxes, kinds, rules) for device in ("cpu", "numpy"))
    assert 300 < len(plain) < 2900
    assert np.array_equal(tuned, plain)
