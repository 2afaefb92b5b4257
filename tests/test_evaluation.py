"""The measures of a detector."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gpuhog
from gpuhog import Detections, Example
from gpuhog.evaluation import summarise
from gpuhog.evaluation.backgrounds import _score_passed_by
from tests.support import assert_close, photo, run_cli, street


def hits(boxes, scores, labels=None):
    return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), labels or ["a"] * len(scores))


@pytest.mark.parametrize("seed", range(4))
def test_ap_equals_pycocotools(seed):
    random, examples, found, objects, results = np.random.default_rng(seed), [], [], [], []
    for image in range(12):
        corners = random.uniform(0, 200, (random.integers(7), 2))
        boxes = np.hstack([corners, corners + random.uniform(20, 90, corners.shape)])
        examples.append(Example("", boxes, random.choice(["a", "b"], len(boxes)), random.random(len(boxes)) < 0.2))
        near = np.tile(boxes, (2, 1)) + random.uniform(-9, 9, (2 * len(boxes), 4))
        found.append(hits(near, np.sort(random.random(len(near)))[::-1], random.choice(["a", "b"], len(near)).tolist()))

        def entry(box, label, image=image, **more):
            x, y, width, height = map(float, (*box[:2], *(box[2:] - box[:2])))
            return {
                "image_id": image,
                "category_id": ord(label),
                "bbox": [x, y, width, height],
                "area": width * height,
            } | more

        last = examples[-1]
        objects += [
            entry(box, label, iscrowd=int(flag))
            for box, label, flag in zip(boxes, last.labels, last.ignored, strict=True)
        ]
        results += [entry(box, label, score=float(score)) for box, score, label in found[-1]]
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": n} for n in range(12)], "categories": [{"id": 97}, {"id": 98}]}
    truth.dataset["annotations"] = [each | {"id": n} for n, each in enumerate(objects, 1)]
    truth.createIndex()
    expected = COCOeval(truth, truth.loadRes(results), "bbox")
    expected.evaluate()
    expected.accumulate()
    expected.summarize()
    result = summarise(examples, found, {"a": "a", "b": "b"}, 0)
    assert result.ap50 > 0.1
    assert_close([result.ap, result.ap50, result.ap75], expected.stats[:3], 1e-6)


def test_a_worked_case():
    """Best first: right, in an ignored box, a duplicate, right with an IoU of 0.8, and false."""
    truth = Example("", [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 90, 30]], "a", [0, 0, 0, 1])
    found = hits([[0, 0, 10, 10], [60, 0, 70, 10], [0, 0, 10, 9], [20, 0, 30, 8], [99, 0, 109, 9]], [5, 4, 3, 2, 1])
    result = summarise([truth, Example("")], [found, hits([], [])], {"a": "a"}, 1.5)
    assert_close([result.objects, result.precision, result.recall, result.iou], [3, 2 / 3, 2 / 3, 0.9], 1e-6)
    # One false box is 0.5 an image, which two of the nine rates allow.
    assert_close(result.log_average_miss_rate, ((2 / 3) ** 7 * (1 / 3) ** 2) ** (1 / 9), 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_no_threshold_has_a_better_f1_than_the_best(seed):
    random, boxes = np.random.default_rng(seed), np.float32([[10 * n, 0, 10 * n + 9, 9] for n in range(16)])
    labels, is_true = ["a", "b"] * 8, np.append([True, True], random.random(14) < 0.5)
    truth = Example("", boxes[is_true], np.array(labels)[is_true])
    scores = np.sort(random.integers(-5, 9, 16) / 7)[::-1]  # some are equal

    def at(threshold):
        return summarise([truth], [hits(boxes, scores, labels)], {"a": "a", "b": "b"}, threshold)

    def f1(figures):
        return 2 * figures.precision * figures.recall / max(figures.precision + figures.recall, 1e-9)

    results = [at(score - 0.001) for score in set(scores)]
    assert_close(f1(at(results[0].best_threshold)), max(map(f1, results)), 1e-9)
    own = at(results[0].labels["b"].best_threshold).labels["b"]
    assert_close(f1(own), max(f1(each.labels["b"]) for each in results), 1e-9)


def test_no_hits_score_zero():
    result = summarise([Example("", [0, 0, 9, 9], "a")], [hits([], [])], {"a": "a"}, 0)
    assert result.ap == 0
    assert result.ap50 == 0
    assert result.recall == 0
    assert result.log_average_miss_rate == 1


def test_a_crowd_of_more_than_100():
    boxes = [[10 * n, 0, 10 * n + 9, 9] for n in range(150)]
    assert summarise([Example("", boxes, "a")], [hits(boxes, -np.arange(150))], {"a": "a"}, 0).ap > 0.999


@pytest.mark.parametrize("count", [0.5, 5, 50])
def test_the_suggested_threshold_passes_the_wanted_count(count):
    scores = -1 - 0.1 * np.log(np.arange(0.5, 1000) / 1000)
    assert_close(_score_passed_by(count, scores), -1 - 0.1 * np.log(count / 1000), 0.02)


def test_labels_pair_by_name():
    examples = [Example(street(), [[85, 40, 155, 210], [0, 0, 30, 30]], ["Person", "cat"])]
    assert list(gpuhog.evaluate(examples, "person").labels) == ["Person"]
    assert gpuhog.evaluate(examples, "person", label="CAT").ap50 == 0
    with pytest.raises(ValueError, match="label="):
        gpuhog.evaluate(examples, "face")


def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    Image.fromarray(photo("coffee", (300, 400))).save("empty/a.png")
    Image.fromarray(street()).save("a.png")
    box = "<box left='88' top='40' width='64' height='170'><label>$x^$</label></box>"
    (tmp_path / "a.xml").write_text(f"<dataset><images><image file='a.png'>{box}</image></images></dataset>")
    result = json.loads(run_cli("evaluate", "a.xml", "--json", "--backgrounds", "empty", "--plot", "pr.png").stdout)
    assert result["objects"] == 1
    assert round(result["ap50"], 6) == 1
    assert result["false_boxes_per_megapixel"] == 0
    assert {"ap", "ap75", "log_average_miss_rate", "suggested_threshold"} < set(result)
    assert Image.open("pr.png").size == (600, 500)
    assert "AP50" in run_cli("evaluate", "a.xml").stdout


@pytest.mark.parametrize(("as_difficult", "precision"), [(False, 1), (True, 0.5)])
def test_a_difficult_object_forgives_only_boxes_that_fit_it(as_difficult, precision):
    """Best first: a tiny box inside the ignored one, two that fit it, and one on the object."""
    truth = Example("", [[0, 0, 10, 10], [50, 0, 90, 40]], "a", [False, True], ignored_as_difficult=as_difficult)
    found = hits([[60, 10, 65, 15], [50, 0, 90, 40], [50, 0, 90, 30], [0, 0, 10, 10]], [4, 3, 2, 1])
    result = summarise([truth], [found], {"a": "a"}, 0)
    assert_close([result.precision, result.ap50, result.ap, result.recall], [precision] * 3 + [1], 1e-6)
