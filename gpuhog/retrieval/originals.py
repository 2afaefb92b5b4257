"""Which images of a family are copies of which.

A family's images are ranked, the best to keep first. Each becomes a copy of an original that ranks before it, or else
an original itself. No image is confirmed against a mere copy, so that small changes cannot add up along a chain.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from gpuhog.retrieval import alignment, confirmation, thumbnails
from gpuhog.retrieval.fingerprints import LENGTH, earlier_neighbours, fingerprints, squared_distance
from gpuhog.retrieval.gallery import Gallery
from gpuhog.streaming import Progress, ordered_map

MAX_DISTANCE = 0.1
"""The default. A difference in one place that copying only just explains is also given this distance."""

_ALIGNED_AT_ONCE, _TASKS_AT_ONCE = 128, 16
_LEAST_CROP = 0.002
"""From about this share of a side on, a crop no longer has the fingerprint of its original."""

_LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")


class _Task(NamedTuple):
    row: int
    neighbours: np.ndarray  # rows that rank before it, nearest first, whose originals are its candidates


class _AlignedPair(NamedTuple):
    """The aligned thumbnails of two rows, at the turn of the copy that suits it best."""

    original: int
    copy: int
    turn: int
    distance: float
    insets: np.ndarray


@dataclass(frozen=True)
class OriginalSearch:
    gallery: Gallery
    max_distance: float
    turns: range
    threads: int
    progress: Progress

    def run(self, families: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the row of its original, which may be itself, and their distance."""
        originals, distances = np.arange(len(self.gallery)), np.zeros(len(self.gallery))
        ranked = [self._ranked(family) for family in families]
        prints = self._fingerprints([row for family in ranked if len(family) > 2 for row in family.tolist()])
        rounds = _rounds(ranked, prints)
        done, total = 0, sum(map(len, rounds))

        def decided(tasks: list[_Task]) -> list[tuple[int, int, float]]:
            """Thumbnails are aligned for several tasks at once, which costs little more than for one."""
            pairs = [
                (other, task.row) for task in tasks for other in dict.fromkeys(originals[task.neighbours].tolist())
            ]
            matches = groupby(self._aligned(*np.transpose(pairs)), key=lambda match: match.copy)
            return [(row, *self._original_among(list(some), prints)) for row, some in matches]

        for tasks in rounds:
            step = min(len(tasks) // self.threads + 1, _TASKS_AT_ONCE)
            batches = (tasks[first : first + step] for first in range(0, len(tasks), step))
            for row, original, distance in chain.from_iterable(ordered_map(decided, batches, self.threads)):
                originals[row], distances[row] = original, distance
                done += 1
                self.progress("confirming", done, total)
        return originals, distances

    def _ranked(self, family: np.ndarray) -> np.ndarray:
        """Whole images before frames, then by more pixels, a wider view, colour, a lossless format, a larger file."""
        entries = [self.gallery.first_entry(row) for row in family.tolist()]
        are_frames = np.array(["frame" in entry for entry in entries])
        areas = np.array([entry["width"] * entry["height"] for entry in entries])
        views = are_coloured = np.zeros(len(family))
        if len(set(areas)) < len(areas):
            views = self._views(family)
            are_coloured = np.fromiter(ordered_map(self._has_colour, family.tolist(), self.threads), int)
        are_lossy = np.array([not entry["source"].lower().endswith(_LOSSLESS_SUFFIXES) for entry in entries])
        file_sizes = np.array([self.gallery.file_size(row) for row in family.tolist()])
        return family[np.lexsort([-file_sizes, are_lossy, -are_coloured, -views, -areas, are_frames])]

    def _has_colour(self, row: int) -> bool:
        try:
            return confirmation.has_colour(self.gallery.picture(row))
        except ValueError:  # confirming it will fail too
            return False

    def _views(self, family: np.ndarray) -> np.ndarray:
        """How much more than the family's first image each one shows, in steps of 2% of a side."""
        parts = np.split(family, range(_ALIGNED_AT_ONCE, len(family), _ALIGNED_AT_ONCE))
        matches = (match for rows in parts for match in self._aligned(np.full_like(rows, family[0]), rows))
        return np.rint([-match.insets.sum() / 0.02 for match in matches])

    def _fingerprints(self, rows: list[int]) -> dict[int, np.ndarray]:
        def of_row(row: int) -> np.ndarray:
            try:
                return fingerprints(self.gallery.picture(row), self.turns)
            except ValueError:  # confirming it will fail too
                return np.zeros((len(self.turns), LENGTH), np.int16)

        prints = {}
        for row, each in zip(rows, ordered_map(of_row, rows, self.threads), strict=True):
            prints[row] = each
            self.progress("sorting", len(prints), len(rows))
        return prints

    def _original_among(self, matches: list[_AlignedPair], prints: dict[int, np.ndarray]) -> tuple[int, float]:
        """The first likely candidate that is confirmed, and its distance, or else the copy itself."""
        row = matches[0].copy
        picture = cache(partial(self.gallery.picture, row))
        most_mismatch = max(self.max_distance / MAX_DISTANCE, 1) ** 0.5
        for match in _likeliest(matches, prints):
            if match.distance > self.max_distance:
                continue
            try:
                original, copy = self.gallery.picture(match.original), thumbnails.turned_picture(picture(), match.turn)
            except ValueError:  # a file has gone or been damaged since it was first read
                continue
            mismatch = confirmation.mismatch(original, copy, match.insets, most_mismatch)
            distance = max(match.distance, min(MAX_DISTANCE * mismatch**2, 1))
            if distance <= self.max_distance:
                return match.original, distance
        return row, 0.0

    def _aligned(self, originals: np.ndarray, copies: np.ndarray) -> list[_AlignedPair]:
        firsts = np.tile(self.gallery.thumbnails(originals), (len(self.turns), 1, 1))
        upright = self.gallery.thumbnails(copies)
        seconds = np.concatenate([thumbnails.turned(upright, turn) for turn in self.turns])
        distances, insets = alignment.align(firsts, seconds, self.max_distance)
        turns = distances.reshape(len(self.turns), -1).argmin(axis=0)
        best = turns * len(copies) + np.arange(len(copies))
        columns = originals.tolist(), copies.tolist(), turns.tolist(), distances[best].tolist(), insets[best]
        return [_AlignedPair(*fields) for fields in zip(*columns, strict=True)]


def _likeliest(matches: list[_AlignedPair], prints: dict[int, np.ndarray]) -> list[_AlignedPair]:
    """Confirming is costly, so three candidates are tried at most.

    They are the nearest neighbour's original, the one with the nearest fingerprint, and for a crop the best aligned.
    """
    if len(matches) == 1:
        return matches
    chosen = [
        matches[0],
        min(matches, key=lambda match: squared_distance(prints[match.copy], prints[match.original][0])),
    ]
    best_aligned = min(matches, key=lambda match: match.distance)
    if best_aligned.insets.max() > _LEAST_CROP:
        chosen.append(best_aligned)
    return list({match.original: match for match in chosen}.values())


def _rounds(ranked_families: list[np.ndarray], prints: dict[int, np.ndarray]) -> list[list[_Task]]:
    """A task's neighbours are all in earlier rounds, so that threads can share a round and get the same result."""
    rounds = defaultdict(list)
    for family in ranked_families:
        is_pair = len(family) == 2
        neighbours = [[], [0]] if is_pair else earlier_neighbours(np.stack([prints[row] for row in family.tolist()]))
        round_of = np.zeros(len(family), int)
        for place, earlier in enumerate(neighbours):
            if earlier:
                round_of[place] = round_of[earlier].max() + 1
                rounds[round_of[place]].append(_Task(int(family[place]), family[earlier]))
    return [rounds[number] for number in sorted(rounds)]
