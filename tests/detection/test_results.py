"""`Detections` in users' tools, and the forms in which a detector takes images."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import supervision as sv
from PIL import Image
from sklearn.naive_bayes import GaussianNB

import gpuhog
from gpuhog import HOG, Detections, Detector
from tests.support import assert_close, assert_same_detections, photo, random_detector, random_weights, write_video

BOXES = np.float32([[0, 0, 10, 20], [5, 5, 30, 40], [1, 2, 3, 4]])
FOUND = Detections(BOXES, np.float32([2, 1, -1]), ["cat", "ant", "cat"], ("dog", "cat", "ant"))
BOTH = pytest.mark.parametrize("hog", [HOG.dalal_triggs(32), HOG.skimage(32)], ids=["dalal", "skimage"])


def detector_of(hog, **options):
    return random_detector(hog, threshold=-0.3, scale_step=1.5, **options)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (FOUND.scores > 0, [0, 1]),
        (FOUND.scores > 9, []),
        ([False, True, False], [1]),
        (slice(1, None), [1, 2]),
        ([2, 0], [2, 0]),
        ([], []),
        (-1, [2]),
        (np.int64(1), [1]),
        (pd.Series([True, False, True]), [0, 2]),
    ],
)
def test_indexing(index, rows):
    part = FOUND[index]
    assert_close(part.xyxy, BOXES[rows], 0)
    assert_close(part.scores, FOUND.scores[rows], 0)
    assert part.labels == [FOUND.labels[n] for n in rows]
    assert part.class_id.tolist() == [[1, 2, 1][n] for n in rows]
    assert pd.DataFrame(part.to_dict()).shape == (len(rows), 8)
    assert len(part.to_supervision()) == len(part[part.scores > -9]) == len(rows)


def test_wrong_indices():
    for index in (3, [True, False]):
        with pytest.raises(IndexError):
            FOUND[index]
    with pytest.raises(TypeError, match="isin"):
        FOUND[FOUND.labels == "cat"]
    assert len(FOUND[np.isin(FOUND.labels, ["cat"])]) == 2


def test_iterating_tables_and_printing():
    assert [(box.tolist(), score, label) for box, score, label in FOUND][1] == ([5, 5, 30, 40], 1, "ant")
    assert [each.score for each in reversed(FOUND)] == [-1, 1, 2]
    assert pd.DataFrame(FOUND).label.tolist() == FOUND.labels
    table = pd.DataFrame(json.loads(json.dumps(FOUND.to_dict())))
    assert_close(table[["x1", "y1", "x2", "y2"]], BOXES, 0)
    assert repr(FOUND).splitlines()[3].split() == ["ant", "1.00", "5.0", "5.0", "30.0", "40.0"]
    assert repr(FOUND[:0]) == "<0 detections>"
    assert repr(FOUND[[0] * 500]).endswith("and 490 more>")
    assert pickle.loads(pickle.dumps(FOUND)).classes == FOUND.classes
    assert Detections(BOXES, FOUND.scores, FOUND.labels)[0].class_id.tolist() == [1]


def test_confidence():
    assert_close(FOUND.confidence, 1 / (1 + np.exp(-2 * FOUND.scores)), 1e-6)
    assert Detections(BOXES, np.float32([1e30, 0, -1e30]), FOUND.labels).confidence.tolist() == [1, 0.5, 0]
    hog = HOG.skimage(32)
    features = hog.windows(photo()).reshape(-1, hog.length)
    bayes = GaussianNB(var_smoothing=9).fit(features, np.arange(len(features)) % 2)
    found = Detector.from_estimator(bayes, hog, max_size=32).detect(photo())[:3]
    assert len(found) == 3
    assert_close(found.confidence, found.scores, 0)


def test_classes_are_numbered_as_the_detector_lists_them():
    hog = HOG.dalal_triggs(32)
    weights = [random_weights(hog.length, seed) for seed in range(3)]
    detector = Detector(hog, weights, [-9, -9, 0], label=["b", "b", "a"], scale_step=1.5)
    converted = detector.detect(photo()).to_supervision()
    assert detector.labels == ["b", "a"]
    assert set(converted.class_id) == {1}
    assert set(converted["class_name"]) == {"a"}
    assert (sv.LabelAnnotator().annotate(photo(), converted) != photo()).any()


@BOTH
def test_files_are_read_as_the_command_reads_them(hog, tmp_path):
    exif, alpha = Image.Exif(), np.full((170, 150), 255, np.uint8)
    exif[0x0112], alpha[:60] = 6, 0
    Image.fromarray(photo()).save(tmp_path / "turned.jpg", exif=exif)
    Image.fromarray(np.dstack([photo(), alpha])).save(tmp_path / "alpha.png")
    Image.fromarray(photo("camera").astype(np.uint16) * 16).save(tmp_path / "deep.png")
    Image.fromarray(photo()).convert("P").save(tmp_path / "palette.gif")
    paths, detector = sorted(tmp_path.iterdir()), detector_of(hog, threads=2)
    many = detector.detect_many([photo(), *map(str, paths)])
    assert_same_detections(next(many), detector.detect(photo()))
    for path, found, record in zip(paths, many, gpuhog.iter_records(paths, detector), strict=True):
        assert len(found)
        assert_close(found.xyxy, record["boxes"], 1e-4)
        assert_same_detections(detector.detect(path), found)
        assert found.draw(path).size == (record["width"], record["height"])


def test_files_that_cannot_be_searched(tmp_path, device):
    good, detector = tmp_path / "good.png", detector_of(HOG.dalal_triggs(32), device=device)
    picture = Image.fromarray(photo(size=(40, 40)))
    picture.save(good)
    (tmp_path / "bad.jpg").write_text("no picture")
    write_video(tmp_path / "clip.mp4", [photo()])
    for name in ("bad.jpg", "missing.png", "clip.mp4", "."):
        results = detector.detect_many([good, tmp_path / name, good])
        assert_same_detections(next(results), detector.detect(good))
        for attempt in (results.__next__, lambda name=name: detector.detect(tmp_path / name)):
            with pytest.raises(ValueError, match=tmp_path.name):
                attempt()
    with pytest.raises(ValueError, match="iter_records"):
        detector.detect_many(str(tmp_path))
    picture.save(tmp_path / "pages.tif", save_all=True, append_images=[picture])
    with pytest.warns(UserWarning, match="several frames"):
        assert_same_detections(detector.detect(tmp_path / "pages.tif"), detector.detect(good))


@BOTH
def test_channels_first(hog, device):
    image, detector = photo(size=(50, 60)), detector_of(hog, device=device)
    planes, expected = np.moveaxis(image, 2, 0).copy(), detector.detect(image)
    assert len(expected)
    assert_same_detections(detector.detect(planes, channel_axis=0), expected)
    for images, axis in [(planes[None], 1), ([planes], 0), (iter([planes]), -3), (image[None], 3)]:
        assert_same_detections(*detector.detect_many(images, channel_axis=axis), expected)
    with pytest.raises(ValueError, match="channel_axis=0"):
        detector.detect(planes)
    with pytest.raises(ValueError, match="one colour image"):
        detector.detect_many(planes, channel_axis=0)
