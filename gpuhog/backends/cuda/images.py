"""A batch's images on the device: where they lie, and their packing into 8-bit pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.launch import Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.tables import Columns, groups, starts
from gpuhog.backends.protocol import PixelRule
from gpuhog.backends.reference.levels import is_plain
from gpuhog.geometry import REDUCTIONS, Plan, reduced

_TILE_SIDE = REDUCTIONS[-1]
_EXTREMES = 6

_C_TYPES = {
    "b1": "unsigned char",
    "u1": "unsigned char",
    "u2": "unsigned short",
    "u4": "unsigned int",
    "u8": "unsigned long long",
    "i1": "signed char",
    "i2": "short",
    "i4": "int",
    "i8": "long long",
    "f2": "unsigned short",
    "f4": "float",
    "f8": "double",
}


class Stack(NamedTuple):
    """So many images with one plan."""

    plan: Plan
    images: int
    channels: int


@dataclass(eq=False)
class Images:
    """Stacks of one type, with a row of `table` for each image. Whoever runs the commands says where they lie."""

    stacks: Sequence[Stack]
    dtype: np.dtype
    columns: Columns
    table: Buffer
    pixels: Buffer | None = None  # once they are packed
    ranges: Buffer | None = None  # [image]: its darkest and brightest value, if those can be at fault

    @classmethod
    def listed(cls, commands: Commands, stacks: Sequence[Stack], dtype: np.dtype, all_reductions: bool) -> "Images":
        """A second stage may need any reduction, and a scan only those of its plan."""
        rows = [
            (*plan.image_size, channels, REDUCTIONS[-1] if all_reductions else max(plan.reductions, default=1))
            for plan, _, channels in stacks
        ]
        repeated = np.repeat(np.array(rows, np.int64), [stack.images for stack in stacks], axis=0)
        columns = dict(zip(("height", "width", "channels", "largest_reduction"), repeated.T, strict=True))
        columns["packed"] = _packed_before(columns["height"], columns["width"], 2 * columns["largest_reduction"])
        columns["pixels"] = starts(columns["packed"])
        unknown = dict.fromkeys(("address", "row_stride", "column_stride", "channel_stride"), 0)
        table = sources.table("Image", columns | unknown)
        return cls(stacks, dtype, columns, commands.input(table.shape, table.dtype, table))

    def __len__(self) -> int:
        return self.table.shape[0]

    def places(self) -> np.ndarray:
        """Once the commands are bound: each image's address and its three strides, to be filled in."""
        return self.table.host.view(np.int64).reshape(len(self), -1)[:, :4]

    def place_stack(self, array: DeviceArray) -> None:
        places = self.places()
        places[:, 0], places[:, 1:] = array.data.ptr + np.arange(len(self)) * array.strides[0], array.strides[1:]

    def origins(self, numbers: np.ndarray, reductions: np.ndarray) -> np.ndarray:
        """The table for scans of the numbered images."""
        heights, widths, firsts = (self.columns[name][numbers] for name in ("height", "width", "pixels"))
        pixels = firsts + _packed_before(heights, widths, reductions)
        columns = {"image": numbers, "reduction": reductions, "pixels": pixels, "width": reduced(widths, reductions)}
        return sources.table("Origin", columns)

    def pack(self, commands: Commands, rule: PixelRule, channels: int) -> None:
        """Bring the pixels to levels with so many channels, and reduce them."""
        plain = all(is_plain(self.dtype, stack.channels, rule) for stack in self.stacks)
        launcher = _packer(commands.runtime, self.dtype, channels, plain)
        tiles = groups(self.columns["height"], _TILE_SIDE) * groups(self.columns["width"], _TILE_SIDE)
        conversions = commands.scratch("conversions", (len(self),), sources.struct("Conversion"))
        if not plain:
            extremes = commands.scratch("extremes", (int(tiles.sum()), _EXTREMES), np.float64)
            launcher.launch_tiles(commands, "find_extremes", tiles, tile_extremes=extremes, images=self.table)
            ranges = commands.output((len(self), 2), np.float64)
            offset, gain = self._given_scale(rule)
            launcher.launch(
                commands,
                "choose_conversions",
                len(self),
                conversions=conversions,
                ranges=ranges,
                offset=offset,
                gain=gain,
                tile_extremes=extremes,
                tile_starts=commands.table(starts(np.append(tiles, 0)).astype(np.int32)),
                images=self.table,
            )
            self.ranges = ranges if self.dtype.kind in "if" else None
        self.pixels = commands.scratch("pixels", (int(self.columns["packed"].sum()),), launcher.element("Pixel")[0])
        source = {"blue_first": self.stacks[0].plan.bgr, "conversions": conversions, "images": self.table}
        launcher.launch_tiles(commands, "pack_pixels", tiles, pixels=self.pixels, **source)

    def _given_scale(self, rule: PixelRule) -> tuple[float, float]:
        """A gain of 0 leaves the choice to the kernel."""
        if rule.value_range is None:
            return 0.0, float(self.dtype == np.uint8)
        black, white = rule.value_range
        return black, 255 / (white - black)


def pack_macros(dtype: np.dtype, channels: int, plain: bool) -> dict[str, int | str]:
    return {
        "CHANNELS": channels,
        "STORED": _C_TYPES[dtype.str[1:]],
        "REAL": "float" if np.result_type(dtype, np.float32) == np.float32 else "double",
        "IS_HALF": int(dtype == np.float16),
        "IS_INTEGER": int(dtype.kind in "ui"),
        "PLAIN": int(plain),
    }


@lru_cache(maxsize=32)
def _packer(runtime: Runtime, dtype: np.dtype, channels: int, plain: bool) -> Launcher:
    return Launcher(runtime, pack_macros(dtype, channels, plain))


def _packed_before(heights: np.ndarray, widths: np.ndarray, reductions: np.ndarray) -> np.ndarray:
    """How many pixels the smaller reductions of each image take, with their spare ones."""
    sides = np.array(REDUCTIONS)[:, None]
    return ((reduced(heights, sides) * reduced(widths, sides) + 1) * (sides < reductions)).sum(axis=0)
