"""The second stage as plain data. It is box regression or a network, for the few windows that the scan likes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuhog.backends.layers import Layer
from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.geometry import Descriptor, Plan, Size, Sweep

LARGEST_OFFSET = 0.7
"""Box regression moves a box by at most this share of its window, and about doubles or halves it at most."""

OUTPUTS = 5
"""Of a network, for each template: four offsets, and then a score."""

PLACE_INPUTS = 6
GAP_RANGE = (-0.1, 0.2)
"""A box's gap to an edge of the image, as a share of its frame's side, is clipped to this: far is far enough."""

SHARE_OF_A_FRAME = 1 - 2 * GAP_RANGE[1]
"""A box that takes this much of a frame's side leaves room for the widest gap at both ends."""

ANY_FRAME = 1 << 30, 1 << 30
"""With this as its usual frame, a network measures a place in the whole image."""

FILTER_GROUP = 32
"""The kernels take a convolution's filters in whole groups of this many."""

MAX_COLOUR_CELLS = 64
COLOUR_SAMPLES = 4
"""A cell's colour is the mean of this many pixels down by as many across."""


@dataclass(frozen=True)
class Proposals:
    """Which hits of the scan get a second look, and what is seen of each."""

    descriptor: Descriptor
    gate: float  # the lowest score of the scan that earns a second look
    context: tuple[float, float]  # a region's height and width, as multiples of its box's
    size_prior: float  # in the contest for a second look, each doubling of height counts as this much score
    # These set `first_candidates`. A candidate costs about as much as 600 windows of the scan.
    least_candidates: int
    windows_per_candidate: int
    # False only in format 1, where a region is the scan's window and keeps its shape, and candidates do not vote.
    follows_box: bool = True

    def regions(self, boxes: Boxes) -> Boxes:
        """Boxes or windows with their context."""
        return around(centres(boxes), sides(boxes) * self.context[::-1])

    def first_candidates(self, plan: Plan, scanned: int | None = None) -> int:
        """How many candidates the second stage begins with. It doubles that for as long as new objects turn up.

        A narrower search has fewer windows but no fewer objects. So it counts as having twice the windows of the image
        itself at least, which is about half of what a whole pyramid has. If a mask has cut the plan piece by
        piece, `scanned` counts the windows that it left.
        """
        (height, width), (stride_y, stride_x) = plan.image_size, plan.lattice.descriptor.block_stride
        windows = max(plan.window_count if scanned is None else scanned, 2 * (height // stride_y) * (width // stride_x))
        return max(self.least_candidates, windows // self.windows_per_candidate)


class Move(NamedTuple):
    """One look at a region, which shifts and stretches both it and its box towards the object."""

    layer: Layer
    leading_axes: tuple[int, int]  # whose stretch the width takes, and whose the height: 0 is x, 1 is y


@dataclass(frozen=True, eq=False)
class BoxRegression:
    """One layer, applied twice: to bring a region onto its object, and then to fit the box. Scores stay as they are."""

    proposals: Proposals
    layer: Layer  # from a region's descriptor to four offsets for each template
    convolutions = ()

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        height, width = self.proposals.descriptor.window
        longer = int(height >= width)
        return Move(self.layer, (0, 1) if self.proposals.follows_box else (longer, longer)), Move(self.layer, (0, 1))

    def of_templates(self, templates: list[int]) -> "BoxRegression":
        return replace(self, layer=_outputs_of(templates, self.layer, 4))


class Convolution(NamedTuple):
    """Filters that sweep a grid. Negative results become 0 and, if the sweep pools, the largest of each 2x2 is kept."""

    filters: Layer  # a row for each channel of the result, which weighs a square patch as (column, row, channel)
    sweep: Sweep


@dataclass(frozen=True, eq=False)
class Network:
    """One look at a region, which fits the box and scores it anew.

    A region's features are its descriptor, after any `convolutions`. The inputs of `hidden` are those, then the box's
    place if it `sees_place`, then the red, green and blue of each cell of `colour_grid`, row by row.

    A place is measured in a frame no larger than `usual_frame`, unless the box needs more. So in a larger image, a box
    scores as it would in a photo of that size, away from the edges.
    """

    proposals: Proposals
    convolutions: tuple[Convolution, ...]
    hidden: Layer
    output: Layer  # from the hidden units to `OUTPUTS` for each template
    scan_weight: float  # the scan's share of the final score
    sees_place: bool
    colour_grid: Size
    moves: tuple[Move, ...] = ()  # only in format 1, whose box regression first brings the region onto its object
    usual_frame: Size = ANY_FRAME

    def __post_init__(self) -> None:
        descriptor, cells = self.proposals.descriptor, self.colour_grid[0] * self.colour_grid[1]
        if cells > MAX_COLOUR_CELLS:
            raise ValueError(f"a colour grid of {self.colour_grid} is past the limit of {MAX_COLOUR_CELLS} cells")
        if cells and not descriptor.takes_bytes:
            raise ValueError(f"the descriptor {descriptor.name!r} has no 8-bit colours: leave the colour grid out")
        if self.convolutions and descriptor.windows_are_crops:
            raise ValueError(f"convolutions cannot follow the descriptor {descriptor.name!r}: leave them out")
        for filters, sweep in self.convolutions:
            if min(sweep.target) < 1 or filters.weights.shape[1] != sweep.patch_length or len(filters) % FILTER_GROUP:
                raise ValueError(f"a convolution must fit its {sweep.source}, with filters in groups of {FILTER_GROUP}")
        if max(self.usual_frame) > max(ANY_FRAME):
            raise ValueError(f"a usual frame of {self.usual_frame} is past the limit of {ANY_FRAME}")
        if len(self.extra_weights) != PLACE_INPUTS * self.sees_place + 3 * cells:
            raise ValueError("the hidden units must have a weight for each feature and for each extra input")

    @cached_property
    def feature_layer(self) -> Layer:
        """The part of `hidden` that weighs the features."""
        length = self.convolutions[-1].sweep.target.length if self.convolutions else self.proposals.descriptor.length
        return Layer.checked(self.hidden.weights[:, :length], self.hidden.biases, length)

    @cached_property
    def extra_weights(self) -> np.ndarray:
        """The rest of `hidden`, as [extra input, unit]."""
        return self.hidden.weights[:, self.feature_layer.weights.shape[1] :].T.copy()

    def of_templates(self, templates: list[int]) -> "Network":
        moves = tuple(move._replace(layer=_outputs_of(templates, move.layer, 4)) for move in self.moves)
        return replace(self, output=_outputs_of(templates, self.output, OUTPUTS), moves=moves)


Refiner = BoxRegression | Network


def _outputs_of(templates: list[int], layer: Layer, each: int) -> Layer:
    """Of a layer with so many outputs for `each` template."""
    return layer.rows([each * template + n for template in templates for n in range(each)])
