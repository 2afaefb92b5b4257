"""Turning photos and objects to other angles."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.geometry import Size
from gpuhog.io.annotations import Example
from gpuhog.training.context import TrainingContext
from gpuhog.training.orientation import Outline, box_elongations, diagonals, moments, turned_sides

_MOST_OBJECTS = 300  # of each label, to learn its outline from
_LEAST_VISIBLE = 0.6  # the share of an object's area that must stay in the photo


class Turn(NamedTuple):
    """A rotation that takes the point `source` to the point `target`, each as (x, y)."""

    degrees: float  # anticlockwise
    source: np.ndarray
    target: np.ndarray

    def reversed(self) -> "Turn":
        return Turn(-self.degrees, self.target, self.source)

    def points(self, points: np.ndarray) -> np.ndarray:
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        return (points - self.source) @ [[cos, -sin], [sin, cos]] + self.target

    def moved(self, boxes: Boxes) -> Boxes:
        """They keep their width and height."""
        return around(self.points(centres(boxes)), sides(boxes))

    def image(self, pixels: np.ndarray, size: Size) -> np.ndarray:
        """What lies outside the source is as dark as its darkest value."""
        origin, right, below = self.reversed().points(np.array([(0, 0), (1, 0), (0, 1)]))
        affine = np.column_stack([right - origin, below - origin, origin]).ravel().tolist()

        def turned(array: np.ndarray) -> np.ndarray:
            picture = Image.fromarray(array)
            return np.array(picture.transform(size[::-1], Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR))

        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            return turned(pixels)
        planes = np.dstack([turned(pixels[..., channel].astype(np.float32)) for channel in range(pixels.shape[2])])
        planes = planes.clip(pixels.min(), pixels.max())
        return (planes if pixels.dtype.kind == "f" else np.rint(planes)).astype(pixels.dtype)


def with_outlines(context: TrainingContext) -> TrainingContext:
    """Learn how to tell the angle of each label's objects from their pixels."""
    step, outlines = "the objects' angles", dict(context.spec.outlines)
    for label, outline in context.spec.outlines.items():
        objects = {n: each.boxes[(each.labels == label) & ~each.ignored] for n, each in context.training_examples}
        numbers = context.random(step).permutation([number for number, boxes in objects.items() if len(boxes)])
        enough = np.searchsorted(np.cumsum([len(objects[number]) for number in numbers]), _MOST_OBJECTS) + 1
        chosen = {number: objects[number][:_MOST_OBJECTS] for number in numbers[:enough].tolist()}

        def of_example(number: int, _: object, chosen: dict[int, Boxes] = chosen) -> list[np.ndarray]:
            pixels = context.pixels(number)
            return [moments(pixels, box) for box in chosen[number]]

        measured = np.vstack(list(context.map_examples(step, list(chosen), of_example)))
        outlines[label] = outline.fitted(np.vstack(list(chosen.values())), measured)
    return replace(context, spec=replace(context.spec, outlines=outlines))


def turned_object(outline: Outline, patch: np.ndarray, box: Boxes, degrees: float) -> tuple[np.ndarray, Boxes]:
    """A square patch in which the object's length lies at this angle, and the object's box there."""
    elongation, own_degrees = outline.measure(patch, box)
    side = max(*patch.shape[:2], math.ceil(diagonals(box)))
    padded = np.pad(patch, [(side // 2, side // 2), (side // 2, side // 2), (0, 0)], mode="reflect")
    turn = Turn(degrees - own_degrees, centres(box) + side // 2, np.full(2, side / 2))
    return turn.image(padded, (side, side)), around(turn.target, turned_sides(diagonals(box), elongation, turn.degrees))


def turned_photo(
    outlines: dict[str, Outline], pixels: np.ndarray, example: Example, degrees: float
) -> tuple[np.ndarray, Example, Turn]:
    """The corners stay empty, since mirroring would fill them with objects that have no label."""
    frame = np.array([0, 0, *pixels.shape[1::-1]], np.float64)
    width, height = np.ceil(turned_sides(diagonals(frame), box_elongations(frame), degrees)).astype(int).tolist()
    turn = Turn(degrees, centres(frame), np.array([width, height]) / 2)

    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    extents = sides(example.boxes) @ [[cos, sin], [sin, cos]]  # an ignored region must keep all that it holds
    for n in np.flatnonzero(~example.ignored):
        elongation, _ = outlines[example.labels[n]].measure(pixels, example.boxes[n])
        extents[n] = turned_sides(diagonals(example.boxes[n]), elongation, degrees)
    boxes = around(turn.points(centres(example.boxes)), extents)
    return turn.image(pixels, (height, width)), with_boxes(example, boxes, (height, width)), turn


def with_boxes(example: Example, boxes: Boxes, size: Size) -> Example:
    """For a changed photo of this size. An object that is now much cut off is ignored."""
    inside = boxes.clip(0, size[::-1] * 2)
    cut_off = sides(inside).prod(axis=1) < _LEAST_VISIBLE * sides(boxes).prod(axis=1)
    return replace(example, boxes=np.where(cut_off[:, None], boxes, inside), ignored=example.ignored | cut_off)
