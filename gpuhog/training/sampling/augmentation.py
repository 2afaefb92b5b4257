"""Data augmentation: random changes to an object and its surroundings, or to a whole photo."""

import math

import numpy as np

from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.features.patches import resize
from gpuhog.io.annotations import Example
from gpuhog.training.sampling.turning import Turn, turned_object, with_boxes
from gpuhog.training.spec import TURN_STEP, ModelSpec

_CHANGES = {"tilt": 0.35, "small": 0.25, "noisy": 0.28, "edge": 0.12}
"""The augmentations of an object, and their probabilities. "edge" trims its surroundings, as a photo's edge does."""

_TILT = 12.0
"""The largest random rotation, in degrees. It is about what one template of a square object tolerates."""

_STRETCH = 0.15
"""The largest change of a photo's width, as the logarithm of the factor."""

_TRIMMED_SHARE, _WIDEST_TRIM = 0.25, 0.25
"""How often each edge of a photo is trimmed, and by what share of its side at most."""

_BLURRED_SHARE = 0.2
_ONLY_TURNED_SHARE = 0.5  # of the objects that may lie at any angle


def augment_object(
    spec: ModelSpec, pixels: np.ndarray, box: Boxes, pose: int, random: np.random.Generator
) -> tuple[np.ndarray, Boxes]:
    """A patch round the object, with one of `_CHANGES` and the pose's tilt, and the object's box in that patch."""
    change = random.choice(list(_CHANGES), p=list(_CHANGES.values()))
    if spec.outlines and random.random() < _ONLY_TURNED_SHARE:
        change = None
    [region], _ = spec.regions(box[None], pose)
    bounds = around(centres(box), 1.6 * np.maximum(sides(region), sides(box)) + 4)  # room to shift and turn
    if change == "edge":
        gap = sides(box).min() * random.uniform(0, 0.05)
        bounds = np.where(random.random(4) < 0.5, around(centres(box), sides(box) + 2 * gap), bounds)
    patch, box = _cropped(pixels, box, bounds)

    full_height = spec.height(spec.boxes[pose], pose)
    heights = {
        "small": (min(spec.min_size, 0.6 * full_height), full_height),
        "noisy": (full_height, 1.5 * full_height),
    }
    # Detail beyond twice the template's is never seen, and would only cost time.
    height = random.uniform(*heights[change]) if change in heights else 2 * full_height
    patch, box = _shrunk(patch, box, height / spec.height(box, pose))

    # The patch of a flipped pose is mirrored afterwards, which reverses its tilt.
    angle = spec.poses[pose].tilt * (-1 if spec.poses[pose].flipped else 1)
    if spec.outlines:
        if spec.mirrors and random.random() < 0.5:
            patch, [box] = patch[:, ::-1], mirrored_boxes(box[None], patch.shape[1])
        angle += TURN_STEP * random.uniform(-0.5, 0.5) + 180 * random.integers(2)  # either end may be in front
        patch, box = turned_object(spec.outlines[spec.poses[pose].label], patch, box, angle)
    elif change == "tilt":
        elongation = sides(box).max() / sides(box).min()  # a long object's ends move further as it turns
        patch = _rotated(patch, centres(box), angle + random.uniform(-_TILT, _TILT) / elongation)
    elif angle:
        patch = _rotated(patch, centres(box), angle)
    return with_noise(patch, random) if change == "noisy" else patch, box


def augment_photo(
    spec: ModelSpec, pixels: np.ndarray, example: Example, random: np.random.Generator
) -> tuple[np.ndarray, Example]:
    """A whole photo trimmed, stretched, rotated and perhaps blurred. An object that is now much cut off is ignored."""
    extent = np.tile(pixels.shape[1::-1], 2)
    trims = random.uniform(0, _WIDEST_TRIM, 4) * (random.random(4) < _TRIMMED_SHARE)
    pixels, boxes = _cropped(pixels, example.boxes, extent * np.abs(np.array([0, 0, 1, 1]) - trims))

    height, width = pixels.shape[0], max(round(pixels.shape[1] * math.exp(random.uniform(-_STRETCH, _STRETCH))), 1)
    boxes = boxes * np.tile([width / pixels.shape[1], 1], 2)
    if len(boxes) and random.random() < _BLURRED_SHARE:  # until the smallest object has less detail than a template
        smallest = boxes[sides(boxes)[:, 1].argmin()]
        pixels, _ = _shrunk(pixels, smallest, spec.tallest * random.uniform(0.35, 0.9) / sides(smallest)[1])
    pixels = resize(pixels, (height, width))
    if spec.outlines:  # the scan turns it
        return pixels, with_boxes(example, boxes, (height, width))

    pose = spec.poses[random.integers(len(spec.poses))]
    elongation = max(pose.aspect, 1 / pose.aspect) ** 0.5
    degrees = pose.tilt * (random.random() < 0.5) + random.uniform(-_TILT, _TILT) / elongation
    middle = np.array([width, height]) / 2
    boxes = Turn(degrees, middle, middle).moved(boxes)
    return _rotated(pixels, middle, degrees), with_boxes(example, boxes, (height, width))


def with_noise(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As a poor camera or a scanned print would show it: dull, dark and grainy."""
    darkest, brightest = float(pixels.min()), float(pixels.max())
    grain = random.standard_normal((*pixels.shape[:2], 1), np.float32)
    values = pixels + grain * ((brightest - darkest) * random.uniform(0.01, 0.07)) - darkest
    values *= random.uniform(0.3, 1)
    values += darkest
    return values.clip(darkest, brightest, out=values).astype(pixels.dtype)


def _rotated(pixels: np.ndarray, centre: np.ndarray, degrees: float) -> np.ndarray:
    """Anticlockwise about an (x, y), with the corners filled by mirroring."""
    height, width = pixels.shape[:2]
    border = math.ceil(max(height, width) * min(abs(math.radians(degrees)), 0.5) / 2) + 1
    padded = np.pad(pixels, [(border, border), (border, border), (0, 0)], mode="reflect")
    return Turn(degrees, centre + border, centre).image(padded, (height, width))


def mirrored_boxes(boxes: Boxes, width: int) -> Boxes:
    x1, y1, x2, y2 = boxes.T
    return np.column_stack([width - x2, y1, width - x1, y2])


def _cropped(pixels: np.ndarray, box: Boxes, bounds: Boxes) -> tuple[np.ndarray, Boxes]:
    height, width = pixels.shape[:2]
    left, top = np.floor(bounds[:2]).clip(0, (width - 1, height - 1)).astype(int)
    right, bottom = np.maximum(np.ceil(bounds[2:]).astype(int), (left + 1, top + 1))
    return pixels[top:bottom, left:right], box - (left, top, left, top)


def _shrunk(patch: np.ndarray, box: Boxes, factor: float) -> tuple[np.ndarray, Boxes]:
    """The patch and its box, resized if the factor is below 1."""
    if factor >= 1:
        return patch, box
    height, width = (max(round(side * factor), 1) for side in patch.shape[:2])
    return resize(patch, (height, width)), box * np.tile([width / patch.shape[1], height / patch.shape[0]], 2)
