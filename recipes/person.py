"""Train the built-in person model: python recipes/person.py DATA gpuhog/models/person.safetensors

DATA holds people/crops and backgrounds, which docs/models.md describes. The scenes that the model is measured on play
no part here: every constant comes from the literature or from the crops.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.svm import LinearSVC

from gpuhog import HOG, Detector
from gpuhog.io import images

DESCRIPTOR = HOG.dalal_triggs()
MARGIN = 16  # between the window and the edge of a crop
HEIGHT = 96  # of the person in the window
WIDTH = 0.41 * HEIGHT  # a pedestrian's mean shape: Dollar, Wojek, Schiele and Perona, 2012
BOX = (32 - WIDTH / 2, 64 - HEIGHT / 2, 32 + WIDTH / 2, 64 + HEIGHT / 2)
C = 0.01  # Dalal and Triggs, 2005
ROUNDS = 4
FALSE_BOXES_PER_MEGAPIXEL = 0.5


def read_folder(folder: Path) -> list[np.ndarray]:
    return [next(images.read_frames(path)).pixels for path in images.find(str(folder))]


def positives(crops: Sequence[np.ndarray]) -> np.ndarray:
    """The middle window of each crop and of its mirror image, with its real neighbours as in a scan."""
    return np.array([DESCRIPTOR.windows(view, MARGIN)[1, 1] for crop in crops for view in (crop, crop[:, ::-1])])


def negatives(
    detector: Detector, photos: Sequence[np.ndarray], most: int, seen: set[tuple[int, int]], random: np.random.Generator
) -> np.ndarray:
    """The features of at most `most` new hits in each photo, drawn at random. They are added to `seen`."""
    search, features = detector.search(), []
    for photo in photos:
        job = search.prepare(photo)
        [hits] = search.backend.detect([job], search.model.template, detector.settings.threshold)
        new = [window for window in random.permutation(hits.windows).tolist() if (id(photo), window) not in seen][:most]
        seen.update((id(photo), window) for window in new)
        features.append(search.backend.describe(job.image[None], job.plan.only(np.array(new, int)))[0])
    return np.concatenate(features)


def train(crops: Sequence[np.ndarray], backgrounds: Sequence[np.ndarray]) -> Detector:
    random, seen = np.random.default_rng(0), set()
    features = [positives(crops)]
    mirrored = [photo[:, ::-1] for photo in backgrounds]
    detector = Detector(DESCRIPTOR, np.zeros(DESCRIPTOR.length), box=BOX)  # every window is a hit, so negatives start random
    for _ in range(ROUNDS + 1):
        miner = detector.replace(threshold=-1, min_size=HEIGHT * 2 / 3)
        features.append(negatives(miner, [*backgrounds, *mirrored], 20, seen, random))
        # A window of less than half the person's height holds a limb or a torso: the commonest false box near people.
        features.append(negatives(miner.replace(min_size=HEIGHT / 3, max_size=HEIGHT * 0.45), crops, 2, seen, random))
        labels = np.arange(sum(map(len, features))) < len(features[0])
        svm = LinearSVC(C=C, intercept_scaling=10, dual=True, max_iter=5000, random_state=0)
        svm.fit(np.concatenate(features), labels)
        detector = Detector.from_estimator(svm, DESCRIPTOR, box=BOX, label="person")
        print(f"{labels.sum()} positives, {(~labels).sum()} negatives", file=sys.stderr)
    return detector


def threshold(detector: Detector, backgrounds: Sequence[np.ndarray]) -> float:
    """The score that false boxes pass at the wanted rate, in photos that training has not seen."""
    scores = np.concatenate([found.scores for found in detector.detect_many(backgrounds, threshold=-1)])
    allowed = round(FALSE_BOXES_PER_MEGAPIXEL * sum(photo.shape[0] * photo.shape[1] for photo in backgrounds) / 1e6)
    return float(np.ceil(np.sort(scores)[-allowed - 1] * 20) / 20)


def main(data: Path, output: Path) -> None:
    crops, backgrounds = read_folder(data / "people/crops"), read_folder(data / "backgrounds")
    detector = train(crops, [photo for n, photo in enumerate(backgrounds) if n % 5])
    detector = detector.replace(threshold=threshold(detector, backgrounds[::5]))
    detector.save(output)
    print(f"threshold {detector.settings.threshold:g}; saved {output}", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
