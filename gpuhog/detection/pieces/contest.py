"""One greedy suppression for the hits of all the pieces, which may be too many for memory."""

from typing import IO

import numpy as np

from gpuhog.backends import Hits, Query
from gpuhog.backends.common import steps
from gpuhog.backends.protocol import NO_HITS
from gpuhog.backends.query import HITS_PER_CANDIDATE
from gpuhog.backends.reference import ReferenceBackend
from gpuhog.geometry import Plan

_ENTRY = np.dtype([("key", np.complex128), ("score", np.float32)])
"""A key is minus the hit's rank and then its number. NumPy orders complex numbers by their two parts in turn."""

_LEAST_BATCH, _LARGEST_BATCH = 1 << 16, 1 << 20

_PLACED_AT_ONCE = 1 << 15


class Contest:
    """For the second stage's shortlist if the query has one, and otherwise for the final boxes.

    The hits wait in a file, and enter in batches, best first. No later hit changes the fate of an earlier one, so the
    survivors are those of one suppression over them all.
    """

    def __init__(self, plan: Plan, query: Query, host: ReferenceBackend, file: IO[bytes]) -> None:
        self._plan, self._query, self._host, self._file = plan, query, host, file
        self._rules = query.shortlist_rules if query.refiner else query.final_rules
        self._bonuses = query.rank_bonuses(plan)
        self._waiting, self._last_key = 0, complex(-np.inf, -1)
        self._survivors, self._boxes = NO_HITS, np.empty((0, 4))

    def entries(self, hits: Hits) -> np.ndarray:
        """Any thread can make them, from hits that are numbered as in the whole plan."""
        scans = self._plan.scans
        levels = scans["level"][np.searchsorted(scans["first_window"], hits.windows, side="right") - 1]
        ranks = hits.scores + self._bonuses[levels, hits.templates]
        hits, ranks = hits.take(ranks > -np.inf), ranks[ranks > -np.inf].astype(np.float32)
        if not self._query.refiner and self._rules.size_prior:  # these are ranked as they compete
            boxes = self._rivals(hits)
            boxes = boxes if self._plan.chain else boxes.astype(np.float32)
            has_area = np.all(boxes[:, 2:] > boxes[:, :2], axis=1)
            hits = hits.take(has_area)
            ranks = steps.ranks(boxes[has_area], hits.scores, self._rules.size_prior)
        entries = np.empty(len(ranks), _ENTRY)
        entries["key"].real, entries["key"].imag = -ranks, hits.windows * len(self._query.boxes) + hits.templates
        entries["score"] = hits.scores
        return entries

    def add(self, entries: np.ndarray) -> None:
        self._file.write(entries.tobytes())
        self._waiting += len(entries)

    def survivors(self, count: float = np.inf) -> Hits:
        """In order of rank: `count` at least, or all that there are."""
        while self._waiting and (missing := count - len(self._boxes)) > 0:
            batch = self._next_best(int(np.clip(missing * HITS_PER_CANDIDATE, _LEAST_BATCH, _LARGEST_BATCH)))
            hits, boxes = Hits.joined([self._survivors, batch]), np.concatenate([self._boxes, self._rivals(batch)])
            has_area = np.all(boxes[:, 2:] > boxes[:, :2], axis=1)  # one that lies in the padding has none
            hits, boxes = hits.take(has_area), boxes[has_area]
            kept = self._host.suppress(boxes, self._query.kinds[hits.templates], self._rules)
            self._survivors, self._boxes = hits.take(kept), boxes[kept]
        return self._survivors

    def _rivals(self, hits: Hits) -> np.ndarray:
        """The boxes that compete."""
        boxes = np.empty((len(hits.scores), 4))
        for first in range(0, len(boxes), _PLACED_AT_ONCE):
            some = slice(first, first + _PLACED_AT_ONCE)
            found = steps.place(self._plan, hits.take(some), self._query)
            if self._query.refiner:
                boxes[some] = found.boxes
            else:
                boxes[some] = found.regions if self._plan.chain else steps.clipped(found.boxes, self._plan.image_size)
        return boxes

    def _next_best(self, count: int) -> Hits:
        """The best `count` of the hits that still wait, in order of rank."""
        best = np.empty(0, _ENTRY)
        self._file.seek(0)
        while content := self._file.read(_LARGEST_BATCH * _ENTRY.itemsize):
            entries = np.frombuffer(content, _ENTRY)
            best = np.concatenate([best, entries[entries["key"] > self._last_key]])
            if len(best) > count:
                best = best[best["key"] <= np.partition(best["key"], count - 1)[count - 1]]
        best = best[np.argsort(best["key"])]
        self._waiting, self._last_key = self._waiting - len(best), best["key"][-1]
        windows, templates = np.divmod(best["key"].imag.astype(np.int64), len(self._query.boxes))
        return Hits(windows, templates, best["score"].copy())
