"""A trained model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuhog.backends import Query, Templates, fetched
from gpuhog.backends.refiners import Network, Refiner
from gpuhog.bands import Bands
from gpuhog.boxes import Boxes, sides
from gpuhog.caches import cached_per_owner
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.settings import Settings, level_scales, threshold_in_words, threshold_of, updated
from gpuhog.errors import whole_number
from gpuhog.features import HOG, preprocessor_of, with_range
from gpuhog.features.pixels import ValueRange
from gpuhog.features.preprocessing import Preprocessor
from gpuhog.geometry import MAX_LEVELS, Descriptor, Mask, Plan, Size, plan_pyramid
from gpuhog.geometry.dlib import SCALE_STEP, Scanner, plan_chain
from gpuhog.geometry.plan import plan_for_pieces

MARGIN = -1.0
"""Where an SVM puts the background. No lower score is of interest."""


@dataclass(frozen=True)
class KeptOut:
    """How a model did, with the settings that training gave it, on images that it had not learned from.

    Attributes:
        images: The number of those images.
        objects: The number of objects in them.
        crops: Whether objects were tested in crops, which is easier than in whole photos.
        threshold: The threshold at which `precision` and `recall` hold.
        ap50: The average precision at an IoU of 0.5.
        precision: The share of the reported boxes that were right.
        recall: The share of the objects that were found.
    """

    images: int
    objects: int
    crops: bool
    threshold: float
    ap50: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Model:
    """Each template has a label, and a box that says where the object lies in the window."""

    hog: HOG
    scorer: Templates | Estimator
    labels: tuple[str, ...]
    boxes: Boxes
    settings: Settings
    refiner: Refiner | None = None
    mask: Mask | None = None  # it belongs to a camera, and is not stored with the model
    scanner: Scanner | None = None  # for one of dlib's detectors
    kept_out: KeptOut | None = None
    bands: Bands | None = None  # like the mask, they belong to a camera
    min_sizes: tuple[float, ...] | None = None  # for each template, the least height that it was trained for

    @classmethod
    def checked(cls, hog: HOG, weights: Any, bias: Any, label: Any, box: Any, **settings: Any) -> "Model":
        if not isinstance(hog, HOG):
            raise TypeError(f"hog must be the gpuhog.HOG that made the training features, not a {type(hog).__name__}")
        is_estimator = isinstance(weights, Estimator)
        scorer = weights if is_estimator else Templates.checked(fetched(weights), fetched(bias), hog.length)
        count = len(scorer) if isinstance(scorer, Templates) else 1
        boxes = checked_boxes(box, count, hog.window)
        min_size = max(float(sides(boxes)[:, 1].max()), 2)
        defaults = Settings(0.0, min_size, None, 1.05, hog.descriptor.block_stride, 0.5, 0.0, None, True, True)
        return cls(hog, scorer, checked_labels(label, count), boxes, defaults).with_settings(**settings)

    @property
    def templates(self) -> Templates:
        if isinstance(self.scorer, Estimator):
            raise ValueError(
                f"this detector calls a {type(self.scorer.steps[-1]).__name__}, which is not plain weights that can be "
                "shown or saved: use a linear classifier, or keep the estimator yourself and call from_estimator again"
            )
        return self.scorer

    @cached_per_owner(maxsize=32)  # back ends keep their tables for as long as the model is the same object
    def adjusted(
        self, settings: Settings, value_range: ValueRange | None, mask: Mask | None, bands: Bands | None
    ) -> "Model":
        hog = with_range(self.hog, value_range)
        return replace(self, hog=hog, settings=settings, mask=mask or self.mask, bands=bands or self.bands)

    def checked_bands(self, bands: Any) -> Bands | None:
        if bands is None:
            return None
        chosen = tuple(whole_number("each of `bands`", band, minimum=0) for band in np.ravel(bands).tolist())
        needs_colours = self.hog.descriptor.takes_bytes or self.hog.grey
        if not chosen or (needs_colours and len(chosen) not in (1, 3)):
            raise ValueError(
                f"`bands` must name one band for grey, or three for red, green and blue, not {len(chosen)}"
            )
        return chosen

    def with_settings(self, **changes: Any) -> "Model":
        return replace(self, settings=updated(self.settings, self.classes, **changes))

    def relabelled(self, labels: tuple[str, ...]) -> "Model":
        """With another label for each template. The settings that name a label follow it."""
        settings, renamed = self.settings, list(zip(self.labels, labels, strict=True))
        thresholds = {new: threshold_of(settings.threshold, old) for old, new in renamed}
        searched = [new for old, new in renamed if old in self.searched_labels]
        blank = replace(settings, threshold=0.0)
        return replace(self, labels=labels, settings=blank).with_settings(threshold=thresholds, labels=searched)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return preprocessor_of(self.hog)

    @property
    def has_network(self) -> bool:
        return isinstance(self.refiner, Network)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The distinct labels."""
        return tuple(dict.fromkeys(self.labels))

    @cached_property
    def searched(self) -> list[int]:
        """The templates of the wanted labels. Those of `query`, and of what it finds, are numbered as in this list."""
        return [n for n, label in enumerate(self.labels) if label in (self.settings.labels or self.classes)]

    @cached_property
    def searched_labels(self) -> list[str]:
        return [self.labels[n] for n in self.searched]

    @cached_property
    def thresholds(self) -> np.ndarray:
        """For each searched template. A back end is given the lowest, and the rest are applied to its boxes."""
        return np.array([threshold_of(self.settings.threshold, label) for label in self.searched_labels])

    @cached_property
    def needs_own_thresholds_first(self) -> bool:
        """Whether a box that only reaches the lowest threshold could win by its size, and suppress a wanted one."""
        return bool(self.query.refiner is None and self.settings.prefer_larger and len(set(self.thresholds)) > 1)

    @cached_property
    def query(self) -> Query:
        """What a back end needs to search with this model. An estimator scores the windows itself."""
        settings, refiner = self.settings, self.refiner if self.settings.refine else None
        templates = self.scorer if isinstance(self.scorer, Templates) else _NO_TEMPLATES
        searched, labels, threshold = self.searched, self.searched_labels, float(self.thresholds.min())
        if settings.labels:
            templates, refiner = templates.rows(searched), refiner and refiner.of_templates(searched)
        return Query(
            templates=templates,
            window=self.hog.window,
            boxes=self.boxes[searched],
            kinds=np.array([labels.index(label) for label in labels], np.int32),
            levels=self._wanted_levels()[searched],
            scan_threshold=refiner.proposals.gate if refiner and threshold >= MARGIN else threshold,
            threshold=threshold,
            overlap=settings.overlap,
            prefer_larger=settings.prefer_larger,
            refiner=refiner,
            dlib_overlaps=self._dlib_overlaps(),
        )

    @cached_property
    def finest_scale(self) -> float:
        """How much the first level shrinks an image. A template does not enlarge it for objects lower than its own.

        A `min_size` below all of `min_sizes` lowers them in proportion.
        """
        min_size = self.settings.min_size
        own = np.array(self.min_sizes or min_size)
        wanted = np.maximum(own * min(min_size / own.min(), 1), min_size)
        return float((wanted / sides(self.boxes)[:, 1]).min())

    @cached_per_owner(maxsize=128)
    def plan(self, size: Size, shrunk: float = 1.0) -> Plan:
        """For an image that is `shrunk` already, the range of sizes still refers to the original."""
        if scanner := self._scanner_for(shrunk):
            plan = plan_chain(scanner, size)
        else:
            plan = plan_pyramid(*self._pyramid(size, shrunk), smooth=self.settings.smooth)
        return self.mask.cut(plan, self.boxes) if self.mask else plan

    def plan_for_pieces(self, size: Size) -> Plan:
        """The same windows as `plan` has, for an image of any size. The mask is left to each piece."""
        if scanner := self._scanner_for(1.0):
            return plan_chain(scanner, size, for_pieces=True)
        return plan_for_pieces(*self._pyramid(size, 1.0), smooth=self.settings.smooth)

    @property
    def takes_pieces(self) -> bool:
        """A pipeline that takes crops needs the whole image to know its type and range."""
        return not (isinstance(self.scorer, Estimator) and self.scorer.crops)

    def _scanner_for(self, shrunk: float) -> Scanner | None:
        scanner, settings = self._scanner_in_use, self.settings
        return scanner and scanner.within(settings.min_size / shrunk, settings.max_size and settings.max_size / shrunk)

    def _pyramid(self, size: Size, shrunk: float) -> tuple[Descriptor, Size, Size, Size, tuple[float, ...]]:
        settings, (widths, heights) = self.settings, sides(self.boxes).T.tolist()
        scales = level_scales(settings, size, self.finest_scale, (min(heights), min(widths)), shrunk)
        return self.hog.descriptor, size, settings.stride, settings.padding or self._edge_padding(), scales

    def beyond_templates(self) -> list[str]:
        """Its parts that no other library's file can hold."""
        parts = {
            f"the settings, among them the threshold, {threshold_in_words(self.settings.threshold)}": True,
            "box regression": self.refiner is not None,
            "the second stage, for whose scores the threshold was set": self.has_network,
            "the conversion to grey": self.hog.grey,
            "the range of pixel values": self.hog.value_range,
        }
        return [name for name, present in parts.items() if present]

    @cached_property
    def _scanner_in_use(self) -> Scanner | None:
        """dlib's search has one pyramid, stride, border and box. Any other choice of those is an ordinary search."""
        scanner, settings = self.scanner, self.settings
        if scanner is None or self.refiner or (self.boxes != scanner.box).any():
            return None
        chosen = settings.scale_step, settings.stride, settings.padding, settings.smooth
        return scanner if chosen == (SCALE_STEP, scanner.descriptor.cell, None, False) else None

    def _dlib_overlaps(self) -> tuple[float, float] | None:
        """The setting `overlap` is the second of dlib's limits. Another value than dlib's stands alone."""
        if (scanner := self._scanner_in_use) is None:
            return None
        return scanner.overlaps if self.settings.overlap == scanner.overlaps[1] else (1.0, self.settings.overlap)

    def _edge_padding(self) -> Size:
        """Whole strides that let the object's box reach past every edge of the image."""
        window, stride = self.hog.window, self.settings.stride
        before, after = self.boxes[:, [1, 0]], window - self.boxes[:, [3, 2]]
        margins = np.maximum(before, after).max(axis=0)
        if self.hog.descriptor.windows_are_crops and not any(margins):
            return 0, 0  # so that every box is a crop of the image
        y, x = (min(int(margins[a] // stride[a] + 1) * stride[a], window[a]) for a in (0, 1))
        return y, x

    def _wanted_levels(self) -> np.ndarray:
        """[template]: its first and last. With unequal heights, the pyramid overshoots each one's range of sizes."""
        settings, heights = self.settings, sides(self.boxes)[:, 1]
        if heights.min() == heights.max():
            return np.tile(np.array([0, MAX_LEVELS], np.int32), (len(heights), 1))
        with np.errstate(over="ignore"):
            growth = settings.scale_step ** np.arange(MAX_LEVELS)
            sizes = self.finest_scale * growth * heights[:, None]
        slack = settings.scale_step**0.5
        too_small = np.count_nonzero(sizes < settings.min_size / slack, axis=1)
        not_too_large = np.count_nonzero(sizes <= (settings.max_size or np.inf) * slack, axis=1)
        return np.column_stack([too_small, not_too_large - 1]).astype(np.int32)


_NO_TEMPLATES = Templates(np.empty((0, 0), np.float32), np.empty(0, np.float32))


def checked_labels(label: Any, count: int) -> tuple[str, ...]:
    labels = tuple(map(str, label)) if isinstance(label, list | tuple | np.ndarray) else (str(label),) * count
    if len(labels) != count:
        raise ValueError(f"give one label, or one for each of the {count} templates, not {len(labels)}")
    return labels


def checked_boxes(box: Any, count: int, window: Size) -> Boxes:
    height, width = window
    given = np.asarray((0, 0, width, height) if box is None else box, np.float64)
    boxes = np.broadcast_to(given if given.shape in ((4,), (count, 4)) else np.nan, (count, 4)).copy()
    if not (np.all(boxes >= 0) and np.all(sides(boxes) >= 1) and np.all(boxes[:, 2:] <= (width, height))):
        raise ValueError(f"box must be (x1, y1, x2, y2) inside the window, {width} wide and {height} high: {box!r}")
    return boxes
