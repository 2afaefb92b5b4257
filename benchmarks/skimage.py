"""Against a loop over `skimage.feature.hog`, which uses one thread: python -m benchmarks.skimage"""

from collections.abc import Callable
from functools import partial

import numpy as np
import skimage.color
import skimage.data
import skimage.feature
import skimage.transform

import gpuhog
from benchmarks import harness


def compare(title: str, theirs: Callable[[], np.ndarray], ours: Callable[..., np.ndarray]) -> None:
    expected = theirs()
    harness.require_close(ours(device="cpu").reshape(expected.shape), expected, 1e-5)
    contenders = {"skimage": theirs} | {str(n): partial(ours, device="cpu", threads=n) for n in (1, 2)}
    peer, *timings = harness.race(contenders, rounds=5).values()
    print(f"| {title} | {peer} |", *(f"{each}, {peer.median / each.median:.0f}x |" for each in timings), flush=True)


if __name__ == "__main__":
    hog = gpuhog.HOG.skimage((62, 47))
    scene = skimage.transform.rescale(skimage.color.rgb2gray(skimage.data.astronaut()), 0.5)[:160, 40:180]
    crops = np.lib.stride_tricks.sliding_window_view(scene, hog.window)[::2, ::2].reshape(-1, *hog.window)

    def loop() -> np.ndarray:
        return np.array([skimage.feature.hog(crop) for crop in crops])

    print(
        f"{harness.machine('scikit-image')}\n\n| Work | scikit-image | One thread | Two threads |\n"
        + "| --- " * 4
        + "|"
    )
    compare("`describe`, 2,350 crops", loop, partial(hog.describe, crops))
    compare("the same as a list", loop, partial(hog.describe, list(crops)))
    compare("`windows`, their 160x140 image", loop, partial(hog.windows, scene, 2))
    frame = harness.photo(1080, 1920)
    grey = skimage.color.rgb2gray(frame)
    for title, image, axis in [
        ("uint8 colour", frame, -1),
        ("float64 colour", frame / 255, -1),
        ("float64 grey", grey, None),
    ]:
        both = (partial(function, image, channel_axis=axis) for function in (skimage.feature.hog, gpuhog.hog))
        compare(f"`hog`, 1080p {title}", *both)
