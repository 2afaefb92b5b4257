"""What the recipes share: the split of the photos, the scale of the scores, and the figures for a model's card."""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from PIL import Image

import gpuhog

SHOW_PEOPLE = (
    "263978",
    "483719",
    "apse_indoor_sun_btyikdiooedkvend",
    "bullring_sun_amoyglwvwppnboht",
    "candy_store_sun_aoqcvifuszwpcvcj",
    "carrousel_sun_aaafspbtffjzbnwo",
    "hanger_indoor_sun_bylwfssbshtjdlug",
    "market_outdoor_sun_bnshngjecrewktzn",
    "subway_platform_sun_bjvfosnqkelfmhwy",
)
"""Backgrounds that the models of people leave out. Model-labelled, from an early detector's best hit in each photo."""

MARGIN = -1.0
"""Where an SVM puts the background."""

STRICT_SCORE = 0.05
"""Every built-in model gives about 0.1 false boxes a megapixel above this, so that their scores are alike."""

_DISTANT_PLACE = (-3.5, 0.2, 0.2, 0.2, 0.2)
"""The size and the four gaps of a box far inside a large photo. Networks that see places were also shown such ones."""

_FIGURES = ("ap", "ap50", "ap75", "log_average_miss_rate", "precision", "recall")


class Split(NamedTuple):
    """The test photos have no part in training, or in choosing a setting."""

    train: list[Any]
    validation: list[Any]
    test: list[Any]

    @classmethod
    def of(cls, photos: Sequence[Any], test_every: int, validate_every: int | None = None) -> "Split":
        test, validation = photos[::test_every], photos[1::validate_every] if validate_every else []
        return cls([each for each in photos if each not in test and each not in validation], [*validation], [*test])


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--measure", action="store_true", help="measure the model that ships, and train nothing")
    parser.add_argument("--start", type=Path, help="a model of this recipe to take in place of training one")
    parser.add_argument("--threads", type=int)
    return parser.parse_args()


def scenes(data: Path, folder: str) -> Split:
    photos = gpuhog.read_annotations(data / folder / "scenes/annotations.json")
    return Split(photos[::2], [], photos[1::2])


def backgrounds(data: Path, left_out: Sequence[str] = ()) -> Split:
    split = Split.of(sorted((data / "backgrounds").glob("*.jpg")), test_every=5, validate_every=5)
    return Split(*([path for path in part if path.stem not in left_out] for part in split))


class ModelFile(NamedTuple):
    """What a saved model holds, to be changed in place. docs/development/formats.md describes it."""

    description: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, detector: gpuhog.Detector) -> "ModelFile":
        with TemporaryDirectory() as folder:
            detector.save(path := Path(folder, "model"))
            with safetensors.safe_open(path, "numpy") as file:
                description = json.loads(file.metadata()["gpuhog"])
            del description["checksum"]
            return cls(description, safetensors.numpy.load(path.read_bytes()))

    def detector(self, like: gpuhog.Detector) -> gpuhog.Detector:
        with TemporaryDirectory() as folder:
            path = Path(folder, "model")
            safetensors.numpy.save_file(self.arrays, path, {"gpuhog": json.dumps(self.description)})
            return gpuhog.Detector.load(path, like.device, threads=like.threads)


def with_refiner(detector: gpuhog.Detector, **fields: Any) -> gpuhog.Detector:
    file = ModelFile.of(detector)
    file.description["refiner"] |= fields
    return file.detector(like=detector)


def for_any_frame(detector: gpuhog.Detector) -> gpuhog.Detector:
    """A model of one shape, with a network that heeds neither a box's place nor whether colours are RGB or BGR."""
    file = ModelFile.of(detector)
    refiner, arrays = file.description["refiner"], file.arrays
    weights = arrays["hidden.weights"].astype(np.float32)
    first_colour = weights.shape[1] - 3 * math.prod(refiner["colour_grid"])
    others, colours = np.hsplit(weights, [first_colour])
    if refiner["sees_place"]:
        (x1, y1, x2, y2), (size, *gaps) = file.description["boxes"][0], _DISTANT_PLACE
        place = np.array([size, math.log2((x2 - x1) / (y2 - y1)), *gaps], np.float32)
        others, place_weights = np.hsplit(others, [-len(place)])
        arrays["hidden.biases"] = arrays["hidden.biases"] + place_weights @ place
        refiner["sees_place"] = False
    as_rgb = colours.reshape(len(colours), -1, 3)
    either_way = (as_rgb + as_rgb[..., ::-1]) / 2
    arrays["hidden.weights"] = np.hstack([others, either_way.reshape(colours.shape)]).astype(np.float16)
    return file.detector(like=detector)


def calibrated(detector: gpuhog.Detector, empty: Sequence[Any]) -> gpuhog.Detector:
    """With its scores scaled so that `STRICT_SCORE` allows 0.1 false boxes a megapixel, and the margin stays at -1."""
    suggested = false_boxes(detector, empty).suggested_threshold
    measured = math.ceil(round(suggested * 20, 6)) / 20  # a few photos tell it no finer
    gain = (STRICT_SCORE - MARGIN) / (measured - MARGIN)
    offset = MARGIN * (1 - gain)
    # A score is scan_weight of the scan's and the rest of the network's, so the network's output takes the offset.
    file = ModelFile.of(detector)
    refiner, arrays = file.description["refiner"], file.arrays
    scan_weight = gain * refiner["scan_weight"]
    network_gain = gain * (1 - refiner["scan_weight"]) / (1 - scan_weight)
    refiner["scan_weight"] = scan_weight
    for name in ("output.weights", "output.biases"):
        arrays[name] = network_gain * arrays[name].astype(np.float32)
    arrays["output.biases"] += offset / (1 - scan_weight)
    prefer_larger = round(gain * detector.settings.prefer_larger, 2)
    return file.detector(like=detector).replace(prefer_larger=prefer_larger)


def ship(name: str, detector: gpuhog.Detector) -> None:
    """Without training's own figures, which were for other settings."""
    file = ModelFile.of(detector)
    file.description.pop("kept_out", None)
    file.detector(like=detector).save(Path(gpuhog.__file__).parent / "models" / f"{name}.safetensors")


def false_boxes(detector: gpuhog.Detector, photos: Sequence[Any]) -> Any:
    """`evaluate` also wants a labelled image, whose figures are of no interest here."""
    stand_in = gpuhog.Example(np.zeros((8, 8, 3), np.uint8), [(0, 0, 8, 8)], detector.labels[0])
    return gpuhog.evaluate([stand_in], detector, backgrounds=photos).backgrounds


def measure(title: str, detector: gpuhog.Detector, photos: Sequence[gpuhog.Example], **settings: Any) -> None:
    report(title, photos, gpuhog.evaluate(photos, detector, **settings))


def in_grey(photo: gpuhog.Example) -> gpuhog.Example:
    return replace(photo, image=np.asarray(Image.fromarray(photo.pixels()).convert("L")))


def in_bgr(photo: gpuhog.Example) -> gpuhog.Example:
    return replace(photo, image=np.atleast_3d(photo.pixels())[..., ::-1])


def with_other_colours(photos: list[gpuhog.Example]) -> list[gpuhog.Example]:
    """Each photo twice. Of the copies, half are grey, and an eighth are in OpenCV's order."""
    grey, bgr = map(in_grey, photos[::2]), map(in_bgr, photos[1::8])
    return [*photos, *grey, *bgr, *photos[3::8], *photos[5::8], *photos[7::8]]


def measure_in_other_forms(title: str, detector: gpuhog.Detector, photos: Sequence[gpuhog.Example]) -> None:
    """As they are, in other colours, and joined into the frames of a large camera."""
    photos = [replace(each, image=np.asarray(Image.fromarray(each.pixels()).convert("RGB"))) for each in photos]
    forms = {"RGB": photos, "BGR": [*map(in_bgr, photos)], "grey": [*map(in_grey, photos)]}
    for across in (4, 6):
        count = across * across
        groups = [photos[first : first + count] for first in range(0, len(photos), count)]
        forms[f"{count} in a frame"] = [_joined(group, across) for group in groups]
    for form, examples in forms.items():
        measure(f"{title}, {form}", detector, examples)


def _joined(photos: Sequence[gpuhog.Example], across: int) -> gpuhog.Example:
    """A square grid of the photos, at their own resolution and on a grey ground."""
    height, width, _ = np.max([each.image.shape for each in photos], axis=0)
    frame, boxes = Image.new("RGB", (across * width, across * height), "grey"), []
    for number, photo in enumerate(photos):
        left, top = number % across * width, number // across * height
        frame.paste(Image.fromarray(photo.image), (left, top))
        boxes.append(photo.boxes + np.array([left, top, left, top]))
    labels = np.concatenate([each.labels for each in photos])
    ignored = np.concatenate([each.ignored for each in photos])
    return gpuhog.Example(np.asarray(frame), np.vstack(boxes), labels, ignored=ignored)


def report(title: str, photos: Sequence[gpuhog.Example], evaluation: Any) -> None:
    figures = evaluation.to_dict()
    counts = f"{title}: {len(photos)} photos, {figures['objects']} objects, threshold {figures['threshold']:g}"
    print(counts, *(f"{key} {figures[key]:.3f}" for key in _FIGURES), sep=", ", flush=True)


def count_false_boxes(title: str, detector: gpuhog.Detector, photos: Sequence[Any]) -> None:
    empty = false_boxes(detector, photos)
    print(f"{title}: {empty.per_megapixel:.2f} false boxes a megapixel, in {empty.megapixels:.0f}", flush=True)
