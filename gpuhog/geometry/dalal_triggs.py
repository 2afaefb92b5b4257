"""The Dalal-Triggs descriptor's parameters and what follows from them. See docs/development/definitions.md."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size, real_number, whole_number, whole_pair

MAX_WINDOW_SIDE = 8192
MAX_BINS = 4096
MAX_LENGTH = 1 << 24

ARCTAN_TERMS = (0.9997878412794807, -0.3258083974640975, 0.1555786518463281, -0.04432655554792128)
"""OpenCV's arctangent on 0..1: the factors of t, t^3, t^5 and t^7. The true one moves features by 7e-4."""


@dataclass(frozen=True)
class DalalTriggs:
    """A valid set of parameters. Sizes are (height, width) in pixels; `sigma=None` takes OpenCV's default."""

    name: ClassVar[str] = "dalal_triggs"
    takes_bytes: ClassVar[bool] = True
    transform_sqrt: ClassVar[bool] = False
    windows_are_crops: ClassVar[bool] = False
    blocks_need_neighbours: ClassVar[bool] = False
    bin_middle: ClassVar[float] = 0.5
    halo: ClassVar[Size] = (1, 1)  # a gradient reads one pixel further

    window: Size
    cell: Size
    block: Size
    block_stride: Size
    bins: int
    signed: bool
    gamma: bool
    sigma: float | None
    clip: float

    def __post_init__(self) -> None:
        sizes = {name: whole_pair(name, getattr(self, name)) for name in ("window", "cell", "block", "block_stride")}
        sigma = sum(sizes["block"]) / 8 if self.sigma is None else self.sigma
        checked = sizes | {
            "bins": whole_number("bins", self.bins),
            "signed": bool(self.signed),
            "gamma": bool(self.gamma),
            "sigma": real_number("sigma", sigma, above=0),
            "clip": real_number("clip", self.clip, above=0),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._check_fit()

    def _check_fit(self) -> None:
        for axis, side in enumerate(("height", "width")):
            window, block, cell, step = (s[axis] for s in (self.window, self.block, self.cell, self.block_stride))
            if window > MAX_WINDOW_SIDE:
                raise ValueError(f"the window's {side}, {window}, is past the limit of {MAX_WINDOW_SIDE}")
            if block % cell:
                raise ValueError(f"the block's {side}, {block}, must be a multiple of the cell's, {cell}")
            if block > window:
                raise ValueError(f"the block's {side}, {block}, must not exceed the window's, {window}")
            if spare := (window - block) % step:
                raise ValueError(
                    f"the window's {side}, {window}, must be the block's, {block}, plus a multiple of the block "
                    f"stride, {step}: use {window - spare} or {window - spare + step}"
                )
        if self.bins > MAX_BINS:
            raise ValueError(f"{self.bins} bins are past the limit of {MAX_BINS}")
        if self.length > MAX_LENGTH:
            raise ValueError(f"{self.length:,} values a window are past the limit of {MAX_LENGTH:,}: use larger cells")

    @property
    def cells(self) -> Size:
        """Cells in a block."""
        return self.block[0] // self.cell[0], self.block[1] // self.cell[1]

    @property
    def blocks(self) -> Size:
        """Blocks in a window."""
        rows, columns = ((w - b) // s + 1 for w, b, s in zip(self.window, self.block, self.block_stride, strict=True))
        return rows, columns

    @property
    def block_length(self) -> int:
        """Values in a block, ordered (cell column, cell row, bin)."""
        return math.prod(self.cells) * self.bins

    @property
    def length(self) -> int:
        """Values in a window, ordered (block column, block row, value of the block)."""
        return math.prod(self.blocks) * self.block_length

    def as_grid(self, features: Any) -> Any:
        """(..., value) as a view shaped (..., block row, block column, cell row, cell column, bin)."""
        n = features.ndim - 1
        grid = features.reshape(*features.shape[:n], *self.blocks[::-1], *self.cells[::-1], self.bins)
        return grid.transpose(*range(n), n + 1, n, n + 3, n + 2, n + 4)

    histograms = as_grid

    def cell_weights(self, axis: int) -> NDArray[np.float32]:
        """[k, i]: how much pixel i of a block counts toward its cell k, along one axis."""
        assert self.sigma is not None
        pixel = np.arange(self.block[axis])
        tent = 1 - np.abs((pixel + 0.5) / self.cell[axis] - 0.5 - np.arange(self.cells[axis])[:, None])
        with np.errstate(over="ignore"):  # a tiny sigma rightly gives exp(-inf)
            gaussian = np.exp(-(((pixel - self.block[axis] / 2) / self.sigma) ** 2) / 2)
        return (np.maximum(tent, 0) * gaussian).astype(np.float32)
