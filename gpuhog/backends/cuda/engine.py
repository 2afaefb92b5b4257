"""What each descriptor provides on the device."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.images import Images, InPlace, Stack
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.tables import Columns
from gpuhog.geometry import Lattice, Plan, starts


class Piece(NamedTuple):
    """Consecutive windows whose blocks are on the device."""

    table: Columns  # has "windows", a count for each row
    origins: Buffer
    arguments: dict[str, Buffer]  # what the kernels that read the blocks take
    in_use: Buffer | None = None  # how many of the rows are in use, if only the device knows


class Slots(NamedTuple):
    """Room for the regions of a second stage. A kernel fills in what the blank plan leaves open."""

    plan: Plan
    taps: Buffer
    origins: Buffer
    in_use: Buffer  # how many of the slots hold a region


class Whole(NamedTuple):
    """A single launch that describes a stack's first images."""

    images: int
    features: Buffer  # to be given
    flag: Buffer | None  # a counter that is raised by pixels at fault, if their type can hold any


class Engine(Hashable, Protocol):
    """The kernels for one lattice and one kind of pixel. Its methods write commands down."""

    @property
    def pixel_bytes(self) -> int:
        """The scratch memory that it takes for each pixel of a level, beside the blocks."""

    def describe_whole(self, commands: Commands, plan: Plan, place: InPlace) -> Whole | None:
        """From the caller's pixels to features at once, if a kernel does that for this plan."""

    def pieces(self, commands: Commands, images: Images, limit: int, place: InPlace | None = None) -> Iterator[Piece]:
        """The blocks of all the images, in order. A piece's blocks are gone once the next is asked for.

        A piece takes about `limit` bytes at most. If the images are one array, `place` stands for it.
        """

    def copy(self, commands: Commands, piece: Piece, features: Buffer) -> None:
        """Fill a row of `features` for each window."""

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        """Templates in the order that `score` reads them."""

    def score(self, commands: Commands, piece: Piece, **arguments: Any) -> None:
        """Fill in the scores of its windows."""

    def describe_slots(self, commands: Commands, images: Images, slots: Slots) -> Buffer:
        """[slot, value], with the values in the order of `slot_order`."""

    def slot_order(self) -> np.ndarray:
        """Where each of a slot's values stands in the descriptor."""


EngineType = Callable[[Runtime, Lattice, int, np.dtype], Engine]
"""Takes the number of channels and the type of the pixels, which are those after packing if there is any."""


def joined_taps(stacks: Sequence[Stack]) -> tuple[np.ndarray, dict[Plan, int]]:
    """The taps of all the plans, and where each plan's begin. Images with one plan share them."""
    plans = list(dict.fromkeys(stack.plan for stack in stacks))
    firsts = starts(np.array([len(plan.taps) for plan in plans]))
    return np.concatenate([plan.taps for plan in plans]), dict(zip(plans, firsts.tolist(), strict=True))
