"""Train the built-in person model: python recipes/person.py DATA gpuhog/models/person.safetensors

DATA holds people/crops and backgrounds. docs/models.md describes them, and says how the constants were chosen.
"""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.svm import LinearSVC

from gpuhog import HOG, Detector
from gpuhog.io import images

DESCRIPTOR = HOG.dalal_triggs(bins=12)
MARGIN = 16  # between the window and the edge of a crop
HEIGHT = 96  # of the person in the window
WIDTH = 0.41 * HEIGHT  # a pedestrian's mean shape: Dollar, Wojek, Schiele and Perona, 2012
BOX = (32 - WIDTH / 2, 64 - HEIGHT / 2, 32 + WIDTH / 2, 64 + HEIGHT / 2)
C = 0.003
OVERLAP = 0.65
HARD_ROUNDS = 3
NEGATIVES_PER_BACKGROUND = 5  # in each round
NEGATIVES_PER_CROP = 8
FALSE_BOXES_PER_MEGAPIXEL = 0.9  # about the rate of OpenCV's people detector


def read_folder(folder: Path) -> list[np.ndarray]:
    return [next(images.read_frames(path)).pixels for path in images.find(str(folder))]


def jittered(crop: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shifted and scaled by as much as a person can fall between two windows of a scan."""
    scale, middle = np.exp(random.uniform(-0.03, 0.03)), np.array(crop.shape[1::-1]) / 2
    x, y = middle * (1 - scale) + random.uniform(-3, 3, 2)
    picture = Image.fromarray(crop)
    matrix = (scale, 0, x, 0, scale, y)
    return np.asarray(picture.transform(picture.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC))


def at_an_edge(crop: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As a scan sees a person whose head or feet, or both, touch the edge of a photo: mirrored beyond it."""
    cuts = np.array([(1, 0), (0, 1), (1, 1)])[random.integers(3)] * (
        (len(crop) - HEIGHT) // 2 - random.integers(0, 5, 2)
    )
    return np.pad(crop[cuts[0] : len(crop) - cuts[1]], [cuts, (0, 0), (0, 0)], mode="reflect")


def positives(crops: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """The middle window of each view of each crop, with its real neighbours as in a scan."""
    views = [view for crop in crops for view in (crop, crop[:, ::-1])]
    views += [jittered(at_an_edge(view, random) if random.random() < 0.5 else view, random) for view in views]
    return np.array([DESCRIPTOR.windows(view, MARGIN)[1, 1] for view in views])


def negatives(
    detector: Detector, photo: np.ndarray, taken: set[int], random: np.random.Generator, limbs: bool = False
) -> np.ndarray:
    """The features of a photo's best-scoring windows inside the SVM's margin that are not yet `taken`.

    With `limbs`, the photo is a crop, and the windows are those that hold only a part of its person.
    """
    search = (detector.replace(min_size=36, max_size=66) if limbs else detector.replace(min_size=80)).search()
    job = search.prepare(photo)
    [hits] = search.backend.detect([job], search.model.template, -1)
    ranked = hits.windows[np.lexsort([random.random(len(hits.scores)), -hits.scores])]
    if limbs:
        levels, corners = job.plan.locate(ranked)
        middles = (corners + np.divide(DESCRIPTOR.window, 2)) / job.plan.level_sizes[levels]
        ranked = ranked[np.all(np.abs(middles - 0.5) * photo.shape[:2] < (HEIGHT / 2, 16), axis=1)]
    new = ranked[~np.isin(ranked, list(taken))][: NEGATIVES_PER_CROP if limbs else NEGATIVES_PER_BACKGROUND]
    taken.update(new.tolist())
    return search.backend.describe(job.image[None], job.plan.only(new))[0]


def train(crops: Sequence[np.ndarray], backgrounds: Sequence[np.ndarray]) -> Detector:
    random = np.random.default_rng(0)
    features = [positives(crops, random)]
    mines = [(view, set[int](), False) for photo in backgrounds for view in (photo, photo[:, ::-1])]
    mines += [(crop, set[int](), True) for crop in crops]
    detector = Detector(DESCRIPTOR, np.zeros(DESCRIPTOR.length), box=BOX)  # all ties, so the first negatives are random
    for _ in range(1 + HARD_ROUNDS):
        features += [negatives(detector, photo, taken, random, limbs) for photo, taken, limbs in mines]
        labels = np.arange(sum(map(len, features))) < len(features[0])
        svm = LinearSVC(C=C, class_weight={True: 0.5, False: 1}, intercept_scaling=10, dual=True, random_state=0)
        svm.fit(np.concatenate(features), labels)
        detector = Detector.from_estimator(svm, DESCRIPTOR, box=BOX, label="person", overlap=OVERLAP)
        print(f"{labels.sum()} positives, {(~labels).sum()} negatives", file=sys.stderr)
    return detector


def threshold(detector: Detector, backgrounds: Sequence[np.ndarray]) -> float:
    """The score that false boxes pass at the wanted rate, in photos that training has not seen."""
    scores = np.concatenate([found.scores for found in detector.detect_many(backgrounds, threshold=-1)])
    allowed = round(FALSE_BOXES_PER_MEGAPIXEL * sum(photo.shape[0] * photo.shape[1] for photo in backgrounds) / 1e6)
    return math.ceil(np.sort(scores)[-allowed - 1] * 20) / 20


def main(data: Path, output: Path) -> None:
    crops, backgrounds = read_folder(data / "people/crops"), read_folder(data / "backgrounds")
    detector = train(crops, [photo for n, photo in enumerate(backgrounds) if n % 5])
    detector = detector.replace(threshold=threshold(detector, backgrounds[::5]))
    detector.save(output)
    print(f"threshold {detector.settings.threshold:g}; saved {output}", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
