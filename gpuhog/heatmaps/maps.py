"""Where in an image an object is, as a map of scores."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Job
from gpuhog.backends.refiners import Network
from gpuhog.boxes import Boxes, centres, iou
from gpuhog.detection import Detector, search_of
from gpuhog.detection.model import MARGIN
from gpuhog.errors import Size, real_number, whole_number, whole_pair
from gpuhog.features.pixels import ValueRange, checked_range, displayable, flattened, one_image
from gpuhog.heatmaps import tiles
from gpuhog.heatmaps.network import ImageNetScorer
from gpuhog.heatmaps.tiles import Axis
from gpuhog.io import images
from gpuhog.streaming import Progress, silent

Scorer = Callable[[np.ndarray], Any]
"""From tiles, shaped (N, height, width[, channels]) with the image's values, to N scores."""

_WINDOWS_AT_ONCE = 1 << 19
"""Every window comes back as a hit, with its box and score: some tens of MB."""

_BATCH_VALUES = 1 << 26
"""The pixels in one batch of tiles: 200 MB of RGB."""

_NEARLY_AS_GOOD = 0.2
"""Tiles within this share of the scores' range from the best one pull at the peak."""


@dataclass(frozen=True, eq=False)
class Heatmap:
    """The scores of an image's tiles, as `heatmap` gives them.

    Attributes:
        image: The image's pixels.
        tile_scores: Float32 shaped (rows, columns). `tile_scores[row, column]` belongs to the box `tiles[row, column]`.
        threshold: The score that a tile must reach to be listed in `xyxy` and `scores`.
        value_range: The pixel values of black and white that `draw` uses, or None if it chooses them.
    """

    image: np.ndarray
    _axes: tuple[Axis, Axis]
    tile_scores: np.ndarray
    threshold: float
    _floor: float  # lower scores are drawn alike
    value_range: ValueRange | None = None

    @property
    def tiles(self) -> Boxes:
        """The (x1, y1, x2, y2) box of every tile, shaped (rows, columns, 4)."""
        return tiles.boxes(*self._axes)

    @property
    def xyxy(self) -> Boxes:
        """The boxes of the N tiles that reach the threshold, best first, shaped (N, 4)."""
        return self.tiles.reshape(-1, 4)[self._hot]

    @property
    def scores(self) -> np.ndarray:
        """The scores of the tiles in `xyxy`, shaped (N,)."""
        return self.tile_scores.ravel()[self._hot]

    @property
    def map(self) -> np.ndarray:
        """For each pixel, the mean score of the tiles that cover it, shaped (height, width)."""
        return self._strips.repeat(np.diff(self._axes[0].edges), axis=0).repeat(np.diff(self._axes[1].edges), axis=1)

    @property
    def peak(self) -> tuple[float, float]:
        """The (x, y) of the object: the centre of the best tile, drawn toward nearly as good ones that overlap it."""
        boxes, scores = self.tiles.reshape(-1, 4), self.tile_scores.ravel().astype(np.float64)
        near = iou(boxes[scores.argmax()], boxes)[0] > 0
        weights = np.maximum(scores[near] - scores.max() + _NEARLY_AS_GOOD * np.ptp(scores), 0) + 1e-30
        x, y = np.average(centres(boxes[near]), axis=0, weights=weights).round(1).tolist()
        return x, y

    def draw(self) -> Image.Image:
        """Draw the map over the image.

        Returns:
            A Pillow image with a colour scale. The scale reaches up to the threshold at least, so an image without the
            object stays dark.
        """
        high = max(float(self._strips.max()), min(self.threshold, 1e30))
        low = max(float(self._strips.min()), min(self._floor, high - 1))
        return plots.draw_heat(displayable(self.image, self.value_range), self.map, low, high)

    @cached_property
    def _hot(self) -> np.ndarray:
        scores = self.tile_scores.ravel()
        return np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= self.threshold)]

    @cached_property
    def _strips(self) -> np.ndarray:
        return self._axes[1].mean(self._axes[0].mean(self.tile_scores).T).T


def heatmap(
    image: Any,
    scorer: Scorer | Detector | str | os.PathLike[str],
    *,
    grid: int | Size | None = None,
    tile: int | Size | None = None,
    overlap: float | None = None,
    threshold: float | None = None,
    value_range: ValueRange | None = None,
    batch: int = 16,
    progress: Progress | None = None,
) -> Heatmap:
    """Cut an image into tiles and score each, to show where an object is.

    Args:
        image: An array shaped (height, width[, channels]), or the path of an image file. One on a GPU is copied to main
            memory. Of a file with several frames, only the first is used, with a warning.
        scorer: A `Detector`, or a name or a file for `Detector.load`, which gives each tile the best score of the
            windows that are centred in it. Or an `ImageNetScorer`. Or a function that takes tiles shaped (N, height,
            width[, channels]) and returns N scores. A detector's scores include its second stage, unless it has
            `refine=False`. A function gets a file's pixels without their alpha.
        grid: The number of tiles as (rows, columns), or one number for both, in place of `tile` and `overlap`.
        tile: A tile's (height, width) in pixels, or one number for a square. By default it follows the image's size.
            There may be up to 4 million tiles.
        overlap: The share of a side that neighbouring tiles have in common. By default it is 0.5.
        threshold: The score that a tile must reach to be listed. By default it is the detector's, or else 0.5.
        value_range: The pixel values of black and white, for a detector, a network and the picture.
        batch: The most tiles that a function or a network is given at once.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.

    Returns:
        A `Heatmap`.

    Raises:
        ValueError: The image cannot be read or is too small for the detector, `grid` is given together with `tile` or
            `overlap`, or the function does not return one finite number for each tile.

    Example:
        >>> import gpuhog, skimage.data
        >>> heat = gpuhog.heatmap(skimage.data.astronaut(), "face", grid=8)
        >>> heat.tile_scores.shape
        (8, 8)
        >>> heat.draw().save("heat.png")
    """
    is_file = isinstance(image, str | os.PathLike)
    pixels = images.read(image) if is_file else one_image(image)
    scorer = Detector.load(scorer) if isinstance(scorer, str | os.PathLike) else scorer
    value_range = checked_range(value_range)
    if isinstance(scorer, Detector):
        scorer = scorer.replace(value_range=value_range)
        value_range = scorer.hog.value_range
    size, is_detector = pixels.shape[:2], isinstance(scorer, Detector)
    if not pixels.size:
        raise ValueError("the image has no pixels")
    if threshold is None:
        threshold = scorer.model.query.threshold if isinstance(scorer, Detector) else 0.5
    threshold = real_number("threshold", threshold)
    if grid is not None:
        if tile is not None or overlap is not None:
            raise ValueError("give a grid, or a tile and an overlap, but not both")
        axes = tiles.grid(size, whole_pair("grid", grid))
    else:
        usual = max(max(size) // 32, 16) if is_detector else max(min(size) // 3, max(size) // 12, 1)
        tile = whole_pair("tile", usual if tile is None else tile)
        axes = tiles.overlapping(size, tile, 0.5 if overlap is None else real_number("overlap", overlap))
    if isinstance(scorer, Detector):
        scores = _window_scores(scorer, pixels, *axes)
    else:
        values = pixels
        if isinstance(scorer, ImageNetScorer):
            # All at once, since a deep image's dark tiles would each get a scale of their own.
            values = displayable(pixels, value_range)
        elif is_file and pixels.ndim == 3:  # an array's last channel may be anything, but a file's is known
            values = flattened(pixels, value_range)
        scores = _tile_scores(scorer, values, *axes, whole_number("batch", batch), progress or silent)
    floor = 1.5 * MARGIN if is_detector else -np.inf
    return Heatmap(pixels, axes, scores.astype(np.float32), threshold, floor, value_range)


def _tile_scores(
    scorer: Scorer, pixels: np.ndarray, down: Axis, across: Axis, batch: int, progress: Progress
) -> np.ndarray:
    corners, scores = tiles.boxes(down, across).reshape(-1, 4).astype(int), []
    batch = min(batch, _BATCH_VALUES // (down.side * across.side) + 1)
    for first in range(0, len(corners), batch):
        some = np.stack([pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in corners[first : first + batch]])
        answer = scorer(some)
        values = np.asarray(answer.tolist() if hasattr(answer, "tolist") else answer, np.float64)
        if values.size != len(some) or not np.isfinite(values).all():
            raise ValueError(
                f"the scorer must give one finite number for each of {len(some)} tiles, not {values!r:.80}"
            )
        scores.append(values.ravel())
        progress("tiles", first + len(some), len(corners))
    return np.concatenate(scores).reshape(len(down.starts), -1)


def _window_scores(detector: Detector, pixels: np.ndarray, down: Axis, across: Axis) -> np.ndarray:
    search = search_of(detector, pixels=0)
    job = search.planned(search.model.preprocessor.prepare(pixels, bands=search.model.bands))
    if not job.plan.window_count:
        raise ValueError(
            f"the image is too small for objects {detector.settings.min_size:g} pixels high: lower min_size"
        )
    image = search.backend.device.to_device(job.image)
    best = np.full((len(down.edges) - 1, len(across.edges) - 1), -np.inf)
    for _, chunk in job.plan.chunks(_WINDOWS_AT_ONCE):
        [found] = search.scan([Job(image, chunk)], -np.inf)
        x, y = centres(found.boxes).T
        np.maximum.at(best, (down.strip_of(y), across.strip_of(x)), found.scores.astype(np.float64))
    if isinstance(network := search.model.query.refiner, Network):
        # Templates may leave much to their network. A window that it is not shown counts as background to it.
        best = network.scan_weight * best + (1 - network.scan_weight) * MARGIN
        looked_at = detector.detect(pixels, MARGIN, overlap=1)
        x, y = centres(looked_at.xyxy).T
        np.maximum.at(best, (down.strip_of(y), across.strip_of(x)), looked_at.scores.astype(np.float64))
    scores = across.highest(down.highest(best).T).T
    return np.maximum(scores, scores[np.isfinite(scores)].min())  # no window is centred at the very edge
