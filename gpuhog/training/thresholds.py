"""Choosing a threshold on the kept-out images that holds in scenes unlike them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.detection.model import MARGIN
from gpuhog.evaluation.metrics import Curve

_SCORE_NOISE = 0.12
"""About how much a score changes when a photo is taken again, or a model trained again."""

_NEW_SCENE_LOSS = 0.35
"""The share of its score above the margin that an object loses in a new scene, for a model that knows one scene. It
falls with the square root of their number. The background loses nothing."""

_CROP_RISE = 0.15
"""Real scenes hold more things like the object than unrelated backgrounds do."""

_USUAL_FOR_TEMPLATES = -0.15
"""Objects in photos differ more from the crops than those do from each other. So however well the crops score, the best
threshold of templates alone was seldom above this, unless their background was."""

_SURE_NETWORK_SCORE = 0.4
"""A network may reject unrelated backgrounds so surely that they say nothing. Its best threshold was then about half of
the crops' median score, and this was always high enough."""


class Hits(NamedTuple):
    """Those of all labels in the kept-out images, best first."""

    scores: np.ndarray
    is_right: np.ndarray
    objects: int

    @classmethod
    def of(cls, curves: Sequence[Curve]) -> "Hits":
        scores = np.concatenate([curve.scores for curve in curves])
        is_right, order = np.concatenate([curve.ious > 0 for curve in curves]), np.argsort(-scores, kind="stable")
        return cls(scores[order], is_right[order], sum(curve.objects for curve in curves))


def from_photos(hits: Hits, photos_by_scene: np.ndarray) -> float:
    """Only photos that repeat a scene need room for a loss. If all differ, the kept-out ones have already shown it."""
    repeating_share = photos_by_scene[photos_by_scene > 1].sum() / photos_by_scene.sum()
    loss = _NEW_SCENE_LOSS * repeating_share / len(photos_by_scene) ** 0.5
    return _of_best_f1(hits._replace(scores=hits.scores - loss * hits.is_right * (hits.scores - MARGIN)))


def from_crops(hits: Hits, has_network: bool) -> float:
    threshold = _of_best_f1(hits) + _CROP_RISE
    if has_network:
        usual_score = np.median(hits.scores[hits.is_right]) if hits.is_right.any() else 0
        return round(max(threshold, min(float(usual_score) / 2, _SURE_NETWORK_SCORE)), 2)
    # The score that only one false box for every ten objects exceeds.
    background = np.append(hits.scores[~hits.is_right], MARGIN)[: hits.objects // 10 + 1].min()
    return round(min(threshold, max(float(background) + _SCORE_NOISE, _USUAL_FOR_TEMPLATES)), 2)


def _of_best_f1(hits: Hits) -> float:
    """With scores taken as noisy. It lies mid-way in any gap below the objects."""
    from scipy.special import expit

    def f1(threshold: float) -> float:
        passing = expit((hits.scores - threshold) / _SCORE_NOISE)
        # Windows that score below the margin are not listed, but noise would lift some of them over the threshold.
        unseen_background = hits.objects * expit((MARGIN - threshold) / _SCORE_NOISE)
        return 2 * passing[hits.is_right].sum() / (hits.objects + passing.sum() + unseen_background)

    return float(max(np.arange(-90, 151) / 100, key=f1))
