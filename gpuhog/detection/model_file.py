"""How a model is stored. docs/development/formats.md describes the format."""

import hashlib
import json
import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import models
from gpuhog.backends import Layer
from gpuhog.boxes import sides
from gpuhog.detection import dlib_models, refiner_file
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import KeptOut, Model
from gpuhog.detection.refiner_file import Check, finite, flag
from gpuhog.detection.settings import Settings, settings_data, updated
from gpuhog.errors import real_number, whole_number
from gpuhog.features import HOG
from gpuhog.features.stored import completed_hog, hog_data, hog_from_data
from gpuhog.geometry import DalalTriggs
from gpuhog.io.models import dlib_file, opencv_file, tensor_file

FORMAT_VERSION = 3


def save(model: Model, path: Path) -> None:
    description, arrays = _contents(model, model.templates)
    description["hog"] = completed_hog(description["hog"])
    if model.refiner:
        description["refiner"] = refiner_file.completed(description["refiner"])
    narrow = {name: _narrowed(array) for name, array in arrays.items()}
    tensor_file.write(path, "model", FORMAT_VERSION, description, narrow)


def fingerprint(model: Model) -> str:
    """A text that changes with the weights or any setting."""
    if isinstance(model.scorer, Estimator):
        description, arrays = _contents(model, None)
        description["estimator"] = model.scorer.fingerprint
    else:
        description, arrays = _contents(model, model.scorer)
    return hashlib.sha256(b"".join([json.dumps(description).encode(), *map(bytes, arrays.values())])).hexdigest()


def _contents(model: Model, templates: Layer | None) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    description: dict[str, Any] = {
        "hog": hog_data(model.hog),
        "labels": model.labels,
        "boxes": model.boxes.tolist(),
        "settings": settings_data(model.settings),
    }
    if model.kept_out:
        description["kept_out"] = asdict(model.kept_out)
    if model.min_sizes:
        description["min_sizes"] = model.min_sizes
    if model.scanner:
        description["dlib"] = dlib_models.scanner_data(model.scanner)
    layers: dict[str, Layer | None] = {"templates": templates}
    if model.refiner:
        description["refiner"] = refiner_file.describe(model.refiner)
        layers |= refiner_file.layers(model.refiner)
    arrays = {f"{name}.{part}": array for name, layer in layers.items() if layer for part, array in vars(layer).items()}
    return description, arrays


def _narrowed(array: np.ndarray) -> np.ndarray:
    """In float16, if that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float16)
    return narrow if np.array_equal(narrow, array) else array


def load(source: str | os.PathLike[str]) -> Model:
    if source == dlib_models.FRONTAL:
        return dlib_models.from_stored(dlib_file.frontal(), "face")
    path = models.find(source)
    if dlib_file.is_meant(path):
        return dlib_models.from_stored(dlib_file.read(path))
    if opencv_file.has_suffix(path):
        return _from_opencv(path)
    description, arrays = tensor_file.read(path, "model", FORMAT_VERSION)
    try:
        hog, templates = hog_from_data(description["hog"]), (arrays["templates.weights"], arrays["templates.biases"])
        model = Model.checked(hog, *templates, description["labels"], description["boxes"])
        model = replace(model, settings=_settings(model, description["settings"]))
        if "dlib" in description:
            model = dlib_models.with_scanner(model, description["dlib"])
        model = replace(model, kept_out=_kept_out(description.get("kept_out")))
        if "min_sizes" in description:
            sizes = zip(description["min_sizes"], model.labels, strict=True)
            model = replace(model, min_sizes=tuple(real_number("min_sizes", size, above=1) for size, _ in sizes))
        if "refiner" not in description:
            return model
        return replace(model, refiner=refiner_file.read(description["refiner"], arrays, len(model.labels)))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error!r}): save the model again") from error


def _settings(model: Model, given: dict[str, Any]) -> Settings:
    """With what a file of format 1 or 2 means where it omits one, whatever the defaults of `Model` have become."""
    min_size, stride = max(float(sides(model.boxes)[:, 1].max()), 2), model.hog.descriptor.block_stride
    return updated(Settings(0.0, min_size, None, 1.05, stride, 0.5, 0.0, None, True, True), model.classes, **given)


def _kept_out(figures: dict[str, Any] | None) -> KeptOut | None:
    if figures is None:
        return None
    checks: dict[Any, Check] = {int: whole_number, float: finite, bool: flag}
    return KeptOut(**{each.name: checks[each.type](each.name, figures[each.name]) for each in fields(KeptOut)})


def _from_opencv(path: Path) -> Model:
    stored = opencv_file.read(path)
    if not len(stored.svm_detector):
        raise ValueError(f"{path} holds a descriptor but no weights: call setSVMDetector before saving it")
    return Model.checked(HOG(stored.descriptor()), *stored.weights_and_bias(), "object", None, smooth=False)


def export_opencv(model: Model, path: Path) -> list[str]:
    """Write the template as `cv2.HOGDescriptor.save` would, and return what the file cannot hold."""
    descriptor, templates = model.hog.descriptor, model.templates
    if not isinstance(descriptor, DalalTriggs):  # the file's format is that class's fields
        raise ValueError(
            f"OpenCV cannot compute the descriptor {descriptor.name!r}: only Dalal-Triggs models can be exported"
        )
    if len(templates) > 1:
        raise ValueError(f"OpenCV's file holds one template, and this model has {len(templates)}: train one alone")
    if not opencv_file.has_suffix(path):
        raise ValueError(f"OpenCV's files end in .xml, .yml or .json: name it {path.stem}.xml")
    opencv_file.write(path, opencv_file.Parameters.of(descriptor, np.append(templates.weights, templates.biases)))
    box = ", ".join(f"{corner:.1f}" for corner in model.boxes[0])
    return [f"the label, {model.labels[0]!r}", f"the object's box in the window, ({box})", *model.beyond_templates()]
