"""scikit-learn's classifiers in a `Detector`."""

import runpy

import numpy as np
import pytest
import skimage.data
import skimage.transform
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC

from gpuhog import HOG, Detector
from gpuhog.sklearn import HOGTransformer
from tests.paths import ROOT
from tests.support import assert_close, assert_same_detections, iou, noise, photo, random_detector, skimage_windows

SKIMAGE, IMAGE = HOG.skimage((30, 26), cells_per_block=2), photo(size=(60, 70))
FEATURES = skimage_windows(IMAGE, (30, 26), 4, cells_per_block=(2, 2)).reshape(-1, SKIMAGE.length)
LABELS = np.arange(len(FEATURES)) % 3 == 0
LINEAR = [
    LinearSVC(),
    SVC(kernel="linear"),
    make_pipeline(StandardScaler(), LogisticRegression()),
    make_pipeline(StandardScaler(with_mean=False), "passthrough", LinearSVC(C=0.01)),
    GridSearchCV(make_pipeline(StandardScaler(with_std=False), LinearSVC()), {"linearsvc__C": [0.1, 1]}, cv=2),
]
OTHERS = [GaussianNB(var_smoothing=3), SVC(), make_pipeline(PCA(5), LinearSVC())]


def window_scores(detector):
    found = detector.detect(IMAGE, -np.inf, stride=4, overlap=1, max_size=30)
    return found.scores[np.lexsort(found.xyxy.T[:2])]


@pytest.mark.parametrize("estimator", LINEAR + OTHERS, ids=range(len(LINEAR + OTHERS)))
def test_scores_are_the_estimators_own(estimator, device, monkeypatch):
    monkeypatch.setattr("gpuhog.features.planning._CHUNK_VALUES", 40 * SKIMAGE.length)
    fitted = clone(estimator).fit(FEATURES, LABELS)
    margins = hasattr(fitted, "decision_function")
    expected = fitted.decision_function(FEATURES) if margins else fitted.predict_proba(FEATURES)[:, 1]
    for fused in (True, False):
        detector = Detector.from_estimator(fitted, SKIMAGE, device=device, fused=fused)
        assert_close(window_scores(detector), expected, 1e-4)
        assert detector.settings.threshold == (0 if margins else 0.5)
        if fused and estimator in LINEAR:
            assert detector.weights.shape == (SKIMAGE.length,)
        else:
            with pytest.raises(ValueError, match="not plain weights"):
                detector.save("never.safetensors")


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("padding", [0, 5])
def test_the_skimage_pyramid(dtype, padding, tuned_device):
    image = photo(size=(130, 141)).astype(dtype)
    detector = random_detector(SKIMAGE, threshold=-np.inf, overlap=1, min_size=25, scale_step=1.7, padding=padding)
    found, expected = (detector.replace(device=each).detect(image) for each in (tuned_device, "numpy"))
    order, expected_order = (np.lexsort([each.scores.round(2), *each.xyxy.T]) for each in (found, expected))
    assert_close(found.xyxy[order], expected.xyxy[expected_order], 0)
    assert_close(found.scores[order], expected.scores[expected_order], 1e-4)
    assert np.ptp(found.xyxy[:, 1::2], axis=1).max() > 100


def test_a_skimage_model_is_saved_with_its_preprocessing(tmp_path):
    detector = random_detector(HOG.skimage(32, 8, 4, 2, "L1", transform_sqrt=True, grey=True), threshold=-0.3)
    detector.save(tmp_path / "model.safetensors")
    loaded = Detector.load(tmp_path / "model.safetensors")
    assert loaded.hog == detector.hog
    assert_same_detections(loaded.detect(IMAGE), detector.detect(IMAGE))


def test_cumls_estimators_get_features_on_the_device(gpu):
    class Classifier:
        __module__ = "cuml.svm"

        def decision_function(self, features):
            seen.append(type(features))
            return (features if isinstance(features, np.ndarray) else gpu.download(features))[:, 0]

    seen = []
    assert_close(window_scores(Detector.from_estimator(Classifier(), SKIMAGE, device="cuda")), FEATURES[:, 0], 1e-5)
    assert seen[1:] == [gpu.array_type]


EXAMPLE = ROOT / "docs/examples/faces.py"


def test_the_face_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faces = skimage.transform.resize(skimage.data.lfw_subset()[:100], (100, 62, 47))
    runpy.run_path(EXAMPLE)["main"](faces, negatives=300)
    assert (tmp_path / "astronaut-face.png").exists()


@pytest.mark.thorough
def test_the_face_example_finds_one_face(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(EXAMPLE)
    [box] = example["main"](example["read_faces"](data / "faces/crops")).xyxy
    assert iou(box, (48, 30, 95, 92)) > 0.6


CROPS, IS_OBJECT = 100 + noise((40, 32, 32)) // 8, np.arange(40) < 20
CROPS[IS_OBJECT, 8:24, 8:24] += 100
SMALL = HOG.dalal_triggs(32)


@pytest.mark.parametrize(
    ("names", "label"),
    [
        *((names, "it") for names in [("car", "notcar"), ("face", "non-face"), ("cat", "other"), ("ant", "bg")]),
        *((names, "it") for names in [("pos", "neg"), ("notebook", "desk"), ("nose", "background"), (1, 0)]),
        (("cat", "dog"), "cat"),
    ],
)
@pytest.mark.parametrize(("classifier", "fused"), [(LinearSVC, True), (LinearSVC, False), (GaussianNB, False)])
def test_the_object_is_the_class_that_was_meant(names, label, classifier, fused):
    fitted = classifier().fit(SMALL.describe(CROPS, device="numpy"), np.where(IS_OBJECT, *names))
    detector = Detector.from_estimator(fitted, SMALL, label=label, fused=fused, device="numpy", padding=0)
    assert [len(detector.detect(CROPS[n])) for n in (0, -1)] == [1, 0]


@pytest.mark.parametrize("trained", [CROPS, CROPS / 255], ids=["bytes", "floats"])
def test_a_pipeline_gets_crops_in_the_range_that_it_was_fitted_on(trained):
    means = FunctionTransformer(lambda crops: crops.mean(axis=1))
    pipeline = make_pipeline(make_union(HOGTransformer(device="numpy"), means), RidgeClassifier()).fit(
        trained, IS_OBJECT
    )
    detector = Detector.from_estimator(pipeline, threshold=-99, device="numpy")
    for image in (CROPS[0], CROPS[0] / 255):
        assert_close(detector.detect(image).scores, pipeline.decision_function(trained[:1]), 1e-4)
