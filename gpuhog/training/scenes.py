"""Finding the photos that show one scene, as neighbouring frames of a video do. To test on those would flatter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuhog.features.patches import resize
from gpuhog.io.annotations.example import is_file
from gpuhog.training.context import TrainingContext

_SIDE = 48  # of a sketch
_LEAST_LIKENESS = 0.5
"""As the correlation of two sketches. Neighbouring frames of a drone's video give 0.75 or more. Nearly all unrelated
photos give less than 0.3, and most of one object on a plain ground less than 0.45, even if it is aligned."""

_SKETCHES_AT_ONCE = 256


def with_scenes(context: TrainingContext) -> TrainingContext:
    """Number the examples' scenes. Each crop is a scene of its own, since all crops look alike.

    Two photos are of one scene if a chain of like photos leads from one to the other.
    """
    photos = np.array([number for number in _in_sequence(context) if not context.examples[number].crop])
    drawn = context.map_examples("comparing photos", photos.tolist(), lambda number, _: _sketch(context.pixels(number)))
    sketches: np.ndarray = np.fromiter(drawn, np.dtype((np.float32, _SIDE**2)))

    scenes = np.arange(len(context.examples))
    for first in range(0, len(photos), _SKETCHES_AT_ONCE):
        end = first + _SKETCHES_AT_ONCE
        for n, likeness in enumerate(sketches[first:end] @ sketches[:end].T, first):
            # A camera that moves shifts its scene. Trying every shift is slow, so it is done only for neighbours.
            if n:
                likeness[n - 1] = _likeness_at_best_shift(sketches[n], sketches[n - 1])
            alike = photos[:n][likeness[:n] > _LEAST_LIKENESS]
            scenes[np.isin(scenes, scenes[alike])] = scenes[photos[n]]
    return replace(context, scenes=scenes)


def labelled_scenes(context: TrainingContext) -> np.ndarray:
    """For each scene with objects, how many photos show them."""
    return np.unique_counts(context.scenes[[not each.ignored.all() for each in context.examples]]).counts


def in_stretches(context: TrainingContext, count: int) -> np.ndarray:
    """With each scene cut into `count` runs of consecutive frames, which differ more than any mixture of them would."""
    scenes, sequence = context.scenes, np.array(_in_sequence(context))
    stretches = scenes * count
    for scene in np.flatnonzero(np.bincount(scenes) > 1):
        frames = sequence[scenes[sequence] == scene]
        stretches[frames] += np.arange(len(frames)) * count // len(frames)
    return stretches


def familiar_share(context: TrainingContext, folds: Sequence[frozenset[int]]) -> float:
    """The share of the kept-out objects that are in a scene which their model was also trained on."""
    familiar, objects = [], []
    for fold in map(list, folds):
        familiar += np.isin(context.scenes[fold], np.delete(context.scenes, fold)).tolist()
        objects += [np.count_nonzero(~context.examples[number].ignored) for number in fold]
    return float(np.average(familiar, weights=objects)) if folds else 0.0


def _in_sequence(context: TrainingContext) -> list[int]:
    """The examples' numbers, with files in the order of their names, which is likely to be that of their taking."""
    names = [str(each.image) if is_file(each.image) else "" for each in context.examples]
    return sorted(range(len(names)), key=names.__getitem__)


def _sketch(pixels: np.ndarray) -> np.ndarray:
    """The layout of a photo's edges, at unit length. All parts of the photo count alike, whatever their contrast."""
    from scipy.ndimage import gaussian_filter as blurred

    grey = resize(pixels, (_SIDE, _SIDE)).mean(axis=2)
    edges = blurred(grey, 0.7) - blurred(grey, 2.5)
    edges /= np.sqrt(blurred(np.square(edges), 4)) + 0.1 * edges.std() + 1e-12
    edges -= edges.mean()
    return edges.ravel() / (np.linalg.norm(edges) + 1e-12)


def _likeness_at_best_shift(one: np.ndarray, other: np.ndarray) -> float:
    spectra = np.fft.rfft2(np.reshape([one, other], (2, _SIDE, _SIDE)), (2 * _SIDE, 2 * _SIDE))
    return float(np.fft.irfft2(spectra[0] * spectra[1].conj()).max())
