"""Pyramid levels and padding, in the working type."""

import numpy as np


def resample(image: np.ndarray, taps: np.ndarray, scans: np.ndarray, patches: np.ndarray) -> None:
    """Fill `patches[scan, row, column, channel]`, down and then across, with each product and sum rounded."""
    real, (height, width, channels) = patches.dtype.type, patches.shape[1:]
    pixels = image.reshape(len(image), image.shape[1] * channels)
    blended = np.empty(pixels.shape[1], patches.dtype)
    for n, scan in enumerate(scans):
        across = taps[scan["column_taps"] :][:width]
        start, stop = (across.min() >> 8) * channels, (((across.max() + 255) >> 8) + 1) * channels
        for y in range(height):
            tap = taps[scan["row_taps"] + y]
            upper, lower, line = pixels[tap >> 8, start:stop], pixels[(tap + 255) >> 8, start:stop], blended[start:]
            weight = real((tap & 255) / 256)
            for i in range(len(upper)):
                line[i] = real(upper[i]) * (real(1) - weight) + real(lower[i]) * weight
            for channel in range(channels):
                row = patches[n, y, :, channel]
                for x in range(width):
                    weight = real(across[x] & 255) * real(1 / 256)
                    left = blended[np.uintp((across[x] >> 8) * channels + channel)]
                    right = blended[np.uintp(((across[x] + 255) >> 8) * channels + channel)]
                    row[x] = left * (real(1) - weight) + right * weight
