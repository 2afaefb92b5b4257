"""What every step of training works with: the examples, the model's specification, the hardware and the seed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from gpuhog.backends import Array, Backend
from gpuhog.boxes import Boxes, sides
from gpuhog.features import preprocessor_of
from gpuhog.geometry import Descriptor, plan_regions
from gpuhog.io.annotations import Example, entry
from gpuhog.io.annotations.example import is_file
from gpuhog.streaming import Progress, ordered_map
from gpuhog.training.spec import ModelSpec

Result = TypeVar("Result")

_CACHED_VALUES = 1 << 25
"""A data set with no more pixel values than this stays decoded, which spares it from being read a dozen times."""


@dataclass(frozen=True)
class TrainingContext:
    examples: Sequence[Example]
    spec: ModelSpec
    backend: Backend  # works on one image, on the calling thread
    threads: int
    memory: int  # bytes for features
    seed: int
    progress: Progress
    kept_out: frozenset[int] = frozenset()  # the numbers of the examples that are not learned from
    scenes: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # for each example, from `with_scenes`
    _decoded: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def training_examples(self) -> list[tuple[int, Example]]:
        """Those that are not kept out, each with its number."""
        return [(number, each) for number, each in enumerate(self.examples) if number not in self.kept_out]

    @property
    def is_crop(self) -> np.ndarray:
        """For each example, whether it is a crop and not a photo."""
        return np.array([each.crop for each in self.examples])

    @property
    def object_count(self) -> int:
        """The number of training objects. An object is counted once for each pose that it is a positive of.

        The poses of an object that may lie at any angle count as one.
        """
        poses = [pose for pose in self.spec.poses if not (self.spec.outlines and pose.tilt)]
        return sum(len(pose.objects(each)) for _, each in self.training_examples for pose in poses)

    def pixels(self, number: int) -> np.ndarray:
        if (pixels := self._decoded.get(number)) is None:
            example = self.examples[number]
            image = example.pixels()
            with entry(example.image if is_file(example.image) else f"image {number}"):
                pixels = preprocessor_of(self.spec.hog).prepare(image)
            if pixels.size * len(self.examples) <= _CACHED_VALUES:
                self._decoded[number] = pixels
        return pixels

    def random(self, step: str, *numbers: int) -> np.random.Generator:
        """A generator for one step and example, so that the order of threads does not matter.

        The step's name is part of the seed, so rewording it changes the trained model.
        """
        return np.random.default_rng([self.seed, *step.encode(), *numbers])

    def as_part(self, step: str, number: int, parts: int) -> "TrainingContext":
        """A context whose progress is reported as one of the equal parts of a longer step."""
        return replace(self, progress=lambda _, done, total: self.progress(step, number * total + done, parts * total))

    def map_examples(self, step: str, numbers: Sequence[int], work: Callable[[int, Any], Result]) -> Iterator[Result]:
        """Run `work(number, random)` for these examples on several threads, and give the results in order."""

        def on_our_gpu(number: int) -> Result:
            with self.backend.device.serving(None):
                return work(number, self.random(step, number))

        self.progress(step, 0, len(numbers))
        results = ordered_map(on_our_gpu, numbers, self.threads)
        for done, result in enumerate(results, 1):
            yield result
            self.progress(step, done, len(numbers))

    def describe(self, descriptor: Descriptor, pixels: np.ndarray, regions: Boxes, for_svm: bool = False) -> Array:
        """[region, feature]. Features `for_svm` stay on the device."""
        source = self.backend.device.to_device(pixels) if for_svm else pixels
        # Consecutive regions of a like size are computed together, so they are sorted by size.
        order = np.argsort((np.abs(sides(regions)) / descriptor.window[::-1]).min(axis=1), kind="stable")
        features = self.backend.describe(source[None], plan_regions(descriptor, pixels.shape[:2], regions[order]))[0]
        return features[np.argsort(order)]
