"""What a search looks for, as plain data, and what it finds. common/steps.py says what each field does."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhog.backends.layers import Templates
from gpuhog.backends.refiners import Refiner
from gpuhog.boxes import Boxes, sides
from gpuhog.geometry import Plan, Size

DISTINCT = 0.6
"""Of hits with a larger IoU than this, only the best gets a second look."""

VOTING_IOU, VOTING_SHARPNESS = 0.3, 4.0
"""A candidate's vote on a final box weighs its IoU beyond the first, times exp(-second * the score that it lacks)."""

OBJECT_SCORE = 0.0
"""A candidate that the second stage scores this well has found an object, whatever the threshold is."""

HITS_PER_CANDIDATE = 8
"""In photos, the shortlist comes from its length times 3 to 5 of the best hits. The rest need no box."""


class Measure(IntEnum):
    """Of the overlap of two boxes. SMALLER is the share of the smaller box, in float32. DLIB is that in float64."""

    IOU = 0
    SMALLER = 1
    DLIB = 2


class Rules(NamedTuple):
    """Of one greedy suppression."""

    measure: int  # a Measure's value, since Numba is slow to find the type of an enum
    limit: float
    enclosed_limit: float  # for dlib: of the share of the rectangle round both boxes
    size_prior: float  # each doubling of a box's height counts as this much score
    threshold: float  # the lowest score of a survivor that is listed


@dataclass(frozen=True, eq=False)
class Query:
    """A model with its settings. The arrays have a row for each template."""

    templates: Templates
    window: Size
    boxes: Boxes  # where the object lies in the window
    kinds: NDArray[np.int32]  # only boxes of one kind compete
    levels: NDArray[np.int32]  # the first and the last level on which the template has a wanted size
    scan_threshold: float
    threshold: float
    overlap: float
    prefer_larger: float
    refiner: Refiner | None
    # With these, regions compete in place of boxes, as in dlib: two clash if they share more than the first of the
    # rectangle round both, or more than the second of the smaller one.
    dlib_overlaps: tuple[float, float] | None = None

    @property
    def votes(self) -> bool:
        return self.refiner is not None and self.refiner.proposals.follows_box and not self.dlib_overlaps

    @cached_property
    def shortlist_rules(self) -> Rules:
        size_prior = self.refiner.proposals.size_prior if self.refiner else 0
        return Rules(Measure.IOU.value, DISTINCT, 1.0, float(size_prior), -np.inf)

    @cached_property
    def final_rules(self) -> Rules:
        enclosed_limit, limit = self.dlib_overlaps or (1.0, self.overlap)
        measure = Measure.DLIB if self.dlib_overlaps else Measure.SMALLER
        return Rules(measure.value, float(limit), float(enclosed_limit), self.prefer_larger, self.threshold)

    def rank_bonuses(self, plan: Plan) -> np.ndarray:
        """[level, template]: what a hit's size adds to its rank for the shortlist, or -inf if it is not wanted."""
        levels, level_heights = np.arange(len(plan.level_sizes))[:, None], plan.level_sizes[:, :1].clip(1)
        heights = sides(self.boxes)[:, 1] * plan.image_size[0] / level_heights
        is_wanted = (self.levels[:, 0] <= levels) & (levels <= self.levels[:, 1])
        return np.where(is_wanted, self.shortlist_rules.size_prior * np.log2(heights), -np.inf)

    @cached_property
    def regions(self) -> Boxes:
        """What the second stage looks at, or else the window, in the window's coordinates."""
        windows = np.tile(np.array([0, 0, *self.window[::-1]], np.float64), (len(self.boxes), 1))
        if self.refiner is None:
            return windows
        return self.refiner.proposals.regions(self.boxes if self.refiner.proposals.follows_box else windows)


class Candidates(NamedTuple):
    """Windows as regions of the image, the object's box in each, and the template and score that they have.

    From a plan with a chain, a region is the rectangle that competes, in the pixels of the upsampled image.
    """

    regions: Boxes
    boxes: Boxes
    templates: np.ndarray
    scores: np.ndarray

    def take(self, index: Any) -> "Candidates":
        return Candidates(*(column[index] for column in self))

    def joined(self, others: "Candidates") -> "Candidates":
        return Candidates(*map(np.concatenate, zip(self, others, strict=True)))


class Found(NamedTuple):
    """An image's final boxes, best score first."""

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    templates: NDArray[np.integer]

    @classmethod
    def nothing(cls) -> "Found":
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))
