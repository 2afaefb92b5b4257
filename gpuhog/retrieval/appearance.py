"""Values that change little as an object turns: histograms of horizontal bands, and of the whole image's colours.

Turning moves an object's parts left and right, but keeps them at their height.
"""

import numpy as np

_BANDS, _TONES, _HUES = 5, 12, 7
_EDGE_WEIGHT, _TONE_WEIGHT, _CONTRAST_WEIGHT, _COLOUR_WEIGHT = 1.3, 0.4, 0.7, 1.5
"""Beside HOG features of weight 1. docs/development/retrieval.md says what they were chosen on."""

_DARK = 30
"""Added to the sum of a pixel's channels before dividing by it, so that the noise of dark pixels has little colour."""


def length(cell_rows: int, bins: int) -> int:
    return cell_rows * bins // 2 + 2 * _BANDS * _TONES + _HUES**2


def values(rgb: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(N, length), from (N, side, side, 3) pixels in 0..255 and (N, row of cells, signed bin) means of HOG features."""
    tones = rgb.mean(axis=3) / 255
    nearly_brightest = np.percentile(tones, 95, axis=(1, 2), keepdims=True)
    parts = [
        _EDGE_WEIGHT * _mirror_invariant(edges),
        _TONE_WEIGHT * _band_histograms(tones),
        _CONTRAST_WEIGHT * _band_histograms(tones / (1.2 * nearly_brightest + 1e-3)),  # the same in any exposure
        _COLOUR_WEIGHT * _colour_histogram(rgb),
    ]
    return np.hstack([part.reshape(len(rgb), -1) for part in parts], dtype=np.float32)


def _mirror_invariant(edges: np.ndarray) -> np.ndarray:
    """Each gradient that points right, added to its mirror image."""
    bins = edges.shape[-1]
    rightward = np.arange(-(bins // 4), bins // 4)
    return edges[..., rightward] + edges[..., bins // 2 - 1 - rightward]


def _band_histograms(tones: np.ndarray) -> np.ndarray:
    """Square roots, like those of the colours, so that one large plain area does not outweigh all the rest."""
    return np.sqrt(_soft_bins(tones.reshape(len(tones), _BANDS, -1), _TONES).mean(axis=-1))


def _colour_histogram(rgb: np.ndarray) -> np.ndarray:
    """Over red against green, and yellow against blue. Grey is in the middle."""
    red, green, blue = rgb.reshape(len(rgb), -1, 3).transpose(2, 0, 1)
    scale = 1.5 / (red + green + blue + _DARK)
    redness, yellowness = 0.5 + (red - green) * scale, 0.5 + ((red + green) / 2 - blue) * scale
    return np.sqrt(_soft_bins(redness, _HUES) @ _soft_bins(yellowness, _HUES).swapaxes(1, 2) / red.shape[1])


def _soft_bins(pixels: np.ndarray, bins: int) -> np.ndarray:
    """(..., pixel) in 0..1 to (..., bin, pixel): each pixel is shared between its two nearest bins."""
    places = pixels.clip(0, 1)[..., None, :] * (bins - 1)
    return np.maximum(1 - abs(places - np.arange(bins, dtype=np.float32)[:, None]), 0)
