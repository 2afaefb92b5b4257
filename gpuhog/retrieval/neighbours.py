"""The nearest of very many vectors, without comparing them all.

The vectors are sorted into clusters, and a query looks only into the clusters whose centres are nearest to it. That can
miss a neighbour, but seldom a close one. With few vectors, every cluster is looked into.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

_PROBES = 12
"""How many clusters a query looks into."""

_LEAST_CLUSTER = 256
_SAMPLES_PER_CLUSTER, _FITTING_ROUNDS = 16, 3
"""The clusters need only be of about equal size, so they are fitted roughly."""

_QUERIES_AT_ONCE = 1 << 17
_DISTANCES_AT_ONCE = 1 << 21


class Clusters:
    """Vectors are small whole numbers, so that float32 products give their squared distances all but exactly."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors
        # This many makes the work on the centres equal to the work inside the clusters.
        count = min(round(math.sqrt(_PROBES * len(vectors))), len(vectors) // _LEAST_CLUSTER + 1)
        self._centres = _centres(vectors, count)
        self._members = _members(_nearest(vectors, self._centres, 1)[0][:, 0], count)

    def neighbours(
        self, queries: np.ndarray, k: int, radius: float = math.inf, only_earlier: bool = False
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """The `k` nearest other vectors within `radius` of each query. Query N is vector N, or a variant of it.

        They come in parts of three columns: the query's number, the vector's number, and the squared distance.
        """
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            some = queries[first : first + _QUERIES_AT_ONCE]
            probes, _ = _nearest(some, self._centres, _PROBES)
            rows, squares = np.zeros((len(some), k), np.int64), np.full((len(some), k), np.inf, np.float32)
            for members, places in zip(self._members, _members(probes.ravel(), len(self._centres)), strict=True):
                probing = places // probes.shape[1]
                if not len(members) or not len(probing):
                    continue
                stops = np.searchsorted(members, first + probing) if only_earlier else None
                near, near_squares = _nearest(some[probing], self._vectors[members], k + 1, stops)
                near_squares[members[near] == first + probing[:, None]] = np.inf  # the query itself
                both_rows, both_squares = (
                    np.hstack([rows[probing], members[near]]),
                    np.hstack([squares[probing], near_squares]),
                )
                best = np.argsort(both_squares, axis=1, kind="stable")[:, :k]
                rows[probing], squares[probing] = (
                    np.take_along_axis(each, best, 1) for each in (both_rows, both_squares)
                )
            numbers, ranks = np.nonzero(squares < radius**2)
            yield first + numbers, rows[numbers, ranks], squares[numbers, ranks]


def _centres(vectors: np.ndarray, count: int) -> np.ndarray:
    """By k-means on a sample. They start as random vectors, so that crowded regions get many."""
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: count * _SAMPLES_PER_CLUSTER]]
    centres = sample[:count].copy()
    for _ in range(_FITTING_ROUNDS):
        for number, members in enumerate(_members(_nearest(sample, centres, 1)[0][:, 0], count)):
            if len(members):
                centres[number] = np.rint(sample[members].mean(axis=0))
    return centres


def _members(clusters: np.ndarray, count: int) -> list[np.ndarray]:
    """For each cluster, the places that hold its number."""
    order = np.argsort(clusters, kind="stable")
    return [order[start:stop] for start, stop in pairwise(np.searchsorted(clusters[order], np.arange(count + 1)))]


def _nearest(
    queries: np.ndarray, vectors: np.ndarray, k: int, stops: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[query, rank]: the numbers and the squared distances of the `k` nearest vectors, or of all if they are fewer.

    For each query, the vectors from its stop on are infinitely far.
    """
    k, step = min(k, len(vectors)), max(_DISTANCES_AT_ONCE // len(vectors), 1)
    numbers, squares = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    origin = vectors[0].astype(np.float32)  # so that large values which all share cost no precision
    columns = (vectors - origin).T
    norms, doubled = np.einsum("dn,dn->n", columns, columns), -2 * columns
    for first in range(0, len(queries), step):
        some, part = queries[first : first + step] - origin, slice(first, first + step)
        table, every = some @ doubled, np.arange(len(some))
        table += norms
        if stops is not None:
            table[np.arange(len(vectors)) >= stops[part, None]] = np.inf
        for rank in range(k):  # for so few, this is faster than a partition
            numbers[part, rank] = best = table.argmin(axis=1)
            squares[part, rank], table[every, best] = table[every, best], np.inf
        squares[part] += np.einsum("nd,nd->n", some, some)[:, None]
    return numbers, squares
