"""`HOGTransformer`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import gpuhog
from gpuhog import HOG, Detector
from gpuhog.sklearn import HOGTransformer
from tests.support import assert_close, noise


@pytest.fixture
def squares():
    crops = 100 + noise((60, 32, 32)) // 8
    crops[::2, 8:24, 8:24] += 100
    return crops, np.arange(60) % 2 == 0


def test_the_transformer_in_a_search(squares):
    pipeline = make_pipeline(gpuhog.sklearn.HOGTransformer(), LinearSVC())
    search = GridSearchCV(pipeline, {"hogtransformer__orientations": [4, 8]}, cv=2).fit(*squares)
    assert pickle.loads(pickle.dumps(search)).score(*squares) == search.best_score_ == 1
    detector = Detector.from_estimator(search)
    assert detector.hog == HOG.skimage(32, search.best_params_["hogtransformer__orientations"])
    assert_close(detector.detect(squares[0][0]).scores, search.decision_function(squares[0][:1]), 1e-5)


def test_the_transformers_inputs(squares):
    make, crops = gpuhog.sklearn.HOGTransformer, squares[0]
    expected = HOG.skimage(32).describe(crops)
    assert_close(clone(make()).fit_transform(list(crops)), expected, 0)
    assert_close(make(image_shape=(32, 32)).transform(crops.reshape(60, -1)), expected, 0)
    assert_close(make().fit_transform(crop for crop in crops), expected, 0)
    assert_close(make().transform(iter(crops)), expected, 0)
    assert_close(make(image_shape=(32, 32)).fit_transform(map(np.ravel, crops)), expected, 0)
    assert_close(make(channel_axis=1).fit_transform(crops[:, None]), expected, 0)
    assert_close(clone(make(HOG.dalal_triggs(32))).fit_transform(crops), HOG.dalal_triggs(32).describe(crops), 0)
    assert len(make().fit(crops).get_feature_names_out()) == expected.shape[1]
    with pytest.raises(ValueError, match="image_shape"):
        make().fit(crops.reshape(60, -1))
    with pytest.raises(ValueError, match="window's size"):
        make().fit(crops).transform(crops[:, 1:])
    with pytest.raises(ValueError, match="either"):
        make(HOG.dalal_triggs(32), orientations=4).fit(crops)


SMALL = HOG.dalal_triggs(32)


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
