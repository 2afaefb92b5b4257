"""From what one of dlib's files holds to a model, and back."""

import math
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.boxes import sides
from gpuhog.detection.model import Model
from gpuhog.features import HOG
from gpuhog.geometry import Felzenszwalb
from gpuhog.geometry.dlib import SCALE_STEP, Scanner, filter_side
from gpuhog.io.models import dlib_file
from gpuhog.io.models.dlib_file import Stored

FRONTAL = "dlib"
"""The name of dlib's frontal face detector, wherever a model is named."""

_LEAST_STRENGTH, _LEAST_SHARE = 1e-4, 1e-3
"""dlib drops the terms of a plane that are weaker than this, or than this share of the plane's strongest."""

_MOST_LEVELS = 1000
_SCANNER_FIELDS = ("padding", "most_levels", "smallest_level", "overlaps", "upsampling")


def from_stored(stored: Stored, label: str = "object") -> Model:
    scanner, filters = stored.scanner, np.stack([_as_applied(each) for each in stored.filters])
    weights = filters.transpose(0, 3, 2, 1).reshape(len(filters), -1)
    settings = {"min_size": scanner.min_size, "scale_step": SCALE_STEP, "overlap": scanner.overlaps[1], "smooth": False}
    model = Model.checked(HOG(scanner.descriptor), weights, -stored.thresholds, label, scanner.box, **settings)
    return replace(model, scanner=scanner)


def _as_applied(planes: np.ndarray) -> np.ndarray:
    """If its planes have few strong terms in all, dlib applies a filter as those terms alone."""
    down, strengths, across = np.linalg.svd(planes, full_matrices=False)
    strong = strengths >= np.maximum(_LEAST_STRENGTH, _LEAST_SHARE * strengths[:, :1])
    if np.count_nonzero(strong) > strong.size / 3:
        return planes
    return (down * (strengths * strong)[:, None]) @ across


def scanner_data(scanner: Scanner) -> dict[str, Any]:
    """What gpuhog's own model file holds of it."""
    return {name: getattr(scanner, name) for name in _SCANNER_FIELDS}


def with_scanner(model: Model, data: dict[str, Any]) -> Model:
    descriptor = model.hog.descriptor
    if not isinstance(descriptor, Felzenszwalb):
        raise TypeError(f"dlib's search cannot have the descriptor {descriptor.name!r}")
    return replace(model, scanner=Scanner(descriptor, **{name: data[name] for name in _SCANNER_FIELDS}))


def export(model: Model, path: Path) -> list[str]:
    """Write the templates as a `simple_object_detector` would, and return what the file cannot hold."""
    descriptor, templates = model.hog.descriptor, model.templates
    if not isinstance(descriptor, Felzenszwalb) or descriptor.cell[0] != descriptor.cell[1]:  # the format's fields
        raise ValueError(
            f"dlib computes only Felzenszwalb's descriptor with square cells, and this model has {descriptor.name!r} "
            f"with cells of {descriptor.cell}: train it with HOG.felzenszwalb"
        )
    if not dlib_file.has_suffix(path):
        raise ValueError(f"dlib's files end in .svm: name it {path.stem}.svm")
    scanner = model.scanner or _nearest_scanner(model, descriptor)
    height, width = (_window_side(cells, scanner) for cells in descriptor.blocks)
    filters = templates.weights.reshape(len(templates), *descriptor.blocks[::-1], -1).transpose(0, 3, 2, 1)
    stored = Stored(
        cell=scanner.cell,
        padding=scanner.padding,
        window=(height, width),
        most_levels=scanner.most_levels,
        smallest_level=scanner.smallest_level,
        nuclear_norm=0.0,
        overlaps=model.query.dlib_overlaps or (1.0, model.settings.overlap),
        filters=filters.astype(np.float64),
        thresholds=-templates.biases.astype(np.float64),
        upsampling=scanner.within(model.settings.min_size, None).upsampling,
    )
    dlib_file.write(path, stored)
    left_out = [*model.beyond_templates(), f"the labels, {', '.join(map(repr, model.classes))}"]
    if (model.boxes != scanner.box).any():
        left_out.append(f"the object's box in the window: dlib's will be {scanner.box}")
    return left_out


def _nearest_scanner(model: Model, descriptor: Felzenszwalb) -> Scanner:
    """Its rectangle has about the area of the model's boxes."""
    area = sides(model.boxes).prod(axis=1).mean()
    paddings = range((min(descriptor.blocks) + 1) // 2)
    scanners = [Scanner(descriptor, padding, _MOST_LEVELS, (0, 0), (1, 1), upsampling=0) for padding in paddings]
    nearest = min(scanners, key=lambda each: abs(math.log(sides(np.array(each.box)).prod() / area)))
    width, height = sides(np.array(nearest.box)).tolist()
    return replace(nearest, smallest_level=(height, width))


def _window_side(cells: int, scanner: Scanner) -> int:
    """In pixels, for a filter of so many cells. The file holds this, and dlib works the cells out."""
    sides_to_try = count((cells - 2 * scanner.padding) * scanner.cell, -1)
    return next(side for side in sides_to_try if filter_side(side, scanner.cell, scanner.padding) == cells)
