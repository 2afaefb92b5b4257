"""How much two thumbnails differ once the same part of the picture has been cut from both.

An inset says how much of a side is cut off at one edge: from the first thumbnail if it is positive, and from the second
if it is negative. A pair's four insets are shaped (axis, edge), and Gauss-Newton steps find them.
"""

import numpy as np

SIDE = 48
"""A thumbnail's side in pixels. A million thumbnails take 2.3 GB."""

_COARSE_STEPS, _FINE_STEPS = (12, 12, 12), (12, 16, 16, 20, 32)
"""The side at which each step compares. The coarse ones find a large crop, and the fine ones settle it."""

_DAMPING = 0.15
"""Levenberg's damping, as a share of the mean curvature. Without it, a step overshoots on a pattern that repeats."""

_LARGEST_COARSE_DISTANCE = 0.2
"""After the coarse steps, the views of copies are nearer than this, and three in four other candidates are not."""

_LARGEST_INSET = 0.25
_FINE, _BROAD = 0.8, 3.0
"""Detail is the difference between blurs of these many pixels. Light and shade alone are common to many photos."""

_NOISE = 0.25
"""In grey levels: about what rounding leaves. Less detail than this counts for little."""

_JPEG_NOISE = 3.0
"""What a poor JPEG of a tiny image adds. Most photos have 9 to 30 levels of detail, and fainter ones get leeway."""

_SAME_LEVELS = 2
"""Thumbnails that nowhere differ by more are equal, even if they are blank."""


def align(first: np.ndarray, second: np.ndarray, of_interest: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of (SIDE, SIDE) bytes, their distance and their insets.

    The distance is one minus the correlation of their detail: 0 if equal, 1 if unrelated. A pair that is plainly
    further apart than `of_interest` is not aligned to the end, and gets infinity.
    """
    pair = np.stack([first, second]).astype(np.float32)
    result = np.where(abs(pair[0] - pair[1]).max(axis=(1, 2)) > _SAME_LEVELS, np.inf, 0)
    undecided = np.flatnonzero(result)
    pair = pair[:, undecided]
    insets = _aligned(pair, np.zeros((len(undecided), 2, 2), np.float32), _COARSE_STEPS)

    near = _correlation_distance(_views(pair, insets, _COARSE_STEPS[-1])) <= max(_LARGEST_COARSE_DISTANCE, of_interest)
    pair = pair[:, near]
    insets, side = _aligned(pair, insets[near], _FINE_STEPS), _FINE_STEPS[-1]
    detail = _common_parts(pair, insets, side, _FINE) - _common_parts(pair, insets, side, _BROAD)
    energy = np.mean(detail**2, axis=(0, 2, 3))
    result[undecided[near]] = _correlation_distance(detail) * np.maximum(energy / (energy + _JPEG_NOISE**2), 0.5)
    all_insets = np.zeros((len(first), 2, 2), np.float32)
    all_insets[undecided[near]] = insets
    return result, all_insets


def blurred(thumbnails: np.ndarray, side: int, blur: float) -> np.ndarray:
    """(N, side, side) float32."""
    weights = _gaussian_weights(_pixel_centres(side), blur)
    return weights @ thumbnails.astype(np.float32) @ weights.T


def _aligned(pair: np.ndarray, insets: np.ndarray, steps: tuple[int, ...]) -> np.ndarray:
    for side in steps:
        insets = np.clip(insets + _step(_views(pair, insets, side)), -_LARGEST_INSET, _LARGEST_INSET)
    return insets


def _views(pair: np.ndarray, insets: np.ndarray, side: int) -> np.ndarray:
    """The common parts less their means, blurred enough for their size."""
    parts = _common_parts(pair, insets, side, blur=0.6 * SIDE / side)
    return parts - parts.mean(axis=(2, 3), keepdims=True)


def _correlation_distance(views: np.ndarray) -> np.ndarray:
    energies = np.mean(views**2, axis=(2, 3)) + _NOISE**2
    return 1 - np.mean(views[0] * views[1], axis=(1, 2)) / np.sqrt(energies[0] * energies[1])


def _common_parts(pair: np.ndarray, insets: np.ndarray, side: int, blur: float) -> np.ndarray:
    """[which of the two, pair, y, x]: what the insets leave, blurred and stretched to a square."""
    cuts = np.maximum(np.stack([insets, -insets]), 0)[..., None]
    starts, ends = cuts[..., 0, :], 1 - cuts[..., 1, :]
    places = starts + (ends - starts) * _pixel_centres(side)
    # The blur stays as wide in the stretched part for both, and ends with the part.
    weights = _gaussian_weights(places, blur * (ends - starts)[..., None])
    weights *= np.clip(np.minimum(_pixel_centres(SIDE) - starts, ends - _pixel_centres(SIDE)) * SIDE + 0.5, 0, 1)[
        ..., None, :
    ]
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights[:, :, 0] @ pair @ weights[:, :, 1].swapaxes(-1, -2)


def _step(views: np.ndarray) -> np.ndarray:
    """The change of the insets that best explains the difference between the views, whatever their contrast."""
    count, side = views.shape[1:3]
    views = views / (views.std(axis=(2, 3), keepdims=True) + _NOISE)
    down, across = np.gradient(views.mean(axis=0), 1 / side, axis=(1, 2))
    x, y = _pixel_centres(side), _pixel_centres(side)[:, None]
    # An inset moves the samples at its own edge fully, and those at the opposite edge not at all.
    slopes = np.stack([down * (1 - y), -down * y, across * (1 - x), -across * x], axis=1).reshape(count, 4, side * side)
    normal = slopes @ slopes.swapaxes(1, 2)
    damping = _DAMPING * np.trace(normal, axis1=1, axis2=2) / 4 + 1  # the 1 keeps blank views solvable
    normal += damping[:, None, None] * np.eye(4, dtype=np.float32)
    return np.linalg.solve(normal, slopes @ (views[1] - views[0]).reshape(count, side * side, 1)).reshape(count, 2, 2)


def _pixel_centres(side: int) -> np.ndarray:
    """As shares of the side, in 0..1."""
    return (np.arange(side, dtype=np.float32) + 0.5) / side


def _gaussian_weights(places: np.ndarray, blur: float | np.ndarray) -> np.ndarray:
    """[..., place, pixel]: Gaussians whose deviation is `blur` pixels."""
    squares = np.square((places[..., None] - _pixel_centres(SIDE)) * (SIDE / blur))
    weights = np.exp(-0.5 * np.minimum(squares, 40))  # smaller numbers would be subnormal, and slow
    return weights / weights.sum(axis=-1, keepdims=True)
