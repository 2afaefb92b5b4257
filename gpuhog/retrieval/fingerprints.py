"""Short vectors that tell one filled-in form from the next, which thumbnails and HOG features are too coarse for.

A fingerprint is a count sketch of a picture's fine detail: each pixel is added, with a random sign, to one random
value. That keeps distances about as they were.
"""

from functools import cache

import numpy as np
from PIL import Image

from gpuhog.retrieval import thumbnails
from gpuhog.retrieval.neighbours import Clusters

LENGTH = 1024
_SIDE = 320
_NORM = 4000
"""Every picture's detail is scaled to this, whatever its contrast. Rounding the values then loses next to nothing."""

_NEIGHBOURS = 8
_DAMPED_COMPONENTS, _SAMPLE = 8, 256


def fingerprints(picture: Image.Image, turns: range) -> np.ndarray:
    """(turn, LENGTH) int16."""
    grey = picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    broad = grey.reduce(8).resize(grey.size, Image.Resampling.BILINEAR)
    detail = np.asarray(grey, np.float32) - np.asarray(broad)
    detail *= _NORM / np.sqrt(np.square(detail).sum() + 1)
    places, signs = _sketch()
    sums = [np.bincount(places, signs * thumbnails.turned(detail, turn).ravel(), LENGTH) for turn in turns]
    return np.rint(sums).astype(np.int16)


def squared_distance(turned_prints: np.ndarray, other: np.ndarray) -> float:
    """The squared distance from one picture, at the turn that suits it best, to another's upright fingerprint."""
    return float(np.square(turned_prints.astype(np.float32) - other).sum(axis=1).min())


def earlier_neighbours(prints: np.ndarray) -> list[list[int]]:
    """For each of the [picture, turn, value] fingerprints, the nearest few among those before it."""
    prints = _damped(prints)
    clusters = Clusters(prints[:, 0])
    nearest: list[list[tuple[float, int]]] = [[] for _ in prints]
    for queries in prints.swapaxes(0, 1):
        for columns in clusters.neighbours(queries, _NEIGHBOURS, only_earlier=True):
            for place, earlier, square in zip(*(column.tolist() for column in columns), strict=True):
                nearest[place] = sorted([*nearest[place], (square, earlier)])[:_NEIGHBOURS]
    return [[earlier for _, earlier in pairs] for pairs in nearest]


def _damped(prints: np.ndarray) -> np.ndarray:
    """With the largest principal components cut down to the size of the next.

    Forms that were all compressed alike share that compression's marks on their template. Without this they would be
    nearer to one another than to their originals.
    """
    sample = prints[:: len(prints) // _SAMPLE + 1, 0].astype(np.float32)
    _, spreads, components = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    count = min(_DAMPED_COMPONENTS, len(sample) // 3)
    components, cuts = components[:count], 1 - spreads[count] / (spreads[:count] + 1)
    return np.stack([np.rint(each - (each @ components.T * cuts) @ components).astype(np.int16) for each in prints])


@cache
def _sketch() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.integers(LENGTH, size=_SIDE**2), random.choice([-1.0, 1.0], _SIDE**2)
