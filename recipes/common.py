"""Build a model from all the scenes, or measure its recipe on scenes that it has not seen."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

import gpuhog

Recipe = Callable[[Path, list[gpuhog.Example], list[Path]], gpuhog.Detector]
FIGURES = ("ap", "ap50", "ap75", "log_average_miss_rate", "precision", "recall", "false_boxes_per_megapixel")


def main(name: str, folder: str, recipe: Recipe, not_background: Collection[str] = (), **settings: Any) -> None:
    """`settings` are for measuring. Every fifth background is never trained on."""
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--cross-validate", action="store_true")
    arguments = parser.parse_args()
    scenes = gpuhog.read_annotations(arguments.data / folder / "scenes/annotations.json")
    backgrounds = sorted((arguments.data / "backgrounds").glob("*.jpg"))
    unseen = [path for path in backgrounds[::5] if path.stem not in not_background]
    backgrounds = [path for n, path in enumerate(backgrounds) if n % 5 and path.stem not in not_background]

    def measure(title: str, detector: gpuhog.Detector, part: list[gpuhog.Example]) -> list[float]:
        figures = gpuhog.evaluate(part, detector, **settings).to_dict()
        figures |= {FIGURES[-1]: gpuhog.evaluate(part, detector, backgrounds=unseen).to_dict()[FIGURES[-1]]}
        print(
            f"{title}: threshold {figures['threshold']:g}", *(f"{key} {figures[key]:.3f}" for key in FIGURES), sep=", "
        )
        return [figures[key] for key in FIGURES]

    if arguments.cross_validate:
        halves = scenes[::2], scenes[1::2]
        rows = [measure(f"half {n + 1}", recipe(arguments.data, halves[1 - n], backgrounds), halves[n]) for n in (0, 1)]
        print("mean:", *(f"{key} {value:.3f}" for key, value in zip(FIGURES, np.mean(rows, axis=0), strict=True)))
    else:
        detector = recipe(arguments.data, scenes, backgrounds)
        detector.save(Path(gpuhog.__file__).parent / "models" / f"{name}.safetensors")
        measure("scenes that it was trained on", detector, scenes)
