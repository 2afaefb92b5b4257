"""Turning stored pixels upright, by views alone, so that they may be on a GPU too."""

from typing import Any, NamedTuple

import numpy as np

from gpuhog.errors import Size


class Turn(NamedTuple):
    """What makes a picture upright: whether to swap its axes, and then the directions of its rows and columns."""

    swap: bool = False
    down: int = 1
    across: int = 1

    @classmethod
    def of_exif(cls, orientation: int) -> "Turn":
        down = -1 if orientation in (3, 4, 7, 8) else 1
        across = -1 if orientation in (2, 3, 6, 7) else 1
        return cls(orientation in (5, 6, 7, 8), down, across)

    @classmethod
    def of_frame(cls, frame: Any) -> "Turn":
        """One of PyAV's."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
        swap = abs(b) > abs(a)
        down, across = (b, c) if swap else (d, a)
        return cls(swap, -1 if down < 0 else 1, -1 if across < 0 else 1)

    def size(self, height: int, width: int) -> Size:
        return (width, height) if self.swap else (height, width)

    def upright(self, pixels: Any) -> Any:
        if self.swap:
            pixels = pixels.transpose(1, 0, *range(2, pixels.ndim))
        return pixels[:: self.down, :: self.across]
