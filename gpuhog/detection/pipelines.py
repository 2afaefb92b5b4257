"""Looking inside scikit-learn's composite estimators, without importing it."""

from collections.abc import Iterator, Sequence
from typing import Any


def steps_of(fitted: Any) -> list[Any]:
    """The steps of a pipeline, of those nested in it, or of a search's best one. Anything else is a single step."""
    fitted = getattr(fitted, "best_estimator_", fitted)
    if not hasattr(fitted, "steps"):
        return [fitted]
    return [inner for _, step in fitted.steps if step not in (None, "passthrough") for inner in steps_of(step)]


def hog_transformers(steps: Sequence[Any], only_first: bool = False) -> Iterator[Any]:
    """The fitted `HOGTransformer`s, also from inside a `FeatureUnion`. With `only_first`, those that follow no step."""
    for step in steps[:1] if only_first else steps:
        if hasattr(step, "hog_"):
            yield step
        for _, branch in getattr(step, "transformer_list", ()):
            yield from hog_transformers(steps_of(branch), only_first)
