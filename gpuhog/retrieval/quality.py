"""How well an index finds the other images of a class."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuhog.backends.distances import all_distances
from gpuhog.retrieval import diffusion
from gpuhog.retrieval.collection import Collection

_MOST_QUERIES = 1000
_DISTANCES_AT_ONCE = 1 << 23
"""64 MB of float64."""

_THRESHOLDS = 2000
"""Enough for the three digits that a suggested threshold has."""


@dataclass(frozen=True)
class Quality:
    """How well an index finds images of the same class, as `Index.evaluate` gives it.

    Attributes:
        mean_ap: The mean average precision of the queries' rankings.
        threshold: The distance at which `precision` and `recall` hold.
        precision: Of the pairs of images within that distance, the share that have the same class.
        recall: Of the pairs that have the same class, the share that are within that distance.
        suggested_threshold: The distance with the best F1.
        queries: The number of images that served as queries.
        classes: The number of classes.
    """

    mean_ap: float
    threshold: float
    precision: float
    recall: float
    suggested_threshold: float
    queries: int
    classes: int


def measure(
    collection: Collection, classes: np.ndarray, threshold: float | None, rerank: bool, progress: Callable
) -> Quality:
    """Each image that shares its class is a query against the rest; in a large collection, a sample of them."""
    from sklearn.metrics import average_precision_score

    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    queries = np.flatnonzero(sizes[classes] > 1)
    if len(sizes) < 2 or not len(queries):
        raise ValueError("measuring needs a folder for each class: two at least, and one with several images")
    queries = np.sort(np.random.default_rng(0).permutation(queries)[:_MOST_QUERIES])
    longest = max(float(np.linalg.norm(chunk, axis=1).max()) for chunk in collection.chunks())
    limits = np.unique(
        [float(f"{limit:.3g}") for limit in np.linspace(0, 2.01 * longest, _THRESHOLDS)] + [threshold or 0]
    )
    right, returned, precisions = np.zeros(len(limits)), np.zeros(len(limits)), []
    groups = min(math.ceil(len(queries) * len(classes) / _DISTANCES_AT_ONCE), len(queries))
    for some in np.array_split(queries, groups):
        vectors = collection.take(some)
        table = np.hstack([all_distances(vectors, chunk) for chunk in collection.chunks()])
        for query, vector, distances in zip(some, vectors, table, strict=True):
            order = np.argsort(distances, kind="stable")
            order = order[order != query]
            returned += np.searchsorted(distances[order], limits, side="right")
            right += np.searchsorted(distances[order][classes[order] == classes[query]], limits, side="right")
            if rerank:
                head = order[: diffusion.CANDIDATES]
                head[:] = head[diffusion.reranked(vector, collection.take(head))]
            is_relevant = np.trim_zeros(classes[order] == classes[query], "b")  # later ranks add nothing
            precisions.append(average_precision_score(is_relevant, -np.arange(len(is_relevant))))
            progress("queries", len(precisions), len(queries))
    relevant = (sizes[classes[queries]] - 1).sum()
    best = int(np.argmax(right / (returned + relevant)))  # half of F1
    chosen = best if threshold is None else int(np.searchsorted(limits, threshold))
    precision, recall = float(right[chosen] / max(returned[chosen], 1)), float(right[chosen] / relevant)
    mean_ap = float(np.mean(precisions))
    return Quality(mean_ap, float(limits[chosen]), precision, recall, float(limits[best]), len(queries), len(sizes))
