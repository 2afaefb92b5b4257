"""Shrinking an image by averaging."""

import math

import numpy as np


def reduce(image: np.ndarray, channels: int, side: int) -> np.ndarray:
    """The rounded means of squares whose side is a power of two, up to 256. Rows hold `width * channels` bytes."""
    height, length = image.shape
    width, shift = -(-length // channels // side), 2 * int(math.log2(side))
    means = np.empty((-(-height // side), width * channels), np.uint8)
    columns, squares = np.empty(width * side * channels, np.uint16), np.empty(width * side * channels, np.uint32)
    for y in range(len(means)):
        for i in range(length):
            columns[i] = 0
        for k in range(side):
            row = image[min(y * side + k, height - 1)]
            for i in range(length):
                columns[i] += row[i]
        for i in range(length, len(columns)):
            columns[i] = columns[i - channels]
        # A square is summed at every pixel, because that loop is contiguous and runs on vectors.
        for i in range(len(squares)):
            squares[i] = side * side // 2
        for k in range(side):
            right = columns[k * channels :]
            for i in range(len(right)):
                squares[i] += right[i]
        for channel in range(channels):
            source, target = squares[channel :: side * channels], means[y, channel::channels]
            for x in range(width):
                target[x] = source[x] >> shift
    return means
