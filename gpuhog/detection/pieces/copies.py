"""What the pieces of a large image are read from: its reductions or the levels of its chain, in temporary files."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

import numpy as np

from gpuhog.detection.pieces.team import Team
from gpuhog.geometry import Descriptor, Plan, Size, pieces, reduced
from gpuhog.io import rasters, scratch
from gpuhog.io.rasters import Raster


def reductions(image: Raster, sides: Iterable[int], descriptor: Descriptor, team: Team) -> dict[int, Raster]:
    """By the side of their squares, from one pass. The image itself is copied if that spares decoding, and has room."""
    host, first = team.host, image.first_pixel
    like = {side: host.reduce(first, side, descriptor) for side in sides}

    def size(side: int) -> Size:
        return reduced(image.size[0], side), reduced(image.size[1], side)

    room = {side: math.prod(size(side)) * pixel.nbytes for side, pixel in like.items()}
    if 1 in like and (image.is_mapped or sum(room.values()) > scratch.free_bytes() // 2):
        del like[1], room[1]
    scratch.check_room(sum(room.values()))

    with ExitStack() as stack:
        copies = {side: stack.enter_context(closing(scratch.ScratchImage(size(side), like[side]))) for side in like}

        def copy(rows: np.ndarray, columns: np.ndarray) -> None:
            pixels = image.take(rows, columns)
            for side, target in copies.items():
                target.write(int(rows[0]) // side, int(columns[0]) // side, host.reduce(pixels, side, descriptor))

        if copies:
            team.run("reading", copy, image.blocks())
        return {1: image} | {side: each.raster() for side, each in copies.items()}


def chain_levels(image: Raster, plan: Plan, team: Team) -> Iterator[Raster]:
    """Each in turn, from the image on. A level's file is removed once the next is made, unless the caller holds it."""
    areas = plan.level_sizes.prod(axis=1)
    scratch.check_room(int((areas[1:] + areas[:-1]).max(initial=0)) * image.first_pixel.nbytes)
    level = reductions(image, [1], plan.lattice.descriptor, team)[1]
    yield level
    for number in range(1, len(areas)):
        level = _next_level(level, plan, number, team)
        yield level


def _next_level(source: Raster, plan: Plan, number: int, team: Team) -> Raster:
    host, size = team.host, tuple(plan.level_sizes[number].tolist())
    with closing(scratch.ScratchImage(size, source.first_pixel)) as level:

        def resize(rows: np.ndarray, columns: np.ndarray) -> None:
            source_rows, source_columns, step = pieces.chain_step(plan, number, rows, columns)
            level.write(int(rows[0]), int(columns[0]), host.last_level(source.take(source_rows, source_columns), step))

        team.run("resizing", resize, rasters.blocks(size, rasters.block_size(size, (1, size[1]))))
        return level.raster()
