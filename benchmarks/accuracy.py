"""COCO AP of a model on labelled scenes: python -m benchmarks.accuracy ANNOTATIONS.json [MODEL]"""

import contextlib
import io
import sys
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gpuhog import Detector
from gpuhog.io import images


def measure(annotations: Path, detector: Detector, part: slice = slice(None)) -> dict[str, float]:
    """AP over all hits down to a score of -1; precision and recall at the model's threshold and an IoU of 0.5."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        [category], ids = truth.cats, sorted(truth.imgs)[part]
        photos = (
            next(images.read_frames(str(annotations.parent / each["file_name"]))).pixels for each in truth.loadImgs(ids)
        )
        results = [
            {"image_id": image, "category_id": category, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for image, found in zip(ids, detector.detect_many(photos, threshold=-1), strict=True)
            for (x1, y1, x2, y2), score in zip(found.xyxy.tolist(), found.scores.tolist(), strict=True)
        ]
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.params.imgIds = ids
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()

    every_size = [each for each in evaluation.evalImgs[: len(ids)] if each]
    matched = np.concatenate(
        [
            each["dtMatches"][0][(np.array(each["dtScores"]) >= detector.settings.threshold) & ~each["dtIgnore"][0]] > 0
            for each in every_size
        ]
    )
    objects = sum(np.count_nonzero(each["gtIgnore"] == 0) for each in every_size)
    ap, ap50, ap75 = evaluation.stats[:3]
    return {"ap": ap, "ap50": ap50, "ap75": ap75, "precision": matched.mean(), "recall": matched.sum() / objects}


if __name__ == "__main__":
    model = Detector.load(sys.argv[2] if len(sys.argv) > 2 else "person")
    for title, scenes in {"all": slice(None), "odd": slice(0, None, 2), "even": slice(1, None, 2)}.items():
        figures = measure(Path(sys.argv[1]), model, scenes)
        print(f"{title:<6}" + "  ".join(f"{name} {value:.3f}" for name, value in figures.items()))
