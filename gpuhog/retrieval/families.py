"""Families of images whose thumbnails match: HOG features name a few candidates, and aligning two decides."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuhog.retrieval import alignment, thumbnails
from gpuhog.retrieval.gallery import Gallery
from gpuhog.retrieval.neighbours import Clusters
from gpuhog.retrieval.thumbnails import FEATURE_SCALE, FEATURES
from gpuhog.streaming import Hardware, Progress, ordered_map

_CANDIDATES = 4
_RADIUS = 0.9 * FEATURE_SCALE
"""Holds 99 in 100 copies that lost up to a tenth at each edge, and about one in 10,000 pairs of other photos."""

_DESCRIBED_AT_ONCE, _ALIGNED_AT_ONCE = 2048, 128

_PAIR = np.dtype([("first", "i4"), ("second", "i4"), ("turn", "i1"), ("square", "f4")])
"""Two rows, the turn of the first that matches, and the squared distance of their features."""


@dataclass(frozen=True)
class FamilySearch:
    gallery: Gallery
    max_distance: float
    turns: range
    hardware: Hardware
    progress: Progress

    def families(self) -> list[np.ndarray]:
        """The sets of two rows or more that chains of matching thumbnails link.

        An image with many copies has only those as candidates, and could miss a further one. So the search is repeated
        for one member of each family that has grown, until none grows.
        """
        parents = np.arange(len(self.gallery))
        rows = query_rows = parents.copy()
        while len(rows) > 1 and len(query_rows):
            self._join(self._candidates(rows, query_rows), parents)
            while not np.array_equal(grandparents := parents[parents], parents):
                parents = grandparents
            joined = parents[rows] != rows
            rows, query_rows = rows[~joined], np.unique(parents[rows[joined]])
        return sharing_a_label(parents)

    def _candidates(self, rows: np.ndarray, query_rows: np.ndarray) -> np.ndarray:
        """Pairs of one of the `query_rows` rows and any of the `rows`, the most alike first."""
        rows = np.concatenate([query_rows, np.setdiff1d(rows, query_rows)])
        upright = self._features(rows, 0)
        clusters, pairs = Clusters(upright), np.empty(0, _PAIR)
        for turn in self.turns:
            self.progress("searching", turn, len(self.turns))
            queries = self._features(query_rows, turn) if turn else upright[: len(query_rows)]
            parts = [
                np.rec.fromarrays([rows[first], rows[second], np.full(len(first), turn), squares], dtype=_PAIR)
                for first, second, squares in clusters.neighbours(queries, _CANDIDATES, _RADIUS)
            ]
            pairs = _best_for_each(np.concatenate([pairs, *parts]))
        pairs = pairs[np.argsort(pairs["square"], kind="stable")]
        low, high = np.sort([pairs["first"], pairs["second"]], axis=0).astype(np.int64)
        _, firsts = np.unique((low * len(self.gallery) + high) * 8 + pairs["turn"], return_index=True)
        return pairs[np.sort(firsts)]  # without those that were found from both sides

    def _features(self, rows: np.ndarray, turn: int) -> np.ndarray:
        features = np.empty((len(rows), FEATURES), np.uint8)
        for first in range(0, len(rows), _DESCRIBED_AT_ONCE):
            part = slice(first, first + _DESCRIBED_AT_ONCE)
            pixels = thumbnails.turned(self.gallery.thumbnails(rows[part]), turn)
            features[part] = thumbnails.features(pixels, self.hardware.backends[0])
        return features

    def _join(self, pairs: np.ndarray, parents: np.ndarray) -> None:
        """Union-find, in which a family's first row is its root."""

        def root(row: int) -> int:
            while parents[row] != row:
                parents[row] = parents[parents[row]]
                row = parents[row]
            return row

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            """Without the pairs that are in one family by now."""
            for first in range(0, len(pairs), _ALIGNED_AT_ONCE):
                self.progress("comparing", first, len(pairs))
                some = pairs[first : first + _ALIGNED_AT_ONCE]
                some = some[[root(one) != root(other) for one, other, *_ in some.tolist()]]
                if len(some):
                    yield some, self.gallery.thumbnails(some["first"]), self.gallery.thumbnails(some["second"])

        def matching(batch: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
            some, firsts, seconds = batch
            firsts = np.stack(list(map(thumbnails.turned, firsts, some["turn"].tolist())))
            distances, _ = alignment.align(firsts, seconds, self.max_distance)
            return some[distances <= self.max_distance]

        for matches in ordered_map(matching, batches(), self.hardware.threads):
            for one, other, *_ in matches.tolist():
                earlier, later = sorted([root(one), root(other)])
                parents[later] = earlier


def sharing_a_label(labels: np.ndarray) -> list[np.ndarray]:
    """For each label that occurs more than once, its places in ascending order."""
    places = np.flatnonzero(np.bincount(labels)[labels] > 1)
    places = places[np.argsort(labels[places], kind="stable")]
    return np.split(places, np.flatnonzero(np.diff(labels[places])) + 1) if len(places) else []


def _best_for_each(pairs: np.ndarray) -> np.ndarray:
    """Only the nearest few of each first row, whatever their turns."""
    pairs = pairs[np.lexsort([pairs["square"], pairs["first"]])]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs["first"], pairs["first"])
    return pairs[ranks < _CANDIDATES]
