"""What the recipes share: the split of the photos, the scale of the scores, and the figures for a model's card."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gpuhog
from gpuhog.backends import Layer
from gpuhog.detection import detector_of
from gpuhog.detection.model import MARGIN
from gpuhog.evaluation.backgrounds import false_boxes
from gpuhog.evaluation.scoring import Evaluation
from gpuhog.streaming import silent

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

THRESHOLD = 0.05
"""The default of every built-in model, so that a score means about the same with each."""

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
    parser.add_argument("--threads", type=int)
    return parser.parse_args()


def scenes(data: Path, folder: str) -> Split:
    photos = gpuhog.read_annotations(data / folder / "scenes/annotations.json")
    return Split(photos[::2], [], photos[1::2])


def backgrounds(data: Path, left_out: Sequence[str] = ()) -> Split:
    split = Split.of(sorted((data / "backgrounds").glob("*.jpg")), test_every=5, validate_every=5)
    return Split(*([path for path in part if path.stem not in left_out] for part in split))


def with_refiner(detector: gpuhog.Detector, **fields: Any) -> gpuhog.Detector:
    assert detector.model.refiner
    model = replace(detector.model, refiner=replace(detector.model.refiner, **fields))
    return detector_of(model, detector.device, detector.threads)


def calibrated(detector: gpuhog.Detector, empty: Sequence[Any]) -> gpuhog.Detector:
    """With its scores on a scale where `THRESHOLD` allows 0.1 false boxes a megapixel, and the margin stays at -1."""
    refiner = detector.model.refiner
    assert refiner and refiner.output
    suggested = false_boxes(detector, empty, silent).suggested_threshold
    measured = math.ceil(round(suggested * 20, 6)) / 20  # a few photos tell it no finer
    gain = (THRESHOLD - MARGIN) / (measured - MARGIN)
    offset = MARGIN * (1 - gain)
    # A score is scan_weight of the scan's and the rest of the network's, so the network's output takes the offset.
    scan_weight = gain * refiner.scan_weight
    network_gain = gain * (1 - refiner.scan_weight) / (1 - scan_weight)
    weights, biases = network_gain * refiner.output.weights, network_gain * refiner.output.biases
    output = Layer.checked(weights, biases + offset / (1 - scan_weight), weights.shape[1])
    detector = with_refiner(detector, scan_weight=scan_weight, output=output)
    return detector.replace(threshold=THRESHOLD, prefer_larger=round(gain * detector.settings.prefer_larger, 2))


def ship(name: str, detector: gpuhog.Detector) -> None:
    """Without training's own figures, which were for other settings."""
    model = replace(detector.model, kept_out=None)
    detector_of(model, "cpu", None).save(Path(gpuhog.__file__).parent / "models" / f"{name}.safetensors")


def measure(title: str, detector: gpuhog.Detector, photos: Sequence[gpuhog.Example], **settings: Any) -> None:
    report(title, photos, gpuhog.evaluate(photos, detector, **settings))


def report(title: str, photos: Sequence[gpuhog.Example], evaluation: Evaluation) -> None:
    figures = evaluation.to_dict()
    counts = f"{title}: {len(photos)} photos, {figures['objects']} objects, threshold {figures['threshold']:g}"
    print(counts, *(f"{key} {figures[key]:.3f}" for key in _FIGURES), sep=", ", flush=True)


def count_false_boxes(title: str, detector: gpuhog.Detector, photos: Sequence[Any]) -> None:
    empty = false_boxes(detector, photos, silent)
    print(f"{title}: {empty.per_megapixel:.2f} false boxes a megapixel, in {empty.megapixels:.0f}", flush=True)
