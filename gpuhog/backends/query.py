"""What a search looks for, as plain data, and what it finds. reference/search.py says what each field does."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.geometry import Descriptor, Grid, Plan, Size, Sweep

DISTINCT = 0.6
"""Of hits with a larger IoU than this, only the best gets a second look."""

LARGEST_OFFSET = 0.7
"""Box regression moves a box by at most this share of its window, and about doubles or halves it at most."""

VOTING_IOU, VOTING_SHARPNESS = 0.3, 4.0
"""A candidate's vote on a final box weighs its IoU beyond the first, times exp(-second * the score that it lacks)."""

OBJECT_SCORE = 0.0
"""A candidate that the second stage scores this well has found an object, whatever the threshold is."""

HITS_PER_CANDIDATE = 8
"""In photos, the shortlist comes from its length times 3 to 5 of the best hits. The rest need no box."""

PLACE_INPUTS = 6
GAP_RANGE = (-0.1, 0.2)
"""A box's gap to an edge of the image, as a share of the image's side, is clipped to this: far is far enough."""

FILTER_GROUP = 32
"""The kernels take a convolution's filters in whole groups of this many."""

MAX_COLOUR_CELLS = 64
COLOUR_SAMPLES = 4
"""A cell's colour is the mean of this many pixels down by as many across."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear map: output n of a vector is `weights[n] @ vector + biases[n]`."""

    weights: NDArray[np.float32]
    biases: NDArray[np.float32]

    @classmethod
    def checked(cls, weights: Any, biases: Any, length: int) -> Self:
        """A private, read-only copy of one row of weights or several, for vectors of `length` values."""
        count = len(weights) if np.ndim(weights) == 2 and np.shape(weights)[1] == length else 1
        if not count or np.size(weights) != count * length or np.size(biases) not in (1, count):
            raise ValueError(
                f"the descriptor needs {length} weights and one bias for each template, not {np.size(weights)} and "
                f"{np.size(biases)}: use the window, cells and bins that the model was trained with"
            )
        with np.errstate(over="ignore"):
            arrays = (
                np.array(weights, np.float32, order="C").reshape(count, length),
                np.resize(np.float32(biases), count),
            )
        for array in arrays:
            if not np.isfinite(array).all():
                raise ValueError("the model's weights hold NaN or infinity: train it again")
            array.flags.writeable = False
        return cls(*arrays)

    def __len__(self) -> int:
        return len(self.biases)


class Templates(Layer):
    """Linear models of a window's descriptor. Each row gives the window one score."""


class Convolution(NamedTuple):
    """Filters that sweep a grid. Negative results become 0 and, if it `pools`, the largest of each 2x2 is kept."""

    filters: Layer  # a row for each channel of the result, which weighs a square patch as (column, row, channel)
    side: int
    pools: bool


@dataclass(frozen=True, eq=False)
class Refiner:
    """A second look at the few windows that the scan likes: better boxes, and better scores.

    A region's features are its descriptor, after any `convolutions`. The inputs of `hidden` are those, then the box's
    place if it `sees_place`, then the red, green and blue of each cell of `colour_grid`, row by row.
    """

    descriptor: Descriptor
    gate: float  # the lowest score of the scan that earns a second look
    regression: Layer  # four rows for each template
    hidden: Layer | None = None  # the network's units
    output: Layer | None = None  # from the units to a score for each template
    convolutions: tuple[Convolution, ...] = ()
    regression_sees_units: bool = False  # and not the features
    scan_weight: float = 0.5  # the scan's share of the final score
    context: tuple[float, float] = (1.0, 1.0)  # the region's height and width, in windows of the scan, or else in boxes
    follows_box: bool = False  # whether the region is the box and its context, so that it takes the box's shape
    aligns: bool = True  # whether the region is moved onto its object before the network sees it
    votes: bool = False  # whether a final box is the weighted mean of the candidates like it
    sees_place: bool = False
    colour_grid: Size = (0, 0)
    size_prior: float = 0.0  # in the contest for a second look, each doubling of height counts as this much score
    # These set `first_candidates`. A candidate costs about as much as 600 windows of the scan.
    least_candidates: int = 512
    windows_per_candidate: int = 128

    def __post_init__(self) -> None:
        if self.colour_grid[0] * self.colour_grid[1] > MAX_COLOUR_CELLS:
            raise ValueError(f"a colour grid of {self.colour_grid} is past the limit of {MAX_COLOUR_CELLS} cells")
        if all(self.colour_grid) and not self.descriptor.takes_bytes:
            raise ValueError(f"the descriptor {self.descriptor.name!r} has no 8-bit colours: leave the colour grid out")
        if self.convolutions and self.descriptor.windows_are_crops:
            raise ValueError(f"convolutions cannot follow the descriptor {self.descriptor.name!r}: leave them out")
        if self.regression_sees_units and (self.aligns or self.hidden is None):
            raise ValueError("a regression that sees the units needs a network, and comes too late to align regions")
        for (filters, *_), sweep in zip(self.convolutions, self.sweeps, strict=True):
            if min(sweep.target) < 1 or filters.weights.shape[1] != sweep.patch_length or len(filters) % FILTER_GROUP:
                raise ValueError(
                    f"a convolution must fit its {sweep.source}, and have filters in groups of {FILTER_GROUP}"
                )

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """One for each convolution."""
        shapes = [(side, pools, len(filters)) for filters, side, pools in self.convolutions]
        return Sweep.chain(Grid.of(self.descriptor), shapes)

    @property
    def feature_length(self) -> int:
        return self.sweeps[-1].target.length if self.sweeps else self.descriptor.length

    @property
    def extra_inputs(self) -> int:
        """How many of the network's inputs follow the features."""
        return PLACE_INPUTS * self.sees_place + 3 * self.colour_grid[0] * self.colour_grid[1]

    @property
    def leading_axes(self) -> tuple[int, int]:
        """Aligning scales a region's width and height as the object's size along these axes asks: 0 is x, 1 is y."""
        height, width = self.descriptor.window
        longer = int(height >= width)
        return (0, 1) if self.follows_box else (longer, longer)

    def regions(self, boxes: Boxes) -> Boxes:
        """Boxes or windows with their context."""
        return around(centres(boxes), sides(boxes) * self.context[::-1])

    @cached_property
    def feature_layer(self) -> Layer:
        """All that is linear in the features: the regression's rows if they are, and then the hidden units'."""
        if self.hidden is None:
            return self.regression
        units = Layer(self.hidden.weights[:, : self.feature_length].copy(), self.hidden.biases)
        if self.regression_sees_units:
            return units
        return Layer(
            np.vstack([self.regression.weights, units.weights]), np.hstack([self.regression.biases, units.biases])
        )

    @cached_property
    def network(self) -> "Network":
        templates, units = len(self.regression) // 4, len(self.hidden or ())
        extra_weights = np.zeros((self.extra_inputs, units), np.float32)
        weights, biases = np.zeros((templates, 5, units), np.float32), np.zeros((templates, 5), np.float32)
        if self.hidden is None or self.output is None:
            return Network(extra_weights, weights, biases, 1.0)
        extra_weights[:] = self.hidden.weights[:, self.feature_length :].T
        weights[:, 4], biases[:, 4] = self.output.weights, self.output.biases
        if self.regression_sees_units:
            weights[:, :4] = self.regression.weights.reshape(templates, 4, units)
            biases[:, :4] = self.regression.biases.reshape(templates, 4)
        return Network(extra_weights, weights, biases, float(self.scan_weight))

    def first_candidates(self, plan: Plan) -> int:
        """How many candidates the second stage begins with. It doubles that for as long as new objects turn up.

        A narrower search has fewer windows but no fewer objects. So it counts as having twice the windows of the image
        itself at least, which is about half of what a whole pyramid has.
        """
        (height, width), (stride_y, stride_x) = plan.image_size, plan.lattice.descriptor.block_stride
        windows = max(plan.window_count, 2 * (height // stride_y) * (width // stride_x))
        return max(self.least_candidates, windows // self.windows_per_candidate)


class Network(NamedTuple):
    """What follows `Refiner.feature_layer`. A refiner that only fits boxes has one of no units and no say.

    A template's five outputs are four offsets, which add to any that the feature layer gives, and then its score.
    """

    extra_weights: NDArray[np.float32]  # [extra input, unit]
    output_weights: NDArray[np.float32]  # [template, output, unit]
    output_biases: NDArray[np.float32]
    scan_weight: float


class Measure(IntEnum):
    """Of the overlap of two boxes. SMALLER is the share of the smaller box, in float32. DLIB is that in float64."""

    IOU = 0
    SMALLER = 1
    DLIB = 2


class Rules(NamedTuple):
    """Of one greedy suppression."""

    measure: Measure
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
        return self.refiner is not None and self.refiner.votes and not self.dlib_overlaps

    @cached_property
    def shortlist_rules(self) -> Rules:
        return Rules(Measure.IOU, DISTINCT, 1.0, float(self.refiner.size_prior if self.refiner else 0), -np.inf)

    @cached_property
    def final_rules(self) -> Rules:
        enclosed_limit, limit = self.dlib_overlaps or (1.0, self.overlap)
        measure = Measure.DLIB if self.dlib_overlaps else Measure.SMALLER
        return Rules(measure, float(limit), float(enclosed_limit), self.prefer_larger, self.threshold)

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
        return self.refiner.regions(self.boxes if self.refiner.follows_box else windows)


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
