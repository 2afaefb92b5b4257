"""Features of each channel apart, and pipelines that take crops."""

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC

import gpuhog
from gpuhog import HOG, Detector, Index
from gpuhog.features import channels as channels_module
from gpuhog.sklearn import HOGTransformer
from tests.support import (
    assert_close,
    assert_same_detections,
    noise,
    photo,
    random_detector,
    random_weights,
    run_cli,
    shapes_scene,
    skimage_windows,
)

WINDOW, IMAGE = (30, 26), photo(size=(46, 54))
APART = HOG.skimage(WINDOW, cells_per_block=2, per_channel=True)


def windows_of(image):
    views = np.lib.stride_tricks.sliding_window_view(image, WINDOW, (0, 1))[::4, ::4]
    return np.moveaxis(views, (-2, -1), (2, 3)).reshape(-1, *WINDOW, *image.shape[2:])


def expected_windows(image):
    planes = np.moveaxis(np.atleast_3d(image), 2, 0)
    return np.concatenate([skimage_windows(plane, WINDOW, 4, cells_per_block=(2, 2)) for plane in planes], axis=2)


def window_scores(detector, image=IMAGE):
    found = detector.detect(image, -np.inf, stride=4, overlap=1, max_size=30)
    return found.scores[np.lexsort(found.xyxy.T[:2])]


CROPS, FEATURES = windows_of(IMAGE), expected_windows(IMAGE).reshape(-1, APART.length)
LABELS = np.arange(len(CROPS)) % 3 == 0


@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0], noise((34, 38, 5))], ids=["rgb", "grey", "five"])
def test_features_equal_scikit_images_of_each_channel(image, device):
    expected, crops = expected_windows(image), windows_of(image)
    rows = expected.reshape(len(crops), -1)
    assert_close(APART.windows(image, 4, device), expected, 1e-5)
    assert_close(np.vstack([part for _, part in APART.iter_windows(image, 4, device, chunk=9)]), rows, 1e-5)
    assert_close(APART.describe(list(crops), device), rows, 1e-5)
    planes = np.moveaxis(crops.reshape(*crops.shape[:3], -1), 3, 1).copy()
    grid = APART.describe(planes, device, channel_axis=1, feature_vector=False)
    assert_close(grid, rows.reshape(len(rows), -1, 2, 2, 2, 2, 9), 1e-5)
    assert APART.describe(crops[:0], device).shape == (0, rows.shape[1])


def test_arrays_on_a_gpu(gpu):
    with gpu.active():
        crops, image = gpu.upload(CROPS.copy()), gpu.upload(IMAGE)
        assert_close(gpu.download(APART.describe(crops)), FEATURES, 1e-5)
        assert_close(gpu.download(APART.windows(image, 4)), expected_windows(IMAGE), 1e-5)
    linear, pipeline = random_detector(APART), make_pipeline(FunctionTransformer(means), SVC()).fit(CROPS, LABELS)
    for detector in (linear, Detector.from_estimator(pipeline, window=WINDOW)):
        assert_close(window_scores(detector, image), window_scores(detector.replace(device="cpu")), 1e-4)


@pytest.mark.parametrize(
    "estimator", [make_pipeline(StandardScaler(), LogisticRegression()), SVC()], ids=["lin", "rbf"]
)
def test_detectors_score_as_their_estimators(estimator, device, monkeypatch):
    fitted = clone(estimator).fit(FEATURES, LABELS)
    detector = Detector.from_estimator(fitted, APART, device=device)
    assert_close(window_scores(detector), fitted.decision_function(FEATURES), 1e-4)
    monkeypatch.setattr(channels_module, "_SCORES_AT_ONCE", 17)
    assert_close(window_scores(detector), fitted.decision_function(FEATURES), 1e-4)


def test_several_templates_on_a_pyramid(tuned_device):
    weights = [random_weights(APART.length, seed) for seed in range(2)]
    detector = Detector(APART, weights, [0.1, 0.2], label=["a", "b"], box=(3, 3, 23, 27), scale_step=1.5)
    found, expected = (detector.replace(device=each).detect(photo(size=(80, 90))) for each in (tuned_device, "numpy"))
    assert set(expected.labels) == {"a", "b"}
    assert_same_detections(found, expected, 1e-4)


def test_files(tmp_path):
    detector = random_detector(APART, threshold=-9)
    detector.save(tmp_path / "model.safetensors")
    loaded = Detector.load(tmp_path / "model.safetensors")
    assert loaded.hog == APART != HOG.skimage(WINDOW, cells_per_block=2)
    assert loaded.draw_weights().height == 3 * random_detector(HOG(APART.descriptor)).draw_weights().height
    assert APART.draw(IMAGE).size == HOG(APART.descriptor).draw(IMAGE).size

    (folder := tmp_path / "crops").mkdir()
    crop, grey = CROPS[0], CROPS[0, ..., 0]
    Image.fromarray(crop).convert("RGBA").save(folder / "colour.png")
    Image.fromarray(grey).save(folder / "grey.png")
    assert_same_detections(loaded.detect(folder / "colour.png"), detector.detect(crop))
    for image in (grey, folder / "grey.png"):
        assert_same_detections(loaded.detect(image), detector.detect(np.dstack([grey] * 3)))
    run_cli("features", folder, "-o", tmp_path / "f.npy", "--size", "30x26", "--block", 2, "--per-channel")
    assert_close(np.load(tmp_path / "f.npy"), APART.describe([crop, np.dstack([grey] * 3)]), 0)
    assert gpuhog.heatmap(IMAGE, loaded)
    assert Index(APART).store.signature.length == APART.length


def test_the_transformer_counts_the_channels():
    five = noise((len(LABELS), *WINDOW, 5))
    for transformer in (HOGTransformer(cells_per_block=2, per_channel=True), HOGTransformer(APART)):
        assert_close(transformer.fit_transform(CROPS), FEATURES, 1e-5)
        pipeline = make_pipeline(clone(transformer), LinearSVC()).fit(five, LABELS)
        assert len(pipeline[0].get_feature_names_out()) == APART.length // 3 * 5
        assert_close(
            window_scores(Detector.from_estimator(pipeline), five[0]), pipeline.decision_function(five[:1]), 1e-4
        )


def test_wrong_channels():
    for attempt, message in [
        (lambda: HOG.skimage(per_channel=True, grey=True), "choose"),
        (lambda: APART.describe([CROPS[0], CROPS[0, ..., 0]]), "same number of channels"),
        (lambda: random_detector(APART).detect(noise((40, 40, 5))), "5 channels"),
        (lambda: gpuhog.train([shapes_scene(0)], hog=APART), "from_estimator"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def means(crops):
    return crops.reshape(len(crops), 6, -1).mean(axis=2) / 255


def union(**options):
    return make_union(FunctionTransformer(means), HOGTransformer(cells_per_block=2, **options))


def green(crops):
    return crops[..., 1]


PIPELINES = {
    "union": (make_pipeline(union(per_channel=True), StandardScaler(), LinearSVC()), CROPS, None),
    "search": (GridSearchCV(make_pipeline(union(), LinearSVC()), {"linearsvc__C": [1, 2]}, cv=2), CROPS, None),
    "converted first": (make_pipeline(FunctionTransformer(green), union(), SVC()), CROPS, None),
    "channels first": (make_pipeline(union(channel_axis=1), SVC()), CROPS.transpose(0, 3, 1, 2), None),
    "image_shape": (make_pipeline(union(image_shape=(*WINDOW, 3)), SVC()), CROPS.reshape(len(CROPS), -1), None),
    "no HOG": (make_pipeline(FunctionTransformer(means), GaussianNB()), CROPS, WINDOW),
    "flattened": (make_pipeline(PCA(4), SVC()), CROPS.reshape(len(CROPS), -1), WINDOW),
    "linear in pixels": (LinearSVC(), CROPS.reshape(len(CROPS), -1), (*WINDOW, 3)),
}


@pytest.mark.parametrize(("estimator", "samples", "window"), PIPELINES.values(), ids=PIPELINES)
def test_pipelines_that_take_crops(estimator, samples, window, monkeypatch):
    monkeypatch.setattr("gpuhog.features.planning._CHUNK_VALUES", 7 * CROPS[0].size)
    fitted = clone(estimator).fit(samples, LABELS)
    margins = hasattr(fitted, "decision_function")
    expected = fitted.decision_function(samples) if margins else fitted.predict_proba(samples)[:, 1]
    assert_close(window_scores(Detector.from_estimator(fitted, window=window)), expected, 1e-5)


def test_crops_have_the_pixels_of_the_descriptors_pyramid():
    image = photo(size=(130, 141)) / 255
    pipeline = make_pipeline(HOGTransformer(), LinearSVC()).fit(CROPS / 255, LABELS)
    options = {"threshold": -9, "min_size": 20, "scale_step": 1.7, "box": (2, 2, 24, 28)}
    by_crops, fused = (Detector.from_estimator(pipeline, window=each, **options) for each in (WINDOW, None))
    assert_same_detections(by_crops.detect(image), fused.detect(image), 1e-4)


def test_grey_and_colour_crops():
    grey, colour = IMAGE[..., 0], make_pipeline(union(), SVC()).fit(CROPS, LABELS)
    expected = colour.decision_function(windows_of(np.dstack([grey] * 3)))
    assert_close(window_scores(Detector.from_estimator(colour), grey), expected, 1e-5)
    plain = make_pipeline(union(), SVC()).fit(windows_of(grey), LABELS)
    assert_close(window_scores(Detector.from_estimator(plain), grey), plain.decision_function(windows_of(grey)), 1e-5)
    with pytest.raises(ValueError, match="3 channels"):
        Detector.from_estimator(plain).detect(IMAGE)
    with pytest.raises(ValueError, match="leave `window` out"):
        Detector.from_estimator(plain, window=40)
    with pytest.raises(TypeError, match="window="):
        Detector.from_estimator(make_pipeline(FunctionTransformer(means), SVC()).fit(CROPS, LABELS))
