"""A threshold for each label, and searching for only some labels."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

import gpuhog
from gpuhog import HOG, Detector, Example
from tests.support import assert_same_detections, assert_similar_detections, photo, refined_detector, run_cli

SMALL, IMAGE = HOG.dalal_triggs((24, 16), cell=4), photo("coffee", (40, 72))
KINDS = {"network": {}, "regression": {"units": 0}, "format 1": {"format_1": True}, "plain": {}}


def two_labels(device="numpy", kind="network"):
    """Its templates are "a", "a" and "b". The second stage has room for all the candidates."""
    detector = refined_detector(SMALL, device, templates=3, scale_step=1.5, **KINDS[kind])
    return detector.replace(refine=kind != "plain", stride=8)


def only(found, label):
    return found[np.isin(found.labels, [label])]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("a.png")
    two_labels().save("model.safetensors")


@pytest.mark.parametrize("kind", KINDS)
def test_a_label_alone_gets_the_boxes_that_it_has_among_all(device, kind):
    detector = two_labels(device, kind)
    every = detector.detect(IMAGE)
    for number, label in enumerate(detector.labels):
        found = detector.detect(IMAGE, labels=[label])
        assert_similar_detections(found, only(every, label), pixels=0.01)
        assert set(found.class_id) == {number}
    assert len(detector.replace(labels="b").model.query.templates) == 1


@pytest.mark.parametrize("kind", ["network", "plain"])
def test_each_label_gets_the_boxes_of_its_own_threshold(device, kind):
    detector = two_labels(device, kind).replace(prefer_larger=2.0)
    high = float(np.mean(only(detector.detect(IMAGE), "a").scores[:2]))
    [found] = detector.detect_many([IMAGE], threshold={"a": high})
    assert_similar_detections(only(found, "a"), only(detector.detect(IMAGE, high), "a"), pixels=0.01)
    assert_similar_detections(only(found, "b"), only(detector.detect(IMAGE), "b"), pixels=0.01)
    assert only(detector.detect(IMAGE), "a").scores.min() < high <= only(found, "a").scores.min()


def test_they_are_settings_like_the_others(tmp_path):
    detector = two_labels().replace(threshold={"b": 0.1}, labels=["b"])
    assert detector.settings.threshold == {"a": -1, "b": 0.1}
    assert detector.settings.labels == ("b",)
    detector.save(tmp_path / "model")
    for copy in (Detector.load(tmp_path / "model", "numpy"), pickle.loads(pickle.dumps(detector))):
        assert copy.settings == detector.settings
        assert_same_detections(copy.detect(IMAGE), detector.detect(IMAGE))
    assert detector.replace(threshold=-1, labels=detector.labels).settings == two_labels().settings
    renamed = detector.replace(label=["x", "x", "y"]).settings
    assert renamed.threshold == {"x": -1, "y": 0.1}
    assert renamed.labels == ("y",)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["a", "c"]}, "no label 'c': it finds 'a', 'b'"),
        ({"threshold": {"c": 0}}, "no label 'c': it finds 'a', 'b'"),
        ({"threshold": {"a": np.nan}}, "the threshold of 'a' must be a number"),
        ({"labels": []}, "is empty"),
    ],
)
def test_wrong_values_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        two_labels().detect(IMAGE, **settings)


def test_the_command_line(folder):
    command = "detect", "a.png", "--model", "model.safetensors", "--device", "numpy"
    for flags, settings in [
        ("--labels b", {"labels": "b"}),
        ("--labels a,b --threshold a=9 --threshold -0.5", {"threshold": {"a": 9, "b": -0.5}}),
        ("--threshold a=-0.5,b=9", {"threshold": {"a": -0.5, "b": 9}}),
    ]:
        labels = json.loads(run_cli(*command, *flags.split()).stdout)["labels"]
        assert len(set(labels)) == 1
        assert labels == two_labels().detect(IMAGE, **settings).labels
    for flags, message in [
        ("--labels c", "no label 'c'"),
        ("--threshold 0,5", "takes one value"),
        ("--threshold a=1 --threshold a=2", "takes one value"),
        ("--threshold a", "LABEL=0.1"),
    ]:
        assert message in run_cli(*command, *flags.split(), status=2).stderr


def test_a_job_is_resumed_only_as_it_began(folder):
    def job(**settings):
        return gpuhog.detect_files("a.png", "found.jsonl", two_labels(), resume=True, **settings)

    assert job(threshold={"a": 0.5}, labels="b").boxes
    assert job(threshold={"a": 0.5}, labels="b").skipped_files == 1
    with pytest.raises(ValueError, match="started as a search for b"):
        job(threshold={"a": 0.5})
    with pytest.raises(ValueError, match="started with threshold"):
        job(threshold={"a": 0.4}, labels="b")
    assert gpuhog.convert("found.jsonl", "found.csv", threshold=-1).boxes


def test_evaluate_takes_them_and_its_best_thresholds_can_be_given_back():
    detector = two_labels()
    found = detector.detect(IMAGE)
    best = [only(found, label)[:1] for label in detector.labels]
    truth = [Example(IMAGE, np.vstack([each.xyxy for each in best]), detector.labels)]
    thresholds = {label: each.best_threshold for label, each in gpuhog.evaluate(truth, detector).labels.items()}
    result = gpuhog.evaluate(truth, detector, threshold=thresholds)
    assert result.precision == 1
    assert result.recall == 1
    assert result.to_dict()["threshold"] == thresholds
    assert list(gpuhog.evaluate(truth, detector, labels="b").labels) == ["b"]
