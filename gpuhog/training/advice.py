"""Telling the user how good a model is and, if it is poor, what to try."""

import logging
import os
from collections.abc import Sequence

import numpy as np

from gpuhog.boxes import sides
from gpuhog.detection.model import KeptOut, Model
from gpuhog.training.context import TrainingContext
from gpuhog.training.scenes import familiar_share, labelled_scenes

log = logging.getLogger(__name__)

_POOR_AP50 = 0.6
_FEW_OBJECTS = 30
"""With fewer objects in the kept-out images, AP50 is uncertain by more than about 0.15."""


def report_so_far(model: Model, checkpoint: str | os.PathLike[str] | None) -> None:
    """For a trial's model, while training goes on."""
    assert model.kept_out
    saved = "" if checkpoint is None else f" is saved as {checkpoint}, and stays if you stop now. It"
    log.info("A usable model%s has an AP50 of %.2f on the kept-out images.", saved, model.kept_out.ap50)


def report(context: TrainingContext, model: Model, converged: bool, ap50_by_label: dict[str, float]) -> None:
    if model.kept_out is None:
        log.warning(
            "No image could be kept out, so the model is untested and its threshold is a guess. "
            "Label objects in more images, or give `validation`."
        )
        return
    log.info("%s", _figures_in_words(model.kept_out))
    if untested := [label for label in context.spec.labels if label not in ap50_by_label]:
        log.warning("No kept-out image shows %s, so the figures say nothing of that.", ", ".join(untested))
    if poor := [f"{ap50:.2f} for {label}" for label, ap50 in ap50_by_label.items() if ap50 < _POOR_AP50]:
        remedies = "".join(f"\n- {remedy}" for remedy in _remedies(context, model, converged))
        log.warning(
            "This model is poor: with an AP50 of %s, it will miss many objects or draw false boxes. What to try:%s",
            ", ".join(poor),
            remedies,
        )


def report_scenes(context: TrainingContext, folds: Sequence[frozenset[int]]) -> None:
    """Figures say little about other scenes if most of their objects are in a scene that was learned from."""
    if familiar_share(context, folds) <= 0.5:
        return
    cause = "All the labelled photos are of one scene"
    if len(labelled_scenes(context)) > 1:
        cause = "Most of the kept-out objects are in scenes that the model also learned from"
    log.warning(
        "%s, so the figures hold only there, and the model may do far worse elsewhere. To find out, and to make it "
        "better, label some photos from another place, day or camera.",
        cause,
    )


def _figures_in_words(figures: KeptOut) -> str:
    text = (
        f"On {figures.objects} objects in {figures.images} kept-out images: AP50 {figures.ap50:.2f}; at the threshold "
        f"of {figures.threshold:g}, precision {figures.precision:.2f} and recall {figures.recall:.2f}."
    )
    if figures.crops:
        return f"{text} These are crops and backgrounds; real scenes are harder, so label a few and evaluate on them."
    return f"{text} With so few objects, that is rough." if figures.objects < _FEW_OBJECTS else text


def _remedies(context: TrainingContext, model: Model, converged: bool) -> list[str]:
    heights = np.concatenate([sides(each.boxes[~each.ignored])[:, 1] for _, each in context.training_examples])
    too_small = np.mean(heights < 0.8 * model.settings.min_size)
    remedies = {
        "Look at the picture that `hardest` saves. An object on it has no label, and was learned as background.": True,
        f"Label more than these {len(heights):,} objects; varied ones need thousands.": len(heights) < 3000,
        f"Lower `min_size`: {too_small:.0%} of the objects are well below it.": too_small > 0.1,
        "Turn on `second_stage`, which can also use colour.": not model.has_network,
        "Give each view of the object a label of its own, or use `rotate` if it turns.": not context.spec.outlines,
        "HOG suits objects of a fixed outline. If these bend or hide, use a neural detector.": not converged,
    }
    return [remedy for remedy, applies in remedies.items() if applies]
