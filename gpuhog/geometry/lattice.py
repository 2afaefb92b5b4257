"""Where the blocks of overlapping windows lie, so that each is computed once."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from gpuhog.errors import Size
from gpuhog.geometry.descriptors import Descriptor

Variant = TypeVar("Variant", bound=Descriptor)


@dataclass(frozen=True)
class Lattice(Generic[Variant]):
    """The blocks of windows that lie `stride` pixels apart.

    Along an axis, block k of window n is lattice point `n * window_step + k * block_step`, and lattice point p
    starts `p * pitch` pixels after the first window. The methods take numbers or arrays.
    """

    descriptor: Variant
    stride: Size
    lone: bool = False  # whether every scan has a single window
    chained: bool = False  # whether the scans read the levels of a chain as they are, and resample nothing

    @classmethod
    def of_one_window(cls, descriptor: Variant) -> "Lattice[Variant]":
        y, x = (descriptor.block_stride[a] if descriptor.blocks[a] > 1 else descriptor.block[a] for a in (0, 1))
        return cls(descriptor, (y, x), lone=True)

    @cached_property
    def pitch(self) -> Size:
        steps = zip(self.stride, self.descriptor.block_stride, self._has_block_steps, strict=True)
        y, x = (math.gcd(stride, step) if has_steps else stride for stride, step, has_steps in steps)
        return y, x

    @cached_property
    def window_step(self) -> Size:
        return self.stride[0] // self.pitch[0], self.stride[1] // self.pitch[1]

    @cached_property
    def block_step(self) -> Size:
        y, x = (self.descriptor.block_stride[a] // self.pitch[a] if self._has_block_steps[a] else 1 for a in (0, 1))
        return y, x

    @property
    def _has_block_steps(self) -> list[bool]:
        """Along each axis, whether a window needs blocks that are a block stride apart."""
        return [count > 1 or self.descriptor.blocks_need_neighbours for count in self.descriptor.blocks]

    @property
    def saves_work(self) -> bool:
        """Whether filling the lattice is cheaper than computing each window alone. At a stride of 63 it is not."""
        if self.descriptor.windows_are_crops:
            return True  # its spans leave out the points that no window uses
        close = all(stride <= 2 * side for stride, side in zip(self.stride, self.descriptor.window, strict=True))
        return close and math.prod(self.window_step) <= math.prod(self.descriptor.blocks)

    def points(self, windows: Any, axis: int) -> Any:
        """The lattice points under a run of windows."""
        return (windows - 1) * self.window_step[axis] + (self.descriptor.blocks[axis] - 1) * self.block_step[axis] + 1

    def pixels(self, windows: Any, axis: int) -> Any:
        """The pixels under a run of windows."""
        return (windows - 1) * self.stride[axis] + self.descriptor.window[axis]

    def taps(self, windows: Any, axis: int) -> Any:
        """The pixels that a run of windows depends on, which include the halo on both sides."""
        return self.pixels(windows, axis) + 2 * self.descriptor.halo[axis]
