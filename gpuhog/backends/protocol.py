"""What a back end does, and the images and windows that it takes and gives."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuhog.backends.arrays import Array
from gpuhog.backends.common.levels import PixelRule
from gpuhog.backends.common.preparing import Preparer
from gpuhog.backends.device import Device
from gpuhog.backends.layers import Layer
from gpuhog.backends.query import Found, Query
from gpuhog.geometry import Plan

DEFAULT_RULE = PixelRule()


class Job(NamedTuple):
    """An image shaped (height, width, channels), and its plan.

    If the descriptor takes bytes, the image has any real type and one to four channels, and the back end applies
    `rule`. Otherwise it is uint8, uint16, float32 or float64, with any number of channels.
    """

    image: Array
    plan: Plan
    rule: PixelRule = DEFAULT_RULE
    ready: Hashable | None = None  # its `Device.mark`; with None, a GPU follows the stream of the thread that searches

    def area(self) -> int:
        height, width = self.plan.image_size
        return height * width


class Hits(NamedTuple):
    """The scores of one plan that reached a threshold, ordered by the window's number and then the template's."""

    windows: NDArray[np.int64]
    templates: NDArray[np.int64]
    scores: NDArray[np.float32]

    @classmethod
    def above(cls, threshold: float, scores: NDArray[np.float32], first_window: int) -> "Hits":
        """From `scores[window, template]`."""
        windows, templates = np.divmod(np.flatnonzero(scores >= float32_ceiling(threshold)), scores.shape[1])
        return cls(windows + first_window, templates, scores[windows, templates])

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> "Hits":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(NO_HITS, *parts, strict=True)))

    def take(self, index: Any) -> "Hits":
        return Hits(self.windows[index], self.templates[index], self.scores[index])


NO_HITS = Hits(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


@lru_cache(maxsize=64)
def float32_ceiling(threshold: float) -> np.float32:
    """The float32 that lets through the same float32 scores as `threshold` does."""
    nearest = np.float32(min(max(threshold, -3e38), 3e38))
    return nearest if float(nearest) >= threshold else np.nextafter(nearest, np.float32(np.inf))


class Backend(Protocol):
    """The arithmetic. Results do not depend on how work is batched.

    Callers have checked types and shapes. Pixels that cannot be brought to bytes, such as NaN, are a `ValueError`.
    The plans of one call share their lattice and their order of channels.
    """

    @property
    def name(self) -> str:
        """For people: "cpu (2 threads)"."""

    @property
    def device(self) -> Device:
        """Where it computes."""

    @property
    def preparer(self) -> Preparer:
        """Its quickest ways to bring pixels in main memory to bytes, and to resize them."""

    def describe(self, images: Array, plan: Plan, rule: PixelRule = DEFAULT_RULE) -> Array:
        """(image, height, width, channels) to (image, window, value) float32, where the images live."""

    def scan(self, jobs: Sequence[Job], templates: Layer, threshold: float) -> list[Hits]:
        """Each job's windows that score `threshold` or more."""

    def search(self, jobs: Sequence[Job], query: Query) -> list[Found | ValueError]:
        """Each job's final boxes, or what is wrong with its pixels, so that one bad image costs no other."""
