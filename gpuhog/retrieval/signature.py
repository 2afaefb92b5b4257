"""How a whole image of any size becomes one vector."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from gpuhog.backends import Backend, PixelRule
from gpuhog.errors import whole_pair
from gpuhog.features import HOG
from gpuhog.features.patches import resize
from gpuhog.features.pixels import ValueRange
from gpuhog.geometry import Plan, Size, plan_pyramid


@dataclass(frozen=True)
class Signature:
    """The image is stretched to `size`, and its windows are joined.

    With `centred`, distances are taken after subtracting the collection's mean and scaling to unit length.
    """

    hog: HOG
    size: Size
    stride: Size
    padding: Size = (0, 0)
    resizing: str = "average"  # or "opencv"
    centred: bool = True

    @classmethod
    def of(cls, descriptor: "str | HOG | Signature") -> "Signature":
        if isinstance(descriptor, HOG):
            return cls(descriptor, descriptor.window, descriptor.descriptor.block_stride)
        if not isinstance(descriptor, Signature) and descriptor not in PRESETS:
            raise ValueError(f"the descriptor must be a gpuhog.HOG, {' or '.join(map(repr, PRESETS))}: {descriptor!r}")
        return descriptor if isinstance(descriptor, Signature) else PRESETS[descriptor]

    def with_range(self, value_range: ValueRange | None) -> "Signature":
        """None keeps the range that it has."""
        return replace(self, hog=self.hog.with_range(value_range))

    @property
    def plan(self) -> Plan:
        return plan_pyramid(self.hog.descriptor, self.size, self.stride, self.padding)

    @property
    def length(self) -> int:
        return self.plan.window_count * self.hog.length

    def stretched(self, image: Any, backend: Backend) -> np.ndarray:
        pixels = self.hog.prepare(image)
        if not pixels.size:
            raise ValueError("the image has no pixels")
        plane = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        return np.atleast_3d((backend.resize_as_opencv if self.resizing == "opencv" else resize)(plane, self.size))

    def describe(self, crops: list[np.ndarray], backend: Backend) -> np.ndarray:
        """A row for each result of `stretched`."""
        if len({(crop.shape, crop.dtype) for crop in crops}) != 1:
            return np.array([self.describe([crop], backend)[0] for crop in crops], np.float32).reshape(-1, self.length)
        return self.hog.computed(np.stack(crops), self.plan, PixelRule(), backend).reshape(len(crops), -1)

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {"hog": self.hog.to_data()}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Signature":
        if data["resizing"] not in ("average", "opencv"):
            raise ValueError(f"the resizing {data['resizing']!r} is unknown")
        size, stride, padding = (
            whole_pair(name, data[name], name != "padding") for name in ("size", "stride", "padding")
        )
        return cls(HOG.from_data(data["hog"]), size, stride, padding, data["resizing"], bool(data["centred"]))


PRESETS = {
    "compact": Signature(HOG.dalal_triggs(30, cell=10, bins=12, signed=True, grey=True), (30, 30), (10, 10)),
    # OpenCV rounds the textbook's padding of 42 columns up to 48.
    "textbook": Signature(HOG.dalal_triggs(grey=True), (200, 150), (64, 64), (56, 48), "opencv", centred=False),
}
