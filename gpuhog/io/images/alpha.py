"""Alpha as every reader hands it over: last, straight, and opaque at the top of its type's range."""

import numpy as np


def _opaque(pixels: np.ndarray) -> float:
    return 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max


def straightened(premultiplied: np.ndarray) -> np.ndarray:
    """The colours as they were before they were multiplied by alpha."""
    pixels, top = premultiplied.copy(), _opaque(premultiplied)
    coverage = pixels[..., -1] / top
    for channel in np.moveaxis(pixels[..., :-1], -1, 0):
        colour = np.divide(channel, coverage, out=np.zeros_like(coverage), where=coverage > 0)
        channel[:] = colour if pixels.dtype.kind == "f" else np.rint(colour).clip(None, top)
    return pixels


def widened(pixels: np.ndarray, bits: int) -> np.ndarray:
    """For samples with fewer bits than their type, in place. The colours stay as they are."""
    if pixels.shape[2:] in ((2,), (4,)) and pixels.dtype.kind == "u" and bits < 8 * pixels.itemsize:
        pixels[..., -1] = np.rint(pixels[..., -1] * (_opaque(pixels) / (2**bits - 1)))
    return pixels
