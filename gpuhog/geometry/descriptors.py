"""The descriptors, and what each of them declares. No other code asks which class it was given.

- `name`: its constructor on `HOG`, its name in files, and its key in each back end's table of implementations.
- `takes_bytes`: whether pixels are first brought to 8 bits with one or three channels, or are taken as they are.
- `transform_sqrt`: whether pixels that are taken as they are get a square root, and so must not be negative.
- `windows_are_crops`: whether a window's edge is treated as the image's, so that windows share only inner blocks.
  Otherwise every block of a level is computed once, on a lattice, and scoring and copying are common code.
- `blocks_need_neighbours`: whether a block is normalised by those round it, so that even a lone one has a lattice.
- `halo`: how many pixels above and left of a window, and as many below and right, its values depend on.
- `window`, `cell`, `block` and `block_stride`, in pixels, and `blocks`, the number of blocks in a window.
- `block_length`, the values at each point of the lattice, and `length`, those of a window.
- `as_grid`, a window's values by block and cell. For pictures, `histograms` gives them as `bins` values a cell, which
  span a whole turn if they are `signed`, and else half. Bin k stands for the angle of `k + bin_middle` bins.
"""

from collections.abc import Mapping
from typing import TypeVar

from gpuhog.geometry.dalal_triggs import DalalTriggs
from gpuhog.geometry.felzenszwalb import Felzenszwalb
from gpuhog.geometry.skimage import Skimage

Descriptor = DalalTriggs | Felzenszwalb | Skimage

Implementation = TypeVar("Implementation")


def implementation(table: Mapping[str, Implementation], descriptor: Descriptor) -> Implementation:
    """A descriptor's entry in a back end's table."""
    if descriptor.name not in table:
        raise ValueError(f"this back end has no descriptor {descriptor.name!r}: it has {', '.join(table)}")
    return table[descriptor.name]
