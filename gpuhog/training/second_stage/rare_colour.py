"""Whether crops share a rare colour, such as a stain's or a paint's.

Unrelated backgrounds cannot show that a thing of the right shape and another colour is no object. So where the crops
agree on a rare colour, the network is shown them in other colours, as background.
"""

import logging
from dataclasses import replace

import numpy as np

from gpuhog.features.patches import resize
from gpuhog.training.context import TrainingContext
from gpuhog.training.second_stage.encoding import COLOUR
from gpuhog.training.second_stage.samples import Samples

log = logging.getLogger(__name__)

_MOST_IMAGES, _LEAST_CROPS = 100, 8
_LEAST_SPREAD = 20
"""The least spread to assume for the crops' chroma, in levels of 255. Other lighting shifts it by about so much."""

_RARE = 0.02
"""A rare colour covers less of the backgrounds than this. White blood cells' covered 0.002, and faces' 0.1 to 0.2."""

_GREY_AND_SKIN = np.array([(0, 0), (40, 20)])
"""Their chroma. Neither is ever rare, so that a few crops of people cannot make a model blind to other people."""

_RECOLOURED_SHARE = 0.3


def with_rare_colour(context: TrainingContext) -> TrainingContext:
    """Set the spec's `rare_colour` if it applies. It never does with labelled photos, which show real lookalikes."""
    hog, examples = context.spec.hog, context.training_examples
    crops, photos = ([number for number, each in examples if each.crop == kind] for kind in (True, False))
    if len(crops) < _LEAST_CROPS or any(len(each.boxes) for _, each in examples if not each.crop):
        return context
    if hog.grey or not hog.descriptor.takes_bytes:
        return context
    crops, photos = (context.random("colour").permutation(each)[:_MOST_IMAGES].tolist() for each in (crops, photos))
    own = np.vstack([_chroma(_middle(context, number), 1) for number in crops])
    others = np.vstack([_chroma(context.pixels(number), 16) for number in photos])
    typical = np.median(own, axis=0)

    def distances(chroma: np.ndarray) -> np.ndarray:
        return np.linalg.norm(chroma - typical, axis=1)

    spread = max(np.percentile(distances(own), 90), _LEAST_SPREAD)
    if np.mean(distances(others) < spread) > _RARE or distances(_GREY_AND_SKIN).min() < 1.5 * spread:
        return context
    log.info("The crops share a rare colour, which the model will look for. Without `second_stage` it goes by shape.")
    return replace(context, spec=replace(context.spec, rare_colour=True))


def recolour_some(context: TrainingContext, samples: Samples) -> None:
    """Turn some boxes on objects into background, by mixing their colours with those of a box in a photo."""
    random, is_crop = context.random("recolouring"), context.is_crop[samples.examples]
    chosen = np.flatnonzero(is_crop & samples.on_object & (random.random(len(is_crop)) < _RECOLOURED_SHARE))
    donors = random.choice(np.flatnonzero(~is_crop), len(chosen))
    own, other = (samples.extras[np.ix_(rows, COLOUR)] for rows in (chosen, donors))
    samples.extras[np.ix_(chosen, COLOUR)] = own + random.uniform(0.4, 1, (len(chosen), 1)) * (other - own)
    samples.ious[chosen] = 0


def _middle(context: TrainingContext, number: int) -> np.ndarray:
    """The pixels in the middle half of the width and height of a crop's object."""
    x1, y1, x2, y2 = context.examples[number].boxes[0]
    left, top = int((3 * x1 + x2) / 4), int((3 * y1 + y2) / 4)
    return context.pixels(number)[top : int((y1 + 3 * y2) / 4) + 1, left : int((x1 + 3 * x2) / 4) + 1]


def _chroma(pixels: np.ndarray, cells: int) -> np.ndarray:
    """[cell of a square grid]: its red less green, and its green less blue."""
    some = resize(pixels, (4 * cells, 4 * cells))
    colours = some.reshape(cells, 4, cells, 4, -1).mean(axis=(1, 3)).reshape(cells * cells, -1)
    return -np.diff(np.broadcast_to(colours, (len(colours), 3)))
