"""Search against faiss's exact index, and the textbook descriptor against a loop over OpenCV, on two threads."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import faiss
import numpy as np
from PIL import Image

from benchmarks import begin, show
from gpuhog import Index
from gpuhog.bench.features import crops
from gpuhog.bench.harness import Contender, race
from gpuhog.bench.stage import Stage


def textbook(path: str) -> np.ndarray:
    grey = cv2.resize(cv2.imread(path, cv2.IMREAD_GRAYSCALE), (150, 200))
    return cv2.HOGDescriptor().compute(grey, (64, 64), (42, 56))


def build(files: list[str], threads: int) -> Index:
    index = Index("textbook", "cpu", threads)
    index.add(files)
    return index


def searches(stage: Stage, images: int, count: int, threads: int) -> tuple[Contender, Contender]:
    """faiss's and ours, for the ten nearest of so many `images` to each of `count` queries."""
    patches = crops(stage.photo((427, 1280))[..., 1], (30, 30), count + images)
    patches = patches ^ np.random.default_rng(0).integers(0, 4, patches.shape, np.uint8)  # so that none is a copy
    index = Index("compact", "cpu", threads)
    index.add(patches[count:])
    queries = index.vectors(patches[:count])
    flat = faiss.IndexFlatL2(queries.shape[1])
    flat.add(index.vectors())
    faiss.omp_set_num_threads(threads)
    theirs = Contender("faiss", partial(flat.search, queries, 10), lambda found: found[0])
    ours = Contender(
        "gpuhog", partial(index.search_vectors, queries, 10), lambda found: [each.distances**2 for each in found]
    )
    return theirs, ours


if __name__ == "__main__":
    stage = begin()
    theirs, ours = searches(stage, 100_000, 1000, threads=2)
    show(race("The ten nearest of 100,000 images, for 1,000 queries", 1000, [theirs, ours], 1e-5, seconds=6))
    same = np.mean([set(each.indices) == set(row) for each, row in zip(ours.run(), theirs.run()[1], strict=True)])
    print(f"  {same:.1%} of the queries have the same ten")

    grey = stage.photo((427, 1280))[..., 1]
    with tempfile.TemporaryDirectory() as folder, stage.opencv_threads(1), ThreadPoolExecutor(2) as pool:
        files = [str(Path(folder, f"{n}.pgm")) for n in range(1000)]
        for path, patch in zip(files, crops(grey, (112, 92), len(files)), strict=True):
            Image.fromarray(patch).save(path)
        contenders = [
            Contender("OpenCV, a loop", lambda: np.array([*map(textbook, files)])),
            Contender("OpenCV, two at once", lambda: np.array([*pool.map(textbook, files)])),
            *(Contender(f"gpuhog, {n} threads", partial(build, files, n), Index.vectors) for n in (1, 2)),
        ]
        show(race("The textbook index of 1,000 files of 112x92", len(files), contenders, 1e-4, seconds=10))
