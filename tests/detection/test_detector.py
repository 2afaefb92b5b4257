"""`Detector`."""

import gc
import itertools
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
from PIL import Image
from sklearn.svm import LinearSVC

from gpuhog import HOG, Detector, evaluate
from gpuhog.detection import search_of
from tests.support import (
    assert_close,
    assert_same_detections,
    iou,
    noise,
    photo,
    random_detector,
    random_weights,
    street,
)


def figure_box(x, y, height):
    return [x - 0.205 * height, y, x + 0.205 * height, y + height]


@pytest.fixture(scope="module")
def person():
    return Detector.load("person", "cpu")


def test_one_box_for_each_person_best_first(device):
    people = [(60, 30, 110), (220, 20, 200)]
    found = Detector.load("person", device).detect(street(people))
    assert len(found) == 2
    assert found.labels == ["person", "person"]
    assert found.xyxy.dtype == np.float32
    assert found.scores.dtype == np.float32
    assert found.scores[0] >= found.scores[1]
    for box, figure in zip(sorted(found.xyxy.tolist()), people, strict=True):
        assert iou(box, figure_box(*figure)) > 0.6


@pytest.mark.parametrize("figure", [(28, 40, 160), (292, 40, 160), (160, 0, 160), (160, 80, 160), (160, 0, 240)])
def test_people_who_touch_an_edge(person, figure):
    found = person.detect(street([figure]))
    assert len(found) == 1
    assert iou(found.xyxy[0], figure_box(*figure)) > 0.5
    assert np.all((found.xyxy >= 0) & (found.xyxy <= (320, 240, 320, 240)))


def test_the_range_of_sizes(person):
    image = street([(60, 30, 50), (220, 20, 200)])
    (tall,) = person.detect(image, 0.05, min_size=96).xyxy  # a window twice too large gives the short one a weak box
    (short,) = person.detect(image, min_size=40, max_size=70).xyxy
    assert tall[0] > 150
    assert short[0] <= 150
    assert len(person.detect(image, min_size=40)) == 2


def test_levels_outside_the_range_are_never_made():
    plan = search_of(random_detector(min_size=256, max_size=512, scale_step=2)).prepare(noise((800, 600))).plan
    assert plan.level_sizes.tolist() == [[400, 300], [200, 150]]


def test_scores_at_one_scale_are_the_estimators(device):
    hog, image = HOG.dalal_triggs((32, 24)), photo(size=(60, 70))
    features = hog.windows(image, 4, "numpy").reshape(-1, hog.length)
    svm = LinearSVC().fit(features, np.arange(len(features)) % 3 == 0)
    detector = Detector.from_estimator(svm, hog, device=device, stride=4, padding=0, overlap=1, max_size=32)
    found = detector.detect(image, threshold=-np.inf)
    order = np.lexsort(found.xyxy.T[:2])
    assert_close(found.scores[order], svm.decision_function(features), 1e-4)
    assert found.xyxy[order][[0, 1, -1]].tolist() == [[0, 0, 24, 32], [4, 0, 28, 32], [44, 28, 68, 60]]


def test_the_threshold_is_inclusive_and_exact(device):
    detector = random_detector(device=device, overlap=1, scale_step=2)
    best = float(detector.detect(photo(), -9).scores[0])
    assert [len(detector.detect(photo(), threshold)) for threshold in (best, best + 1e-12, np.inf)] == [1, 0, 0]


def test_weights_that_live_on_a_gpu():
    """cuML gives CuPy arrays, and a plain 0.0 where it fitted no intercept."""
    weights = np.arange(3780, dtype=np.float32)
    estimator = SimpleNamespace(coef_=SimpleNamespace(get=lambda: weights[None]), intercept_=0.0)
    detector = Detector.from_estimator(estimator, HOG.dalal_triggs())
    assert detector.weights.tolist() == weights.tolist()
    assert detector.bias == 0


def test_unsuitable_estimators():
    hog, features = HOG.dalal_triggs(), np.eye(6, 3780)
    for estimator, message in [
        (LinearSVC(), "not fitted"),
        (object(), "neither"),
        (LinearSVC().fit(features, [0, 1, 2] * 2), "3 classes"),
        (LinearSVC().fit(features[:, :100], [0, 1] * 3), "3780 weights.*100"),
    ]:
        with pytest.raises(ValueError, match=message):
            Detector.from_estimator(estimator, hog)


@pytest.mark.parametrize("shape", [(32, 32, 3), (1, 1), (0, 5), (2000, 3), (3, 2000, 4)])
def test_images_too_small_hold_nothing(shape, device):
    found = random_detector(device=device).detect(noise(shape), threshold=-np.inf)
    assert found.xyxy.shape == (0, 4)
    assert found.scores.shape == (0,)
    assert found.labels == []
    assert len(found) == 0


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_images_give_the_detections_of_their_8_bit_form(person, bits):
    image = street()
    deep = np.rint(image * ((2**bits - 1) / 255)).astype(np.uint16)
    assert_same_detections(person.detect(deep), person.detect(image))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stride": (8, 0)}, r"\(8, 0\)"),
        ({"scale_step": 1}, "scale_step"),
        ({"scale_step": 1.000001}, "limit"),
        ({"min_size": 0}, "min_size"),
        ({"min_size": 1.01, "scale_step": 1.05}, "limit"),
        ({"max_size": 50}, "below min_size"),
        ({"overlap": 2}, "overlap"),
        ({"threshold": float("nan")}, "threshold"),
        ({"padding": -1}, "padding"),
        ({"padding": 10**9}, "limit"),
    ],
)
def test_bad_settings(person, settings, message):
    with pytest.raises(ValueError, match=message):
        person.detect(noise((600, 800)), **settings)


def test_an_unknown_setting_names_the_known(person):
    with pytest.raises(TypeError, match=r"scale: no such setting.*scale_step"):
        person.detect(street(), scale=1.1)


@pytest.mark.parametrize("box", [(0, 0, 65, 128), (10, 10, 10, 20), (1, 2, 3), (0, 0, np.nan, 5)])
def test_bad_boxes(box):
    with pytest.raises(ValueError, match="inside the window"):
        random_detector(box=box)


def test_the_weights_are_its_own():
    weights = np.ones(3780, np.float32)
    detector = Detector(HOG.dalal_triggs(), weights)
    weights[0] = np.nan
    assert detector.weights[0] == 1
    with pytest.raises(ValueError, match="NaN"):
        Detector(HOG.dalal_triggs(), weights)


def test_pickling(person):
    assert_same_detections(pickle.loads(pickle.dumps(person)).detect(street()), person.detect(street()))


def test_detect_many_is_lazy(person):
    counter = itertools.count()
    results = person.replace(threads=2).detect_many(noise((40, 40)) for _ in counter)
    assert len(list(itertools.islice(results, 3))) == 3
    assert next(counter) <= 32
    assert list(person.detect_many([])) == []


def test_detect_many_with_a_reused_buffer(tuned_device):
    frames, buffer = [photo("coffee"), photo("chelsea"), photo()], np.empty((170, 150, 3), np.uint8)
    detector = random_detector(device=tuned_device, threads=4, threshold=-0.3)

    def camera():
        for buffer[:] in frames:
            yield buffer

    for found, frame in zip(list(detector.detect_many(camera())), frames, strict=True):
        assert_same_detections(found, detector.detect(frame))


def test_results_before_a_bad_image_are_not_lost(person):
    results = person.replace(threads=8).detect_many([street(), street(), np.full((9, 9), np.nan)])
    assert [len(next(results)) for _ in range(2)] == [1, 1]
    with pytest.raises(ValueError, match="NaN"):
        next(results)


def test_several_templates_equal_each_alone(device):
    hog, image = HOG.dalal_triggs(32), photo(size=(70, 80))
    weights, boxes = [random_weights(hog.length, n) for n in range(3)], [(0, 0, 32, 32), (8, 0, 24, 32), (4, 0, 28, 32)]
    options = {"device": device, "scale_step": 1.5, "threshold": -0.1}
    found = Detector(hog, weights, [0, 0.1, -0.1], box=boxes, label=list("abc"), padding=8, **options).detect(image)
    for label, row, bias, box in zip("abc", weights, [0, 0.1, -0.1], boxes, strict=True):
        alone = Detector(hog, row, bias, box=box, padding=8, **options).detect(image)
        own = np.array(found.labels) == label
        assert len(alone) > 1
        assert_close(found.xyxy[own], alone.xyxy, 0)
        assert_close(found.scores[own], alone.scores, 0)
    assert np.all(np.diff(found.scores) <= 0)


@pytest.mark.parametrize("name", ["person", "face"])
def test_the_second_stage_agrees_with_the_reference(tuned_device, name):
    image = (
        street(size=(200, 180), people=[(90, 20, 150)])
        if name == "person"
        else skimage.data.astronaut()[30:200, 150:300]
    )
    found, expected = (Detector.load(name, device).detect(image, min_size=100) for device in (tuned_device, "numpy"))
    assert len(expected) == 1
    assert_close(found.xyxy, expected.xyxy, 0.1)
    assert_close(found.scores, expected.scores, 0.01)


def test_a_higher_threshold_only_filters(person):
    image = np.hstack([skimage.data.camera(), skimage.data.astronaut()[..., 1], skimage.data.camera()[:, ::-1]])
    every = person.detect(image, -1, 50)
    some = person.detect(image, float(every.scores[2]), 50)
    assert len(every) > len(some) == 3
    assert_close(some.xyxy, every.xyxy[:3], 0)


@pytest.mark.parametrize("height", [40, 64, 200])
def test_faces_of_any_size(height):
    scale = height / 125
    image = Image.fromarray(skimage.data.astronaut()).resize((round(512 * scale),) * 2)
    found = Detector.load("face").detect(image)
    assert found.labels == ["face"]
    assert iou(found.xyxy[0] / scale, [160, 48, 289, 191]) > 0.85  # the whole head, with a margin


@pytest.mark.parametrize("degrees", [-25, 25])
def test_a_tilted_face(degrees):
    image = Image.fromarray(skimage.data.astronaut()).rotate(degrees, Image.Resampling.BILINEAR, center=(224, 120))
    [box] = Detector.load("face").detect(image, min_size=64).xyxy
    assert iou(box, [160, 48, 289, 191]) > 0.6


def test_a_face_scores_the_same_in_bgr_and_in_a_larger_frame():
    face, image = Detector.load("face", min_size=100, max_size=160), skimage.data.astronaut()[:256, 96:352]
    [score] = face.detect(image).scores
    assert_close(face.detect(image[..., ::-1]).scores, [score], 0.02)
    assert_close(face.detect(np.pad(image, [(0, 768), (0, 768), (0, 0)], "edge")).scores, [score], 0.1)


@pytest.mark.parametrize(
    ("name", "folder", "settings", "ap50", "ap75"),
    [
        ("person", "people", {}, 0.93, 0.55),
        ("pedestrian", "people", {}, 0.92, 0.55),
        ("face", "faces", {"min_size": 28}, 0.97, 0.85),
    ],
)
def test_the_models_fit_their_scenes(data, name, folder, settings, ap50, ap75):
    """They were trained on half of these, so this guards the code. The recipes measure the models."""
    result = evaluate(data / folder / "scenes/annotations.json", name, **settings)
    assert np.all(np.array([result.ap50, result.ap75, result.precision, result.recall]) >= (ap50, ap75, 0.9, 0.6))


@pytest.mark.parametrize("call", [Detector.detect, Detector.detect_many])
@pytest.mark.parametrize("misplaced", [{"threads": 1}, {"device": "cpu"}])
def test_hardware_belongs_to_load(call, misplaced):
    with pytest.raises(TypeError, match=r"Detector\.load"):
        call(Detector.load("face"), photo(), **misplaced)


def test_a_model_goes_with_its_detector():
    detector = Detector.load("face", device="cpu")
    detector.detect(photo("astronaut", (400, 400)), min_size=80)
    parts = [weakref.ref(part) for part in (detector.model, detector.model.scorer, detector.model.refiner)]
    del detector
    gc.collect()
    for part in parts:
        assert part() is None
