"""`gpuhog detect`, `features` and `index` on all cores, from files to files: the time, a peer's, and the floor.

The floor is the processor time of decoding alone plus that of computing alone, each on one thread, divided by the
number of cores. Start-up is left to `benchmarks.startup`, so the commands are called in this process.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
import skimage.feature
from PIL import Image

from benchmarks import begin
from gpuhog import HOG, Detector, Index, detect_files
from gpuhog.backends import choose
from gpuhog.batch import describe_files
from gpuhog.bench import detection
from gpuhog.bench.harness import Contender, agree, take_turns
from gpuhog.bench.stage import Stage
from gpuhog.errors import Size
from gpuhog.features.patches import resize
from gpuhog.io import images, video
from gpuhog.io.results import records
from gpuhog.retrieval.job import index_files
from gpuhog.retrieval.signature import PRESETS

SIZES = {"small": (150, 200), "medium": (480, 640), "large": (1080, 1920)}
WINDOW = (64, 64)
DISTINCT_PHOTOS = 12

# For each core, about a third of a second of gpuhog's work.
SEARCHED_PIXELS, DESCRIBED_PIXELS = 8e6, 5e7


class Case(NamedTuple):
    title: str
    items: int
    ours: Contender
    peer: Contender
    decode: Callable[[], object]  # every item
    compute: Callable[[], object]
    tolerance: float


def processor_time(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def each(function: Callable[[Any], object], items: Any) -> None:
    """Without keeping the results, which would cost fresh memory."""
    deque(map(function, items), maxlen=0)


def photo_files(stage: Stage, folder: Path, size: Size, suffix: str, count: int, mode: str = "RGB") -> list[str]:
    folder = Path(tempfile.mkdtemp(dir=folder))
    paths = [folder / f"{n}{suffix}" for n in range(count)]
    for n, path in enumerate(paths):
        if n < DISTINCT_PHOTOS:
            Image.fromarray(stage.photo(size, n)).convert(mode).save(path, quality=90, compress_level=3)
        else:
            path.hardlink_to(paths[n % DISTINCT_PHOTOS])
    return [*map(str, paths)]


def film(stage: Stage, path: Path, size: Size, count: int) -> str:
    """A slow pan, in H.264 with B-frames."""
    scene = stage.photo((size[0], size[1] + count))
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 25, {"preset": "veryfast"}, height=size[0], width=size[1])
        for n in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, n : n + size[1]].copy(), format="rgb24")))
        container.mux(stream.encode())
    return str(path)


def one_opencv_thread() -> None:
    cv2.setNumThreads(1)


def opencv_record(detector: Detector, bgr: np.ndarray) -> str:
    boxes, scores = detection.multiscale(cv2.HOGDescriptor(), detector)(bgr)
    return json.dumps({"boxes": np.array(boxes).tolist(), "scores": np.array(scores).tolist()})


def opencv_file_record(detector: Detector, path: str) -> str:
    return opencv_record(detector, cv2.imread(path))


def opencv_video_records(detector: Detector, path: str, threads: int) -> list[str]:
    """PyAV decodes here too: the FFmpeg inside OpenCV gives other pixels, and the results could not be compared."""
    with av.open(path) as container, ThreadPoolExecutor(threads) as pool:
        frames = (frame.to_ndarray(format="bgr24") for frame in container.decode(video=0))
        return list(pool.map(partial(opencv_record, detector), frames))


def skimage_row(path: str) -> np.ndarray:
    crop = Image.open(path).resize(WINDOW, Image.Resampling.BILINEAR)
    return skimage.feature.hog(np.asarray(crop), channel_axis=-1)


def textbook_row(path: str) -> np.ndarray:
    grey = cv2.resize(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2GRAY), (150, 200))
    return cv2.HOGDescriptor().compute(grey, (64, 64), (42, 56))


def detect_cases(stage: Stage, pool: Any, folder: Path, size: Size) -> Iterator[Case]:
    count, output = stage.threads * max(round(SEARCHED_PIXELS / np.prod(size)), 3), folder / "found.jsonl"
    detector = detection.template(stage.photo(size)).replace(threads=stage.threads)
    best, alone = partial(detection.best_scores, detector.settings.threshold), detector.replace(threads=1)

    def case(kind: str, inputs: list[str], peer: Callable[[], list[str]], decoded: Callable[[], Any]) -> Case:
        job, pixels = partial(detect_files, inputs, output, detector, overwrite=True), list(decoded())
        ours = Contender("gpuhog", job, lambda _: best([record["scores"] for record in records.read(output)]))
        theirs = Contender("OpenCV", peer, lambda lines: best([json.loads(line)["scores"] for line in lines]))
        steps = lambda: each(len, decoded()), partial(each, alone.detect, pixels)
        return Case(f"detect, {kind}", count, ours, theirs, *steps, 1e-3)

    for kind, suffix in [("JPEG", ".jpg"), ("PNG", ".png")]:
        files = photo_files(stage, folder, size, suffix, count)
        peer = partial(pool.map, partial(opencv_file_record, detector), files, 1)
        yield case(kind, files, peer, partial(map, images.read, files))
    path = film(stage, folder / "film.mp4", size, count)

    def frames() -> Iterator[np.ndarray]:
        with video.opened(path, threads=1) as opened:
            yield from (picture.decode() for picture in opened.pictures(opened.decoding.packets()))

    yield case("H.264", [path], partial(opencv_video_records, detector, path, stage.threads), frames)


def describe_cases(stage: Stage, pool: Any, folder: Path, size: Size) -> Iterator[Case]:
    count, matrix, index = (
        stage.threads * round(DESCRIBED_PIXELS / (np.prod(size) + 1e5)),
        folder / "f.npy",
        folder / "i",
    )
    files = photo_files(stage, folder, size, ".jpg", count)
    distinct = [*map(images.read, files[:DISTINCT_PHOTOS])]
    pixels, decode = [distinct[n % DISTINCT_PHOTOS] for n in range(count)], partial(each, images.read, files)
    options = {"overwrite": True, "device": "cpu", "threads": stage.threads}
    hog, signature, core = HOG.skimage(WINDOW), PRESETS["textbook"], choose("cpu", 1)

    ours = Contender("gpuhog", partial(describe_files, files, matrix, hog, **options), lambda _: np.load(matrix))
    peer = Contender("scikit-image", lambda: np.save(matrix, pool.map(skimage_row, files)), ours.result)
    compute = lambda: hog.describe(np.stack([resize(image, WINDOW) for image in pixels]), "cpu", 1)  # noqa: E731
    yield Case("features, JPEG", count, ours, peer, decode, compute, 1e-4)

    job = partial(index_files, files, index, preset="textbook", **options)
    ours = Contender("gpuhog", job, lambda _: Index.load(index).vectors())
    peer = Contender("OpenCV", lambda: np.save(matrix, pool.map(textbook_row, files)), lambda _: np.load(matrix))
    compute = lambda: signature.describe([signature.stretched(image, core) for image in pixels], core)  # noqa: E731
    yield Case("index, JPEG", count, ours, peer, decode, compute, 1e-4)


def row(case: Case, threads: int, seconds: float, with_peer: bool) -> str:
    found = case.ours.result(case.ours.run())
    if with_peer and not agree(found, case.peer.result(case.peer.run()), case.tolerance):
        raise SystemExit(f"{case.title}: the results differ from {case.peer.name}'s")
    steps = [Contender(name, getattr(case, name), clock=processor_time) for name in ("decode", "compute")]
    used: list[float] = []  # gpuhog's processor time, round by round
    watched = case.ours._replace(run=lambda: used.append(processor_time(case.ours.run)))
    timings = take_turns([watched, *steps, *[case.peer] * with_peer], seconds)
    ours, decode, compute, *peer = (1000 * timing.median / case.items for timing in timings.values())
    floor, busy = (decode + compute) / threads, 1000 * np.median(used) / case.items
    figures = f"{case.title:<16}{case.items:7}{busy:9.3f}{decode:9.3f}{compute:9.3f}"
    figures += f"{ours:9.3f}{floor:9.3f}{floor / ours:7.0%}"
    return figures + "".join(f"{theirs:9.3f}{theirs / ours:7.1f}  {case.peer.name}" for theirs in peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="medium", help="of the images (default: medium, 640x480)")
    parser.add_argument("--seconds", type=float, default=6, help="for each row, which takes three rounds at least")
    parser.add_argument("--no-peers", action="store_true", help="leave out the peers, which take most of the time")
    chosen, stage = parser.parse_args(), begin()
    height, width = SIZES[chosen.size]
    print(
        f"\nMilliseconds for each image of {width}x{height}. A peer has a process for each core, or for video a thread."
    )
    print(f"{'':<23}{'processor time':^27}{'time on the clock':^34}")
    print(f"{'':<16} images   gpuhog   decode  compute   gpuhog    floor  share     peer  ratio")
    with (
        tempfile.TemporaryDirectory() as name,
        multiprocessing.get_context("spawn").Pool(stage.threads, one_opencv_thread) as pool,
        stage.opencv_threads(1),
    ):
        for cases in (detect_cases, describe_cases):
            for case in cases(stage, pool, Path(name), (height, width)):
                print(row(case, stage.threads, chosen.seconds, not chosen.no_peers), flush=True)
