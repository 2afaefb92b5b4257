"""How a model is stored. docs/detection.md describes the format."""

import hashlib
import json
import math
import os
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import models
from gpuhog.backends import Convolution, Layer, Refiner
from gpuhog.detection import dlib_models
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import KeptOut, Model
from gpuhog.errors import real_number, whole_number, whole_pair
from gpuhog.features import HOG
from gpuhog.features.stored import hog_data, hog_from_data
from gpuhog.geometry import DalalTriggs
from gpuhog.io import dlib_file, opencv_file, tensor_file

FORMAT_VERSION = 2

_Check = Callable[[str, Any], Any]


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, not {value!r}")
    return value


def _finite(name: str, value: Any) -> float:
    return real_number(name, value, above=-math.inf)


def _factors(name: str, pair: Any) -> tuple[float, float]:
    down, across = (real_number(name, factor, above=0) for factor in pair)
    return down, across


_REFINER_FIELDS: dict[str, _Check] = {
    "gate": real_number,
    "scan_weight": _finite,
    "context": _factors,
    "follows_box": _flag,
    "aligns": _flag,
    "regression_sees_units": _flag,
    "votes": _flag,
    "sees_place": _flag,
    "colour_grid": partial(whole_pair, minimum=0),
    "size_prior": _finite,
    "least_candidates": whole_number,
    "windows_per_candidate": whole_number,
}


def save(model: Model, path: Path) -> None:
    description, arrays = _contents(model, model.templates)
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
        "settings": asdict(model.settings),
    }
    if model.kept_out:
        description["kept_out"] = asdict(model.kept_out)
    if model.scanner:
        description["dlib"] = dlib_models.scanner_data(model.scanner)
    layers: dict[str, Layer | None] = {"templates": templates}
    if refiner := model.refiner:
        # Defaults are left out, so that a model of format 1 keeps its fingerprint, and its jobs can be resumed.
        changed = [name for name in _REFINER_FIELDS if getattr(refiner, name) != getattr(Refiner, name, None)]
        options = {name: _REFINER_FIELDS[name](name, getattr(refiner, name)) for name in changed}
        description["refiner"] = {"hog": hog_data(HOG(refiner.descriptor)), **options}
        layers |= {"regression": refiner.regression, "hidden": refiner.hidden, "output": refiner.output}
        for n, (filters, side, pools) in enumerate(refiner.convolutions):
            description["refiner"].setdefault("convolutions", []).append({"side": side, "pools": pools})
            layers[f"convolution{n}"] = filters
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
        model = Model.checked(hog, *templates, description["labels"], description["boxes"], **description["settings"])
        if "dlib" in description:
            model = dlib_models.with_scanner(model, description["dlib"])
        model = replace(model, kept_out=_kept_out(description.get("kept_out")))
        if "refiner" not in description:
            return model
        return replace(model, refiner=_refiner(description["refiner"], arrays, len(model.labels)))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error!r}): save the model again") from error


def _refiner(description: dict[str, Any], arrays: dict[str, np.ndarray], templates: int) -> Refiner:
    def layer(name: str) -> Layer:
        weights = arrays[f"{name}.weights"].reshape(len(arrays[f"{name}.biases"]), -1)
        return Layer.checked(weights, arrays[f"{name}.biases"], weights.shape[1])

    convolutions = tuple(
        Convolution(layer(f"convolution{n}"), whole_number("side", each["side"]), _flag("pools", each["pools"]))
        for n, each in enumerate(description.get("convolutions", ()))
    )
    layers: dict[str, Any] = {name: layer(name) for name in ("hidden", "output") if "hidden.biases" in arrays}
    options = {name: check(name, description[name]) for name, check in _REFINER_FIELDS.items() if name in description}
    descriptor = hog_from_data(description["hog"]).descriptor
    refiner = Refiner(descriptor, regression=layer("regression"), convolutions=convolutions, **layers, **options)

    units = len(refiner.hidden or ())
    shapes = {
        "regression": (4 * templates, units if refiner.regression_sees_units else refiner.feature_length),
        "hidden": (units, refiner.feature_length + refiner.extra_inputs),
        "output": (templates, units),
    }
    for name in ("regression", *layers):
        if getattr(refiner, name).weights.shape != shapes[name]:
            raise ValueError(f"the layer {name!r} must be shaped {shapes[name]}")
    return refiner


def _kept_out(figures: dict[str, Any] | None) -> KeptOut | None:
    if figures is None:
        return None
    checks: dict[Any, _Check] = {int: whole_number, float: _finite, bool: _flag}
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
