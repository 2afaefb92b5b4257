"""What to train, as chosen from the labelled boxes: the window, and a pose for each template that shares it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.features import HOG
from gpuhog.io.annotations import Example
from gpuhog.training.orientation import Outline, diagonals, turned_sides

TURN_STEP = 22.5
"""The degrees between the templates for objects at any angle. Each also finds those that point the opposite way."""

_OBJECT_CELLS = 60
"""The area of an object in its window, in cells."""

_CELL_SIDES = (4, 6, 8)
_MOST_ELONGATED = 12  # a template's longer side over its shorter
_MOST_ENLARGING = 3  # of a photo, for its smallest objects to fill a template
_MOST_SHAPES = 3
_OBJECTS_FOR_A_SHAPE = 40
_FITTING_ASPECT = 1.45
"""A box whose width over height is off by this factor still has an IoU of 0.7 with its template's."""


class Pose(NamedTuple):
    """What one template finds: a label's objects within a range of shapes, perhaps turned or seen in a mirror."""

    label: str
    narrowest: float  # this and the next two are aspect ratios: width over height
    widest: float
    aspect: float  # of the template's box
    tilt: float  # in degrees, anticlockwise
    flipped: bool | None  # whether it finds mirror images, or None if it finds both

    def objects(self, example: Example) -> Boxes:
        aspects = np.divide(*sides(example.boxes).T)
        fits = (aspects >= self.narrowest) & (aspects < self.widest)
        return example.boxes[(example.labels == self.label) & ~example.ignored & fits]


@dataclass(frozen=True)
class ModelSpec:
    hog: HOG
    poses: list[Pose]
    boxes: Boxes  # of each pose's object in the window
    min_size: float
    size_prior: float  # as in `Proposals`
    tight: bool  # whether all objects are crops with no margin
    mirrors: bool  # whether mirror images are learned
    outlines: dict[str, Outline]  # for each label if objects may lie at any angle, and otherwise empty
    min_sizes: tuple[float, ...] | None = None  # as in `Model`
    rare_colour: bool = False  # whether things of the objects' shape and another colour are background

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(pose.label for pose in self.poses))

    @property
    def label_numbers(self) -> np.ndarray:
        """For each pose, the index of its label in `labels`."""
        labels = self.labels
        return np.array([labels.index(pose.label) for pose in self.poses])

    @property
    def tallest(self) -> float:
        return max(self.height(box, pose) for pose, box in enumerate(self.boxes))

    def height(self, box: Boxes, pose: int) -> float:
        return float(_height(box, self.outlines.get(self.poses[pose].label)))

    def with_min_size(self, min_size: float) -> "ModelSpec":
        """It holds for all the templates alike. An object that may lie at any angle is taller as it turns."""
        growths = [float(sides(box)[1]) / self.height(box, pose) for pose, box in enumerate(self.boxes)]
        min_sizes = tuple(round(min_size * growth, 1) for growth in growths) if self.outlines else None
        return replace(self, min_size=min_size, min_sizes=min_sizes)

    def regions(self, objects: Boxes, pose: int) -> tuple[Boxes, Boxes]:
        """For each object, the window and the pose's box, centred on it and scaled to fit it along the longer side."""
        window, box = np.array(self.hog.window[::-1]), sides(self.boxes[pose])
        longer = int(window[1] >= window[0])
        scales = sides(objects)[:, longer, None] / box[longer]
        if self.outlines:
            scales = diagonals(objects)[:, None] / diagonals(self.boxes[pose])
        return around(centres(objects), scales * window), around(centres(objects), scales * box)


def choose_spec(
    examples: Sequence[Example],
    hog: HOG | None,
    shapes: int | None,
    tilts: Sequence[float],
    mirror: bool | str,
    rotate: bool = False,
) -> ModelSpec:
    labels = np.concatenate([each.labels[~each.ignored] for each in examples])
    objects = np.concatenate([each.boxes[~each.ignored] for each in examples])
    by_label, extents = {label: objects[labels == label] for label in dict.fromkeys(labels.tolist())}, sides(objects)
    outlines = {label: Outline.of(boxes) for label, boxes in by_label.items() if rotate}
    poses, unit_sides = _turned_poses(outlines) if rotate else _upright_poses(by_label, shapes, tilts, mirror)
    # Tight crops have no surroundings to fill a margin with, so their window gets none.
    tight = all(each.crop and not each.boxes[:, :2].any() for each in examples if len(each.boxes))
    margin_cells = 0 if tight else 1
    if hog is None:
        # The largest cell at which most objects need no enlarging.
        finest = np.percentile(np.sqrt(extents.prod(axis=1) / _OBJECT_CELLS), 10)
        cell = max([_CELL_SIDES[0], *(side for side in _CELL_SIDES if side <= finest)])
        across, down = np.rint(unit_sides.max(axis=0) * math.sqrt(_OBJECT_CELLS)).astype(int) + 2 * margin_cells
        hog = HOG.dalal_triggs((down * cell, across * cell), cell=cell)
    window = np.array(hog.window[::-1])
    room = np.maximum(window - 2 * margin_cells * np.array(hog.descriptor.cell[::-1]), window / 2)
    boxes = around(window / 2, unit_sides * (room / unit_sides.max(axis=0)).min()).clip(0, np.tile(window, 2))
    heights = np.array([_height(box, outlines.get(label)) for box, label in zip(objects, labels, strict=True)])
    in_photos = heights[np.concatenate([np.full(np.count_nonzero(~each.ignored), not each.crop) for each in examples])]
    tallest = max(_height(box, outlines.get(pose.label)) for box, pose in zip(boxes, poses, strict=True))
    min_size = _min_size(in_photos, heights, tallest)
    mirrors = bool(mirror) if rotate else any(pose.flipped is not False for pose in poses)
    spec = ModelSpec(hog, poses, boxes, min_size, _size_prior(in_photos, min_size), tight, mirrors, outlines)
    if rotate or len(in_photos) < len(heights):
        return spec.with_min_size(min_size)
    return replace(spec, min_sizes=_min_sizes(spec, examples))


def _upright_poses(
    objects: dict[str, Boxes], shapes: int | None, tilts: Sequence[float], mirror: bool | str
) -> tuple[list[Pose], np.ndarray]:
    """Also gives each one's (width, height) at an area of 1."""
    flips: list[bool | None] = [False, True] if mirror == "separate" else [None if mirror else False]
    poses = [
        Pose(label, *shape, tilt, False if tilt and flipped is None else flipped)  # a mirror reverses a tilt
        for label, boxes in objects.items()
        for shape in _shapes(np.divide(*sides(boxes).T), shapes)
        for tilt in tilts
        for flipped in flips
    ]
    aspects = np.clip([pose.aspect for pose in poses], 1 / _MOST_ELONGATED, _MOST_ELONGATED)
    return poses, np.column_stack([np.sqrt(aspects), 1 / np.sqrt(aspects)])


def _turned_poses(outlines: dict[str, Outline]) -> tuple[list[Pose], np.ndarray]:
    """Also gives each one's (width, height), for an object whose box has an area of 1 when it lies flat."""
    poses, unit_sides = [], []
    for label, outline in outlines.items():
        diagonal = turned_sides(1, outline.elongation, 0).prod() ** -0.5
        for tilt in np.arange(0, 180, TURN_STEP).tolist():
            width, height = turned_sides(diagonal, outline.elongation, tilt).tolist()
            poses.append(Pose(label, 0, math.inf, width / height, tilt, flipped=False))
            unit_sides.append((width, height))
    return poses, np.array(unit_sides)


def _height(box: Boxes, outline: Outline | None) -> float:
    """As `min_size` measures it. An object that may lie at any angle is measured as it lies flat."""
    return (turned_sides(diagonals(box), outline.elongation, 0) if outline else sides(box))[1]


def _min_size(in_photos: np.ndarray, heights: np.ndarray, template_height: float) -> int:
    """A height somewhat below that of the smallest objects. The fewer objects there are, the wider the allowance."""
    if len(in_photos) == len(heights):
        wanted = np.percentile(heights, 2) * max(0.9 - 1.5 / len(heights) ** 0.5, 0.5)
        # Halving it quadruples the time, which a thin tail of tiny objects is not worth.
        wanted = max(wanted, min(np.median(heights) / 3, np.percentile(heights, 10)))
    else:  # a crop does not say how large its object will be in a photo
        wanted = min(0.9 * np.percentile(heights, 2), 0.6 * template_height)
    return max(round(max(wanted, template_height / _MOST_ENLARGING)), 2)


def _min_sizes(spec: ModelSpec, examples: Sequence[Example]) -> tuple[float, ...]:
    """For each pose: `min_size`, raised as far as its lowest objects are above the lowest of all, if it has enough.

    An object counts with the height of the scan's box that fits it, since that is what sets the level of the pyramid.
    """
    objects = [np.vstack([pose.objects(each) for each in examples]) for pose in spec.poses]
    scanned = [spec.regions(own, pose)[1] for pose, own in enumerate(objects)]
    lowest = np.array([np.percentile(sides(own)[:, 1], 2) for own in scanned])
    is_in_doubt = [len(own) < _OBJECTS_FOR_A_SHAPE / 2 for own in objects]
    overall = float(np.percentile(sides(np.vstack(objects))[:, 1], 2))
    factors = np.where(is_in_doubt, 1, np.maximum(lowest / max(overall, spec.min_size), 1))
    return tuple(np.floor(spec.min_size * factors).tolist())


def _size_prior(heights: np.ndarray, min_size: float) -> float:
    """The bonus in score for each doubling of a window's height, when candidates are picked for the second stage.

    Most windows of a scan are small. So the further the objects are above the smallest size, the more a large window
    is to be believed. This gives 0.15 for Pascal VOC's people, where anything from 0.1 to 0.2 did best.
    """
    doublings = np.log2(np.median(heights) / min_size) if len(heights) else 1
    return round(float(np.clip(0.09 * doublings, 0, 0.2)), 2)


def _shapes(aspects: np.ndarray, count: int | None) -> list[tuple[float, float, float]]:
    """Split the aspect ratios into up to `count` ranges of equally many objects, each as (low, high, median)."""
    ranked = np.sort(aspects)
    count = min(count or _shapes_needed(ranked), len(ranked))
    limits = np.unique([share[0] for share in np.array_split(ranked, count)]).tolist()
    ranges = zip(limits, [*limits[1:], math.inf], strict=True)
    return [(low, high, float(np.median(ranked[(ranked >= low) & (ranked < high)]))) for low, high in ranges]


def _shapes_needed(ranked_aspects: np.ndarray) -> int:
    """The fewest templates that fit nine in ten of the boxes."""
    most = int(np.clip(len(ranked_aspects) // _OBJECTS_FOR_A_SHAPE, 1, _MOST_SHAPES))
    for count in range(1, most):
        shares = np.array_split(np.log(ranked_aspects), count)
        misfits = np.concatenate([np.abs(share - np.median(share)) for share in shares])
        if np.percentile(misfits, 90) < math.log(_FITTING_ASPECT):
            return count
    return most
