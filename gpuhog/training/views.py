"""Many views of each object, as a scan might meet it: shifted, scaled, turned, mirrored, small, noisy or at an edge."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpuhog.backends import Array
from gpuhog.backends.reference.search import offsets
from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.features.patches import resize
from gpuhog.geometry import Descriptor
from gpuhog.training.context import TrainingContext

_ALTERED_SHARE = 0.5
_TILT = 12.0
_MOST_VIEWS = 20


class Jitter(NamedTuple):
    shift: float  # in cells
    stretch: float  # as a logarithm


class Views(NamedTuple):
    features: Array
    poses: np.ndarray
    examples: np.ndarray
    offsets: np.ndarray  # from the pose's box in each view to the object's own


def sample_views(
    context: TrainingContext, step: str, descriptor: Descriptor, count: int, jitter: Jitter, for_svm: bool = False
) -> Views:
    """At most about `count` views. Poses share them equally, and so do crops and annotated photos."""
    wanted = _shared_out(context, count, context.random(step))

    def of_example(number: int, random: np.random.Generator) -> Views:
        poses, boxes = map(np.array, zip(*wanted[number], strict=True))
        pixels = context.pixels(number)
        altered = (random.random(len(poses)) < _ALTERED_SHARE) | [context.layout.poses[n].tilt != 0 for n in poses]
        scenes = [(pixels, boxes[~altered], poses[~altered])]
        scenes += [
            (*_altered(context, pixels, boxes[n], poses[n], random), poses[[n]]) for n in np.flatnonzero(altered)
        ]
        parts = []
        for image, objects, kinds in scenes:
            for pose in np.unique(kinds):
                regions, moves = _jittered(context, objects[kinds == pose], pose, jitter, random)
                features = context.describe(descriptor, image, regions, for_svm)
                parts.append(Views(features, np.full(len(moves), pose), np.full(len(moves), number), moves))
        return _joined(parts)

    return _joined(list(context.each(step, sorted(wanted), of_example)))


def _shared_out(
    context: TrainingContext, count: int, random: np.random.Generator
) -> dict[int, list[tuple[int, Boxes]]]:
    """For each example, the pose and the box of each view to take of it."""
    groups, wanted = defaultdict(list), defaultdict(list)
    for number, example in enumerate(context.examples):
        for n, pose in enumerate(context.layout.poses):
            for box in pose.objects(example):
                groups[n, example.crop].append((number, n, box))
    largest = max(map(len, groups.values()))
    for done, objects in enumerate(sorted(groups.values(), key=len)):
        # A few annotated photos among many crops are what a scan really meets, so they get more views.
        most = _MOST_VIEWS * min(4 * len(objects), largest)
        share = max(min(count // (len(groups) - done), most), 2)
        count -= share
        for number, n, box in (objects[k] for k in np.resize(random.permutation(len(objects)), share)):
            wanted[number].append((n, box))
    return wanted


def _joined(parts: Sequence[Views]) -> Views:
    return Views(*map(np.concatenate, zip(*parts, strict=True)))


def _jittered(
    context: TrainingContext, objects: Boxes, pose: int, jitter: Jitter, random: np.random.Generator
) -> tuple[Boxes, np.ndarray]:
    """A window near each object, and the offsets that lead back to the object."""
    hog, count, flipped = context.layout.hog, len(objects), context.layout.poses[pose].flipped
    cells = sides(context.layout.regions(objects, pose)[0]) * np.divide(hog.descriptor.cell, hog.window)[::-1]
    middles = centres(objects) + cells * jitter.shift * random.uniform(-1, 1, (count, 2))
    near = around(middles, sides(objects) * np.exp(jitter.stretch * random.uniform(-1, 1, (count, 1))))
    regions, boxes = context.layout.regions(near, pose)
    moves = offsets(regions, boxes, objects)
    flips = random.random(count) < (0.5 if flipped is None else flipped)
    regions[flips], moves[flips, 0] = regions[flips][:, [2, 1, 0, 3]], -moves[flips, 0]
    return regions, moves


def _altered(
    context: TrainingContext, pixels: np.ndarray, box: Boxes, pose: int, random: np.random.Generator
) -> tuple[np.ndarray, Boxes]:
    """The surroundings of an object, changed in one way, and its box in them."""
    layout, change = context.layout, random.choice(["tilt", "small", "noisy", "edge"], p=[0.35, 0.25, 0.28, 0.12])
    reach = sides(layout.regions(box[None], pose)[0])[0].max() * 0.8 + 2
    bounds = around(centres(box), 2 * reach)
    if change == "edge":
        bounds = np.where(
            random.random(4) < 0.5, box + sides(box).min() * 0.05 * random.random() * np.array([-1, -1, 1, 1]), bounds
        )
    left, top = np.floor(bounds[:2]).clip(0, np.subtract(pixels.shape[1::-1], 1)).astype(int)
    patch = pixels[top : max(math.ceil(bounds[3]), top + 1), left : max(math.ceil(bounds[2]), left + 1)]
    box = box - (left, top, left, top)

    full_height = sides(layout.boxes[pose])[1]
    heights = {"small": (min(layout.min_size, full_height), full_height), "noisy": (full_height, 1.5 * full_height)}
    height = random.uniform(*heights[change]) if change in heights else 2 * full_height
    if (factor := height / sides(box)[1]) < 1:
        size = max(round(len(patch) * factor), 1), max(round(patch.shape[1] * factor), 1)
        patch, box = resize(patch, size), box * np.tile(np.divide(size, patch.shape[:2])[::-1], 2)
    tilt, flipped = layout.poses[pose].tilt, layout.poses[pose].flipped
    # A view that is flipped afterwards starts tilted the other way.
    if angle := (-tilt if flipped else tilt) + (change == "tilt") * random.uniform(-_TILT, _TILT) / (
        1 + _elongation(box)
    ):
        patch, box = _turned(patch, box, angle)
    return noisy(patch, random) if change == "noisy" else patch, box[None]


def noisy(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As a poor camera or a scanned print would show it: dull, dark and grainy."""
    values, darkest, brightest = pixels.astype(np.float32), float(pixels.min()), float(pixels.max())
    grain = (
        random.standard_normal((*pixels.shape[:2], 1), np.float32) * (brightest - darkest) * random.uniform(0.01, 0.07)
    )
    values = (darkest + (values - darkest + grain) * random.uniform(0.3, 1)).clip(darkest, brightest)
    return values.astype(pixels.dtype)


def _elongation(box: Boxes) -> float:
    """A long object's ends move further as it turns."""
    return float(sides(box).max() / sides(box).min() - 1)


def _turned(patch: np.ndarray, box: Boxes, degrees: float) -> tuple[np.ndarray, Boxes]:
    """Anticlockwise about the object's centre, with the corners filled by mirroring."""
    border = max(patch.shape[:2]) // 4 + 1
    padded, box = np.pad(patch, [(border, border), (border, border), (0, 0)], mode="reflect"), box + border
    planes = [Image.fromarray(padded[..., c].astype(np.float32)) for c in range(patch.shape[2])]
    planes = [each.rotate(degrees, Image.Resampling.BICUBIC, center=tuple(centres(box))) for each in planes]
    turned = np.dstack([np.asarray(each) for each in planes]).clip(patch.min(), patch.max())
    return (turned if patch.dtype.kind == "f" else np.rint(turned)).astype(patch.dtype), box
