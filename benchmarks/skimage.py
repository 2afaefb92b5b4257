"""Against a loop over `skimage.feature.hog`, which uses one thread."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import skimage.color
import skimage.data
import skimage.feature
import skimage.transform

import gpuhog
from benchmarks import begin, show
from gpuhog.bench.features import SKIMAGE, contenders, crops_race, windows_race
from gpuhog.bench.harness import Contender, Race, race
from gpuhog.bench.stage import Stage


def whole_image_race(stage: Stage, title: str, image: np.ndarray, threads: Sequence[int]) -> Race:
    axis = -1 if image.ndim == 3 else None
    theirs = Contender("scikit-image", partial(skimage.feature.hog, image, channel_axis=axis), np.ravel)
    ours = contenders(stage, partial(gpuhog.hog, channel_axis=axis), image, threads)
    return race(title, 1, [theirs, *ours], 1e-5, stage.seconds / 2)


if __name__ == "__main__":
    stage, threads = replace(begin(), device="cpu", seconds=12), (1, 2)
    scene = skimage.transform.rescale(skimage.color.rgb2gray(skimage.data.astronaut()), 0.5)[:160, 40:180]
    crops = np.lib.stride_tricks.sliding_window_view(scene, SKIMAGE.window)[::2, ::2].reshape(-1, *SKIMAGE.window)
    show(crops_race(stage, SKIMAGE, crops, threads))
    show(windows_race(stage, SKIMAGE, scene, 2, threads))
    frame = stage.photo((1080, 1920))
    images = {"uint8 colour": frame, "float64 colour": frame / 255, "float64 grey": skimage.color.rgb2gray(frame)}
    for title, image in images.items():
        show(whole_image_race(stage, f"hog, 1080p {title}", image, threads))
