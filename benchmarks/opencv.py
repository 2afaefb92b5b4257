"""`detectMultiScale` against OpenCV's, with the same weights, settings and threads: python -m benchmarks.opencv"""

from functools import partial

import cv2
import numpy as np

from benchmarks import harness
from gpuhog.opencv import HOGDescriptor

CASES = [((480, 640), 1, 8), ((1080, 1920), 2, 8), ((1080, 1920), 1, 8), ((480, 640), 1, 4)]
THRESHOLD = -1.0  # at 0 these photos have no hit, and there would be nothing to compare


def compare(size: tuple[int, int], threads: int, stride: int) -> str:
    image = np.ascontiguousarray(harness.photo(*size)[..., ::-1])
    searches = {}
    for name, hog in {"gpuhog": HOGDescriptor(device="cpu", threads=threads), "OpenCV": cv2.HOGDescriptor()}.items():
        hog.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
        searches[name] = partial(hog.detectMultiScale, image, THRESHOLD, (stride, stride))

    cv2.setNumThreads(1)  # on more, the order of its boxes varies
    for group_threshold in (0, 2):
        ours, theirs = (search(groupThreshold=group_threshold) for search in searches.values())
        harness.require_close(ours[0], theirs[0], 0)
        harness.require_close(ours[1], theirs[1], 1e-3)

    cv2.setNumThreads(threads)
    ours, theirs = harness.race(searches, rounds=15).values()
    return f"| {size[1]}x{size[0]} | {stride} | {threads} | {theirs} | {ours} | {theirs.median / ours.median:.1f} |"


if __name__ == "__main__":
    print(f"{harness.machine()}; OpenCV {cv2.__version__}\n")
    print("| Image | Stride | Threads | OpenCV | gpuhog `cpu` | Ratio |\n| --- | --- | --- | --- | --- | --- |")
    for case in CASES:
        print(compare(*case), flush=True)
