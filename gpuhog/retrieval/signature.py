"""How a whole image of any size becomes one vector."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from gpuhog.backends import Backend, PixelRule
from gpuhog.errors import whole_pair
from gpuhog.features import HOG, preprocessor_of, with_range
from gpuhog.features.channels import describe_planned
from gpuhog.features.patches import resize
from gpuhog.features.pixels import ValueRange
from gpuhog.features.stored import hog_data, hog_from_data
from gpuhog.geometry import Plan, Size, plan_pyramid
from gpuhog.retrieval import appearance


@dataclass(frozen=True)
class Signature:
    """The image is stretched to `size`, and its windows are joined.

    With `centred`, distances are taken after subtracting the collection's mean and scaling to unit length.

    With `appearance`, the vector has the features of the image in grey at half that size, which is the window's, and
    then the histograms of appearance.py.
    """

    hog: HOG
    size: Size
    stride: Size
    padding: Size = (0, 0)
    resizing: str = "average"  # or "opencv"
    centred: bool = True
    appearance: bool = False

    @classmethod
    def of(cls, descriptor: "str | HOG | Signature") -> "Signature":
        if isinstance(descriptor, HOG):
            return cls(descriptor, descriptor.window, descriptor.descriptor.block_stride)
        if not isinstance(descriptor, Signature) and descriptor not in PRESETS:
            raise ValueError(f"the descriptor must be a gpuhog.HOG, or {', '.join(map(repr, PRESETS))}: {descriptor!r}")
        return descriptor if isinstance(descriptor, Signature) else PRESETS[descriptor]

    def with_range(self, value_range: ValueRange | None) -> "Signature":
        """None keeps the range that it has."""
        return replace(self, hog=with_range(self.hog, value_range))

    @property
    def plan(self) -> Plan:
        return plan_pyramid(self.hog.descriptor, self.size, self.stride, self.padding)

    @property
    def length(self) -> int:
        if self.appearance:
            descriptor = self.hog.descriptor
            cell_rows = (self.size[0] // descriptor.cell[0] - 1) * 2  # two in each row of blocks
            return self.hog.length + appearance.length(cell_rows, descriptor.bins)
        return self.plan.window_count * self.hog.length

    def stretched(self, image: Any, backend: Backend, size: Size | None = None) -> np.ndarray:
        """(height, width, channels), by default of its own size."""
        pixels = preprocessor_of(self.hog).prepare(image, backend)
        if not pixels.size:
            raise ValueError("the image has no pixels")
        plane = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        return np.atleast_3d(
            (backend.preparer.resize_as_opencv if self.resizing == "opencv" else resize)(plane, size or self.size)
        )

    def describe(self, crops: list[np.ndarray], backend: Backend) -> np.ndarray:
        """A row for each result of `stretched`."""
        if self.appearance and crops:
            return self._with_appearance(np.stack([np.broadcast_to(crop, (*self.size, 3)) for crop in crops]), backend)
        if len({(crop.shape, crop.dtype) for crop in crops}) != 1:
            return np.array([self.describe([crop], backend)[0] for crop in crops], np.float32).reshape(-1, self.length)
        windows = describe_planned(np.stack(crops), self.plan, PixelRule(), self.hog.per_channel, backend)
        return windows.reshape(len(crops), -1)

    def _with_appearance(self, rgb: np.ndarray, backend: Backend) -> np.ndarray:
        descriptor, count, to_grey = self.hog.descriptor, len(rgb), PixelRule(grey=True)
        corners = [rgb[:, y::2, x::2] for y in (0, 1) for x in (0, 1)]
        halved = np.stack(corners).mean(axis=0, dtype=np.float32)
        one_window = plan_pyramid(descriptor, descriptor.window, self.stride)
        shape = backend.describe(np.rint(halved).astype(np.uint8), one_window, to_grey)[:, 0]

        windows = backend.describe(rgb, self.plan, to_grey).reshape(
            count, self.plan.scans[0]["rows"], -1, descriptor.length
        )
        rows = descriptor.as_grid(windows).mean(axis=(2, 4, 6))  # [image, window row, block row, cell row, bin]
        distinct = np.concatenate([rows[:, :, 0], rows[:, -1, 1:]], axis=1)  # windows are one block apart
        return np.hstack([shape, appearance.values(halved, distinct.reshape(count, -1, descriptor.bins))])

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {"hog": hog_data(self.hog)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Signature":
        if data["resizing"] not in ("average", "opencv"):
            raise ValueError(f"the resizing {data['resizing']!r} is unknown")
        size, stride, padding = (
            whole_pair(name, data[name], name != "padding") for name in ("size", "stride", "padding")
        )
        hog, has_appearance = hog_from_data(data["hog"]), bool(data.get("appearance"))  # format 1 lacks it
        signature = cls(hog, size, stride, padding, data["resizing"], bool(data["centred"]), has_appearance)
        if has_appearance and signature != PRESETS["general"].with_range(hog.value_range):
            raise ValueError("the histograms of appearance belong to the general descriptor alone")
        return signature


DEFAULT_PRESET = "general"
PRESETS = {
    "general": Signature(HOG.dalal_triggs(30, cell=10, bins=12, signed=True), (60, 60), (10, 10), appearance=True),
    "compact": Signature(HOG.dalal_triggs(30, cell=10, bins=12, signed=True, grey=True), (30, 30), (10, 10)),
    # OpenCV rounds the textbook's padding of 42 columns up to 48.
    "textbook": Signature(HOG.dalal_triggs(grey=True), (200, 150), (64, 64), (56, 48), "opencv", centred=False),
}
