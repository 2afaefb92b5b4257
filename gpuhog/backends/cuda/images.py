"""A batch's images on the device: where they lie, and their packing into 8-bit pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuhog.backends.common import levels
from gpuhog.backends.common.levels import is_plain
from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.chain import Chains, chain_pixels
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.tables import Columns, groups
from gpuhog.backends.protocol import PixelRule
from gpuhog.geometry import REDUCTIONS, Plan, reduced, starts

_TILE_SIDE = REDUCTIONS[-1]
_EXTREMES = 6
_CHECKED_ROWS = 16

_PACKED_BYTES = 6
"""A packed colour pixel, with its share of the reductions."""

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


class InPlace(NamedTuple):
    """An array of images that stays where the caller has it. Only its address changes from run to run."""

    pixels: Buffer
    images: int
    strides: tuple[int, ...]


class Checks(NamedTuple):
    """What comes back about the values of each image, if its type can hold any that are at fault."""

    ranges: Buffer | None = None  # for pixels that become bytes: the darkest and the brightest
    flags: Buffer | None = None  # for floats that are taken as they are: whether any is not allowed


@dataclass(eq=False)
class Images:
    """Stacks of one type, with a row of `table` for each image."""

    stacks: Sequence[Stack]
    dtype: np.dtype
    columns: Columns
    table: Buffer
    pixels: Buffer | None = None  # once they are packed
    chains: Chains | None = None

    @classmethod
    def listed(cls, commands: Commands, stacks: Sequence[Stack], dtype: np.dtype, all_reductions: bool) -> "Images":
        """Images whose `places` are filled in for each run. A second stage may need any reduction."""
        columns, table = cls._table(stacks, all_reductions)
        return cls(stacks, dtype, columns, commands.input(table.shape, table.dtype, table))

    @classmethod
    def stacked(cls, commands: Commands, stack: Stack, place: InPlace) -> "Images":
        """A kernel fills in their places, so that a run needs no upload."""
        columns, rows = cls._table([stack], all_reductions=False)
        strides = dict(
            zip(("image_stride", "row_stride", "column_stride", "channel_stride"), place.strides, strict=True)
        )
        table, grid = commands.table(rows), groups(stack.images, THREADS)
        _launcher(commands.runtime, CHANNELS=1).launch(
            commands, "place_stack", grid, images=table, count=stack.images, pixels=place.pixels, **strides
        )
        return cls([stack], place.pixels.dtype, columns, table)

    @staticmethod
    def _table(stacks: Sequence[Stack], all_reductions: bool) -> tuple[Columns, np.ndarray]:
        rows = [
            (*plan.image_size, channels, REDUCTIONS[-1] if all_reductions else max(plan.reductions, default=1))
            for plan, _, channels in stacks
        ]
        repeated = np.repeat(np.array(rows, np.int64), [stack.images for stack in stacks], axis=0)
        columns = dict(zip(("height", "width", "channels", "largest_reduction"), repeated.T, strict=True))
        columns["packed"] = _packed_before(columns["height"], columns["width"], 2 * columns["largest_reduction"])
        columns["packed"] += np.repeat([chain_pixels(stack.plan) for stack in stacks], [s.images for s in stacks])
        columns["pixels"] = starts(columns["packed"])
        unknown = dict.fromkeys(("address", "row_stride", "column_stride", "channel_stride"), 0)
        return columns, sources.table("Image", columns | unknown)

    def __len__(self) -> int:
        return self.table.shape[0]

    def places(self) -> np.ndarray:
        """Once the commands are bound: each image's address and its three strides, to be filled in."""
        return self.table.host.view(np.int64).reshape(len(self), -1)[:, :4]

    def origins(self, scans: Columns) -> np.ndarray:
        """The table for some scans, which say whose image they are."""
        numbers, reductions = scans["image"], scans["reduction"]
        if self.chains:
            return self.chains.origins(numbers, scans["level"])
        heights, widths, firsts = (self.columns[name][numbers] for name in ("height", "width", "pixels"))
        pixels = firsts + _packed_before(heights, widths, reductions)
        columns = {"image": numbers, "reduction": reductions, "pixels": pixels, "width": reduced(widths, reductions)}
        return sources.table("Origin", columns)

    def check(self, commands: Commands, root: bool) -> Checks:
        """Floats that are taken as they are, or for their square `root`."""
        if self.dtype.kind != "f":
            return Checks()
        kind = {"CHANNELS": self.stacks[0].channels, "PIXEL_BYTES": self.dtype.itemsize, "SQRT": int(root)}
        tiles = groups(groups(self.columns["height"], _CHECKED_ROWS) * self.columns["width"], THREADS)
        flags = commands.counters(len(self))
        _launcher(commands.runtime, **kind).launch_tiles(
            commands, "check_pixels", tiles, flags=flags, images=self.table
        )
        return Checks(flags=flags)

    def pack(self, commands: Commands, rule: PixelRule, channels: int) -> Checks:
        """Bring the pixels to levels with so many channels, and make their reductions or chains."""
        plain = all(is_plain(self.dtype, stack.channels, rule) for stack in self.stacks)
        launcher, checks = _launcher(commands.runtime, **pack_macros(self.dtype, channels, plain)), Checks()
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
            checks = Checks(ranges if self.dtype.kind in "if" else None)
        self.pixels = commands.scratch("pixels", (int(self.columns["packed"].sum()),), launcher.element("Pixel")[0])
        source = {"blue_first": self.stacks[0].plan.bgr, "conversions": conversions, "images": self.table}
        launcher.launch_tiles(commands, "pack_pixels", tiles, pixels=self.pixels, **source)
        if self.stacks[0].plan.chain:
            plans = [stack.plan for stack in self.stacks for _ in range(stack.images)]
            self.chains = Chains(plans, self.columns["pixels"])
            self.chains.write(commands, self.pixels, channels)
        return checks

    def _given_scale(self, rule: PixelRule) -> tuple[float, float]:
        """A gain of 0 leaves the choice to the kernel."""
        if rule.value_range is None:
            return 0.0, float(self.dtype == np.uint8)
        black, white = rule.value_range
        return black, 255 / (white - black)


def pack_macros(dtype: np.dtype, channels: int, plain: bool) -> dict[str, float | str]:
    return {
        "CHANNELS": channels,
        "STORED": _C_TYPES[dtype.str[1:]],
        "REAL": "float" if np.result_type(dtype, np.float32) == np.float32 else "double",
        "IS_HALF": int(dtype == np.float16),
        "IS_INTEGER": int(dtype.kind in "ui"),
        "PLAIN": int(plain),
        **dict(zip(("LUMA_RED", "LUMA_GREEN", "LUMA_BLUE"), levels.LUMA_WEIGHTS, strict=True)),
        "GROUPS": levels.GROUPS,
        "GROUP_SAMPLES": levels.GROUP_SAMPLES,
        "GOLDEN": f"{levels.GOLDEN}u",
        "LEVELS_WANTED": levels.LEVELS_OF_INTEGERS if dtype.kind in "ui" else levels.LEVELS_OF_FLOATS,
        "OFF_LEVEL": levels.OFF_LEVEL,
        "NEAR_GROUND": levels.NEAR_GROUND,
    }


def device_bytes(images: DeviceArray) -> int:
    """What one image takes on the device, as it is given and once it is packed."""
    height, width, channels = images.shape[-3:]
    return height * width * (channels * images.dtype.itemsize + _PACKED_BYTES)


@lru_cache(maxsize=32)
def _launcher(runtime: Runtime, **macros: float | str) -> Launcher:
    return Launcher(runtime, macros)


def _packed_before(heights: np.ndarray, widths: np.ndarray, reductions: np.ndarray) -> np.ndarray:
    """How many pixels the smaller reductions of each image take, with their spare ones."""
    sides = np.array(REDUCTIONS)[:, None]
    return ((reduced(heights, sides) * reduced(widths, sides) + 1) * (sides < reductions)).sum(axis=0)
