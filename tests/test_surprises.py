"""What users do who have not read the manual: it works, or the message says what to do."""

import gc
import threading
import weakref

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_info, threadpool_limits

import gpuhog
from gpuhog import HOG, Detector, blas
from gpuhog.sklearn import HOGTransformer
from tests.support import assert_close, noise, photo, shapes_scene

CROPS, IS_OBJECT = 100 + noise((40, 32, 32)) // 8, np.arange(40) < 20
CROPS[IS_OBJECT, 8:24, 8:24] += 100
SMALL = HOG.dalal_triggs(32)


@pytest.mark.parametrize("call", [Detector.detect, Detector.detect_many])
@pytest.mark.parametrize("misplaced", [{"threads": 1}, {"device": "cpu"}])
def test_hardware_belongs_to_load(call, misplaced):
    with pytest.raises(TypeError, match=r"Detector\.load"):
        call(Detector.load("face"), photo(), **misplaced)


@pytest.mark.parametrize("form", [np.array, list])
def test_a_batch_with_its_channels_first_is_told_about_channel_axis(form):
    calls = [SMALL.describe, HOG.skimage(32).describe, HOGTransformer().fit, HOGTransformer(SMALL).fit_transform]
    for call in [*calls, lambda batch: list(Detector.load("face").detect_many(batch))]:
        with pytest.raises(ValueError, match="channel_axis=1"):
            call(form(noise((5, 3, 32, 32))))


@pytest.mark.parametrize("odd", [0, 7])
def test_an_image_of_another_size_is_named(odd):
    images = [noise((33 if n == odd else 32, 32)) for n in range(9)]
    for call in (HOGTransformer().fit_transform, SMALL.describe):
        with pytest.raises(ValueError, match=rf"image {odd} is \(33, 32\)"):
            call(images)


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


def test_a_model_goes_with_its_detector():
    detector = Detector.load("face", device="cpu")
    detector.detect(photo("astronaut", (400, 400)), min_size=80)
    parts = [weakref.ref(part) for part in (detector.model, detector.model.scorer, detector.model.refiner)]
    del detector
    gc.collect()
    assert [part() for part in parts] == [None] * 3


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no setting for its threads")
        yield


def test_training_on_one_thread_holds_blas_to_one(two_blas_threads):
    seen = set()
    scenes = [shapes_scene(seed) for seed in range(3)]
    gpuhog.train(scenes, hog=SMALL, C=0.1, regression=False, threads=1, progress=lambda *_: seen.update(blas_threads()))
    assert seen == {1}
    assert blas_threads() == {2}


def test_limits_that_overlap_leave_blas_as_it_was(two_blas_threads):
    entered, may_leave = threading.Event(), threading.Event()

    def outlast():
        with blas.limited(1):
            entered.set()
            may_leave.wait()

    other = threading.Thread(target=outlast)
    with blas.limited(1):
        other.start()
        entered.wait()
    may_leave.set()
    other.join()
    assert blas_threads() == {2}
