"""Whether two pictures whose thumbnails match also match in every place, at the resolution of the coarser one.

Resizing and compression disturb all detailed places about equally, whereas another word or digit disturbs one place far
more than the rest. So the largest difference is measured against the usual one. Insets are as in alignment.py, and
differences are in grey levels.
"""

import math

import numpy as np
from PIL import Image

Pair = list[Image.Image]

_ALIGNING_SIDES = (64, 160, 400)
"""Each Gauss-Newton step works on as many pixels as a square of this side has, until that is nearly all."""

_LARGEST_INSET = 0.3
_TILE = 8
_LEAST_SIDE = 3 * _TILE
_FITTED_PIXELS = 1 << 15
_BLURS = 3
"""Means of two neighbours, which add up to a blur of 0.9 pixels."""

_LARGEST_NOISE = 45
"""JPEG of quality 10 stays below this. Another word in black print makes a difference of 100 to 250."""

_POOR_JPEG, _COARSE_REDUCTION, _LARGEST_COARSE_NOISE = 24, 3, 10
"""More leeway than the first is for poor JPEGs, whose noise fades in a reduced picture. A slight movement does not."""

_RINGING = 0.02
"""The share of a sharp edge's contrast that resizing adds to the difference there."""

_DETAILED = 30
"""A tile with this much contrast is detailed, and so is one with a third of the picture's highest contrast."""

_COLOUR_REDUCTION, _COLOUR_LEEWAY = 6, 10
"""JPEG keeps colours more coarsely than tones."""

_GREY_WEIGHTS = [(0.299, 0.587, 0.114), (0.2126, 0.7152, 0.0722), (1 / 3, 1 / 3, 1 / 3)]
_GREY_SHIFT = 24
"""How far turning a picture grey may shift its tones. With no limit, a black shirt would be a copy of a red one."""


def mismatch(original: Image.Image, copy: Image.Image, insets: np.ndarray, of_interest: float) -> float:
    """The largest difference, as a multiple of what copying would explain.

    It is infinite if the copy shows something beyond the original's edges, or if it is plainly above `of_interest`.
    """
    pair = [original, copy]
    colours = [*map(has_colour, pair)]
    if colours == [False, True]:  # a grey picture cannot stand for a coloured one
        return math.inf
    coloured = sum(colours)
    if coloured < 2:
        pair = _in_grey(pair, insets)
    pair, tone_shift = _with_same_tones(pair, insets)
    greys = [picture.convert("L") for picture in pair]

    for side in _ALIGNING_SIDES:
        size = _common_size(greys, insets, side)
        step, differences, _ = _compared(greys, insets, size)
        insets = np.clip(insets + step, -_LARGEST_INSET, _LARGEST_INSET)
        if 1.5 * side**2 > math.prod(_common_size(greys, insets)):
            break
    size = _common_size(greys, insets)
    lengths = np.array(size)[::-1, None]  # (axis, 1), like the insets
    shows_more = -insets * lengths > np.clip(lengths / 100, 1, 6)  # in pixels: too few for a line of text
    if shows_more.any() or differences.max() > of_interest * _LARGEST_NOISE:
        return math.inf

    insets = np.where(abs(insets) * lengths < 0.25, 0, insets)  # so that pictures of one size are not resampled
    _, differences, tones = _compared(greys, insets, size)
    differences = _of_tiles(np.maximum, differences)
    contrasts = _of_tiles(np.maximum, tones) - _of_tiles(np.minimum, tones)
    allowed = _allowed_difference(differences, contrasts)
    mismatches = [(differences - _RINGING * contrasts).max() / allowed]
    if allowed > _POOR_JPEG:
        _, coarse_differences, _ = _compared(greys, insets, _reduced(size, _COARSE_REDUCTION))
        mismatches.append(coarse_differences.max() / _LARGEST_COARSE_NOISE)
    if coloured == 2:
        mismatches.append(_colour_difference(pair, insets, size) / (allowed + _COLOUR_LEEWAY))
    elif coloured == 1:
        mismatches.append(tone_shift / _GREY_SHIFT)
    return float(max(0, *mismatches))


def _allowed_difference(differences: np.ndarray, contrasts: np.ndarray) -> float:
    """The least of several bounds, each of which nearly all measured copies keep to."""
    detailed = contrasts >= min(_DETAILED, contrasts.max() / 3)
    usual, rare = np.percentile(differences[detailed], [75, 97]).tolist()
    return min(12 + 2 * usual, 5 + 1.5 * rare, _LARGEST_NOISE)


def has_colour(picture: Image.Image) -> bool:
    if picture.mode == "L":
        return False
    pixels = np.asarray(picture.reduce(_COLOUR_REDUCTION), np.int16)
    return bool(abs(np.diff(pixels, axis=2)).max() > 4)


def _in_grey(pair: Pair, insets: np.ndarray) -> Pair:
    """By the formula that makes them most alike, since programs differ in how they turn a picture grey."""
    if all(picture.mode == "L" for picture in pair):
        return pair
    pair = [picture.convert("RGB") for picture in pair]
    first, second = _common_parts(pair, insets, (64, 64))
    weights = min(_GREY_WEIGHTS, key=lambda each: np.std((first - second) @ each))
    return [picture.convert("L", (*weights, 0)) for picture in pair]


def _colour_difference(pair: Pair, insets: np.ndarray, size: tuple[int, int]) -> float:
    first, second = _common_parts(pair, insets, _reduced(size, _COLOUR_REDUCTION))
    difference = first - second
    return float(abs(difference - difference.mean(axis=2, keepdims=True)).max())


def _with_same_tones(pair: Pair, insets: np.ndarray) -> tuple[Pair, float]:
    """The pair after matching their histograms, and the largest shift of a tone.

    All channels share one curve, so that another colour stays another. It is applied to the picture with fewer clipped
    pixels, since clipping cannot be undone.
    """
    parts = _common_parts(pair, insets, (64, 64))
    changed = int(np.argmin([np.mean((part < 8) | (part > 247)) for part in parts]))
    own, wanted = (np.sort(parts[n], axis=None)[32:-32:32] for n in (changed, 1 - changed))  # quantiles
    levels = np.arange(256)
    gain = np.clip((wanted.std() + 5) / (own.std() + 5), 0.5, 2)  # for tones beyond the quantiles; 1 if both are blank
    tones = np.interp(levels, own, wanted) + gain * (levels - levels.clip(own[0], own[-1]))
    curve = np.rint(tones).clip(0, 255).astype(int).tolist()
    matched = pair.copy()
    matched[changed] = pair[changed].point(curve * len(pair[changed].getbands()))
    return matched, float(abs(wanted - own).max())


def _compared(greys: Pair, insets: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A step for the insets, and for each pixel the pair's difference and their mean.

    A least-squares fit first takes out what a slight shift, another sharpness and another exposure explain.
    """
    first, second = map(_blurred, _common_parts(greys, insets, size))
    mean, difference = (first + second) / 2, (second - first)[1:-1, 1:-1]
    centre = mean[1:-1, 1:-1]
    above, below, left, right = mean[:-2, 1:-1], mean[2:, 1:-1], mean[1:-1, :-2], mean[1:-1, 2:]
    down, across = (below - above) / 2, (right - left) / 2
    y, x = (np.linspace(0, 1, length, dtype=np.float32) for length in centre.shape)
    shifts = [down * (1 - y[:, None]), -down * y[:, None], across * (1 - x), -across * x]
    sharpness = [above + below - 2 * centre, left + right - 2 * centre]
    exposure = [centre / 16 - 8, np.ones_like(centre)]  # of about the others' size, since all are damped alike
    terms = [*shifts, *sharpness, *exposure]

    weights = _least_squares(terms, difference)
    for weight, term in zip(weights.tolist(), terms, strict=True):
        difference -= weight * term
    step = weights[:4].reshape(2, 2) / np.array(size)[::-1, None]
    return step, abs(difference), centre


def _least_squares(terms: list[np.ndarray], target: np.ndarray) -> np.ndarray:
    """The weights of the terms, fitted on some of the rows. Damping keeps blank pictures solvable."""
    row_step = max(target.size // _FITTED_PIXELS, 1)
    rows = np.stack([values[::row_step] for values in [*terms, target]], axis=1)  # [row, term, column]
    products = (rows @ rows.swapaxes(1, 2)).sum(axis=0, dtype=np.float64) / rows[:, 0].size
    return np.linalg.solve(products[:-1, :-1] + 0.01 * np.eye(len(terms)), products[:-1, -1])


def _common_boxes(pair: Pair, insets: np.ndarray) -> np.ndarray:
    """[which of the two, corner, x or y], in pixels."""
    cuts = np.maximum([insets, -insets], 0)[:, ::-1]
    return np.stack([cuts[..., 0], 1 - cuts[..., 1]], axis=1) * [[picture.size] for picture in pair]


def _common_size(pair: Pair, insets: np.ndarray, side: float = math.inf) -> tuple[int, int]:
    """The width and height of the common part where it is coarser, with no more pixels than a square of `side`."""
    boxes = _common_boxes(pair, insets)
    size = (boxes[:, 1] - boxes[:, 0]).min(axis=0)
    size *= min(side / math.sqrt(size.prod()), 1)
    width, height = (max(round(length), _LEAST_SIDE) for length in size.tolist())
    return width, height


def _reduced(size: tuple[int, int], factor: int) -> tuple[int, int]:
    return max(size[0] // factor, _TILE), max(size[1] // factor, _TILE)


def _common_parts(pair: Pair, insets: np.ndarray, size: tuple[int, int]) -> list[np.ndarray]:
    return [
        np.asarray(picture.resize(size, Image.Resampling.BICUBIC, tuple(box.ravel()), reducing_gap=3), np.float32)
        for picture, box in zip(pair, _common_boxes(pair, insets), strict=True)
    ]


def _blurred(pixels: np.ndarray) -> np.ndarray:
    for _ in range(_BLURS):
        pixels = pixels[1:] + pixels[:-1]
        pixels = pixels[:, 1:] + pixels[:, :-1]
    return pixels / 4**_BLURS


def _of_tiles(extreme: np.ufunc, values: np.ndarray) -> np.ndarray:
    for _ in range(2):  # reducing rows is the fast way, so the columns become rows in turn
        padded = np.pad(values, [(0, -len(values) % _TILE), (0, 0)], "edge")
        values = extreme.reduce(padded.reshape(-1, _TILE, values.shape[1]), axis=1).T
    return values
