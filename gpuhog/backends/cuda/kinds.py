"""Kinds of image: how the pixels of each are first read, and what can be wrong with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.arrays import Array
from gpuhog.backends.common.levels import fault
from gpuhog.backends.common.reals import value_fault
from gpuhog.backends.cuda.commands import Commands
from gpuhog.backends.cuda.images import Checks, Images
from gpuhog.backends.protocol import PixelRule
from gpuhog.geometry import Lattice, Plan


class Kind(NamedTuple):
    """What the images of a batch have in common."""

    lattice: Lattice
    dtype: np.dtype
    channels: int  # as the engine gets them
    rule: PixelRule

    @classmethod
    def of(cls, images: Any, plan: Plan, rule: PixelRule) -> "Kind":
        channels = images.shape[-1]
        if plan.lattice.descriptor.takes_bytes:
            return _Packed(plan.lattice, images.dtype, 1 if rule.grey or channels < 3 else 3, rule)
        return cls(plan.lattice, images.dtype, channels, rule)

    @property
    def engine_pixels(self) -> tuple[int, np.dtype]:
        return self.channels, self.dtype

    def read(self, commands: Commands, images: Images) -> Checks:
        """The first pass over the caller's pixels."""
        return images.check(commands, self.lattice.descriptor.transform_sqrt)

    def faults(self, checks: Checks, images: Sequence[Array]) -> list[ValueError | None]:
        """After a download, what is wrong with each image."""
        if checks.ranges:
            return [fault(low, high, self.dtype, self.rule) for low, high in checks.ranges.host.tolist()]
        if checks.flags:
            return [
                self._flagged(image) if flag else None for image, flag in zip(images, checks.flags.host, strict=True)
            ]
        return [None] * len(images)

    def check_stack(self, checks: Checks, images: Array) -> None:
        """Raise the first fault. The images may be very many, so they are first judged together."""
        if checks.flags and checks.flags.host.any():
            raise self._flagged(images)
        if checks.ranges and fault(checks.ranges.host.min(), checks.ranges.host.max(), self.dtype, self.rule):
            raise next(filter(None, self.faults(checks, images)))

    def _flagged(self, images: Array) -> ValueError:
        error = value_fault(float(images.min()), float(images.max()), self.lattice.descriptor.transform_sqrt)
        return error or ValueError("the pixels changed while they were being read: fill the array before the call")


class _Packed(Kind):
    """Images whose first pass turns them into bytes."""

    @property
    def engine_pixels(self) -> tuple[int, np.dtype]:
        return self.channels, np.dtype(np.uint8)

    def read(self, commands: Commands, images: Images) -> Checks:
        return images.pack(commands, self.rule, self.channels)
