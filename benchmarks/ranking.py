"""How well the descriptors of `Index` rank, beside raw 8x8 pixels. `GPUHOG_DATA` must name the labelled photos.

None of these images were used to choose the descriptors.
"""

import os
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image
from sklearn.metrics import average_precision_score, pairwise_distances

from benchmarks import turntable
from gpuhog import Index


def mean_ap(vectors: np.ndarray, classes: np.ndarray) -> float:
    distances, others = pairwise_distances(vectors), ~np.eye(len(vectors), dtype=bool)
    queries = zip(classes[:, None] == classes, distances, others, strict=True)
    return float(np.mean([average_precision_score(same[rest], -row[rest]) for same, row, rest in queries]))


def report(title: str, images: list[np.ndarray], classes: np.ndarray) -> None:
    small = [np.ravel(Image.fromarray(image).resize((8, 8), Image.Resampling.BILINEAR)) for image in images]
    figures = [f"8x8 pixels {mean_ap(np.array(small, np.float32), classes):.3f}"]
    for preset in ("compact", "general"):
        index = Index(preset)
        index.add(images)
        figures.append(f"{preset} {index.evaluate(classes=classes).mean_ap:.3f}")
    print(f"{title}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    photos = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket", "retina")]
    objects, numbers = turntable.views(photos, objects=24, seed=1)
    report("Objects on a turntable", list(objects), numbers)
    report("The same in grey", [np.asarray(Image.fromarray(each).convert("L")) for each in objects], numbers)

    paths = [
        path for n in range(21, 41) for path in sorted(Path(os.environ["GPUHOG_DATA"], f"retrieval/s{n}").iterdir())
    ]
    faces, people = [np.asarray(Image.open(path)) for path in paths], np.array([path.parent.name for path in paths])
    report("The last 20 people of ORL", faces, people)
    random = np.random.default_rng(1)
    relit = [255 * (face / 255) ** random.uniform(0.8, 1.25) * random.uniform(0.6, 1.1) for face in faces]
    report("The same, each with another exposure", [each.clip(0, 255).astype(np.uint8) for each in relit], people)
