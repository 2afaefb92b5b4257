"""Against a loop over `skimage.feature.hog`, which uses one thread."""

from collections.abc import Callable
from functools import partial

import numpy as np
import skimage.color
import skimage.data
import skimage.feature
import skimage.transform

import gpuhog
from benchmarks import begin, show
from gpuhog.bench.harness import Contender


def compare(title: str, items: int, theirs: Callable[[], np.ndarray], ours: Callable[..., np.ndarray]) -> None:
    contenders = [
        Contender(f"gpuhog cpu, {n} threads", partial(ours, device="cpu", threads=n), np.ravel) for n in (1, 2)
    ]
    show(title, items, [Contender("scikit-image", theirs, np.ravel), *contenders], 1e-5)


if __name__ == "__main__":
    frame, hog = begin().photo((1080, 1920)), gpuhog.HOG.skimage((62, 47))
    scene = skimage.transform.rescale(skimage.color.rgb2gray(skimage.data.astronaut()), 0.5)[:160, 40:180]
    crops = np.lib.stride_tricks.sliding_window_view(scene, hog.window)[::2, ::2].reshape(-1, *hog.window)

    def loop() -> np.ndarray:
        return np.array([skimage.feature.hog(crop) for crop in crops])

    compare("describe, 2,350 float64 crops", len(crops), loop, partial(hog.describe, crops))
    compare("windows, their 160x140 image", len(crops), loop, partial(hog.windows, scene, 2))
    images = {"uint8 colour": frame, "float64 colour": frame / 255, "float64 grey": skimage.color.rgb2gray(frame)}
    for title, image in images.items():
        axis = -1 if image.ndim == 3 else None
        compare(
            f"hog, 1080p {title}",
            1,
            *(partial(each, image, channel_axis=axis) for each in (skimage.feature.hog, gpuhog.hog)),
        )
