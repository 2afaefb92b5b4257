"""Which item a thread takes."""

from numba import cuda


@cuda.jit(device=True)
def own_item(rows: int, columns: int) -> tuple[int, int, int]:
    """(image, row, column). The last few threads get an image past the end."""
    n = cuda.grid(1)
    return n // columns // rows, n // columns % rows, n % columns
