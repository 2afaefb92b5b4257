"""A .npy file written a few rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpuhog.io import atomic


@contextmanager
def writing(path: Path, columns: int) -> Iterator[Callable[[np.ndarray], object]]:
    """Gives a function that appends float32 rows."""
    with atomic.writing(path) as file:

        def write_header(rows: int) -> None:  # NumPy leaves room in it for the number of rows to grow
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)}
            )

        write_header(0)
        start = file.tell()
        yield lambda rows: file.write(np.ascontiguousarray(rows, "<f4").data)
        count = (file.tell() - start) // (4 * columns)
        file.seek(0)
        write_header(count)
