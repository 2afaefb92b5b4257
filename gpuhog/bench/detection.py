"""Races of multi-scale detection, in one frame and from files to results."""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from gpuhog.batch import detect_files
from gpuhog.bench.harness import Contender, Race, race
from gpuhog.bench.stage import Stage, label
from gpuhog.detection import Detector, search_of
from gpuhog.errors import Size
from gpuhog.features import HOG
from gpuhog.io import video
from gpuhog.io.frames import open_frames
from gpuhog.opencv import HOGDescriptor

SIZES = {"640x480": (480, 640), "1080p": (1080, 1920), "4K": (2160, 3840)}
_GPU_BATCH_PIXELS = 1 << 26
_MOST_FILES, _FILES_PIXELS = 2000, 6e6


def template(frame: np.ndarray) -> Detector:
    """Seeded weights on OpenCV's pyramid, which take as long as trained ones, and a threshold that few windows pass."""
    weights = np.random.default_rng(0).normal(0, 0.03, 3780)
    detector = Detector(HOG.dalal_triggs(), weights - weights.mean(), padding=0, smooth=False, overlap=1, device="cpu")
    best = detector.detect(frame, -np.inf).scores[:60]
    gap = int(np.argmax(-np.diff(best)[len(best) // 3 :])) + len(best) // 3  # so that no score is near the threshold
    return detector.replace(threshold=float(best[gap : gap + 2].mean()))


def multiscale(descriptor: Any, detector: Detector) -> Callable[[np.ndarray], Any]:
    descriptor.setSVMDetector(detector.weights.copy())
    return partial(descriptor.detectMultiScale, hitThreshold=detector.model.query.threshold, groupThreshold=0)


def frame_race(stage: Stage, name: str, size: Size, threads: int) -> Race:
    """Scores are compared, and boxes too where both sides have OpenCV's interface."""
    frame = stage.photo(size)
    detector, bgr, contenders = template(frame), np.ascontiguousarray(frame[..., ::-1]), []

    def ranked(found: Any) -> np.ndarray:
        boxes, scores = found
        return np.column_stack([np.sort(boxes, axis=0), np.sort(np.ravel(scores))])

    if "OpenCV" in stage.peers:
        run = partial(multiscale(stage.peers["OpenCV"].HOGDescriptor(), detector), bgr)
        contenders.append(Contender(label("cpu", threads).replace("gpuhog cpu", "OpenCV"), run, ranked))
    for device in stage.devices:
        run = partial(multiscale(HOGDescriptor(device=device, threads=threads), detector), bgr)
        if gpu := stage.gpus.get(device):
            contenders.append(Contender(f"gpuhog {device}, with copies", run, ranked, stage.clock(device)))
            count = 2 if stage.quick else _GPU_BATCH_PIXELS // (size[0] * size[1])
            search = search_of(detector.replace(device=device))
            batch = partial(search.run, [search.prepare(gpu.device.to_device(frame)) for _ in range(count)])
            result = partial(_last_frames_scores, run()[0], ranked)
            contenders.append(
                Contender(f"gpuhog {device}, {count} on the device", batch, result, stage.clock(device), count)
            )
        elif device != "numpy" or size[0] <= 480:  # it would take minutes
            contenders.append(Contender(label(device, threads), run, ranked))
    with stage.opencv_threads(threads):
        return race(f"Multi-scale detection, {name}", 1, contenders, 1e-3, stage.seconds)


def _last_frames_scores(boxes: np.ndarray, ranked: Callable[[Any], np.ndarray], found: list[Any]) -> np.ndarray:
    """`Detector` does not round its boxes as OpenCV does, so those of the single frame stand in."""
    return ranked((boxes, found[-1].scores)) if len(boxes) == len(found[-1]) else np.empty(0)


@contextmanager
def sample_files(stage: Stage, count: int | None = None) -> Iterator[list[str]]:
    """The user's first still images, or else JPEGs of 640x480: a few megapixels for each thread."""
    chosen, pixels = [], 0
    for path in (path for path in stage.files[:_MOST_FILES] if not video.has_suffix(path)):
        frame = next(open_frames(path))
        if frame.area and frame.number is None:
            chosen.append(path)
            pixels += frame.area
        if len(chosen) >= stage.threads and pixels >= _FILES_PIXELS * stage.threads * (not stage.quick):
            break
    with TemporaryDirectory() as folder:
        for n in range(0 if chosen else count or (2 if stage.quick else 20 * stage.threads)):
            chosen.append(str(Path(folder, f"{n}.jpg")))
            Image.fromarray(stage.photo((140, 100) if stage.quick else (480, 640), n)).save(chosen[-1], quality=90)
        yield chosen


def job(files: list[str], detector: Detector) -> list[list[float]]:
    """From files to JSON Lines. Gives each image's scores."""
    scores: list[list[float]] = []
    detect_files(
        files, model=detector, stream=io.StringIO(), on_record=lambda record: scores.append(record.get("scores", []))
    )
    return scores


def best_scores(threshold: float, images: list[Any]) -> np.ndarray:
    """Each image's five best. The threshold stands in for missing ones, so one that is barely above it agrees."""
    return np.array([np.sort(np.append(scores, [threshold] * 5))[-5:] for scores in images])


def files_race(stage: Stage, files: list[str]) -> Race:
    detector, contenders = template(stage.photo((480, 640))), []
    result = partial(best_scores, detector.model.query.threshold)
    # OpenCV crashes on an image smaller than its window, and reads other formats and depths differently.
    if (cv2 := stage.peers.get("OpenCV")) and all(map(_suits_opencv, files)):
        search = multiscale(cv2.HOGDescriptor(), detector)

        def loop() -> list[Any]:
            with ThreadPoolExecutor(stage.threads) as pool:
                return list(pool.map(lambda path: search(cv2.imread(path))[1], files))

        contenders.append(Contender(f"OpenCV, {stage.threads} at once", loop, result))
    for device in [each for each in stage.devices if each != "numpy"]:
        run = partial(job, files, detector.replace(device=device, threads=stage.threads))
        contenders.append(Contender(label(device, stage.threads), run, result))
    with stage.opencv_threads(1):
        return race(f"From {len(files)} files to results", len(files), contenders, 1e-3, stage.seconds)


def _suits_opencv(path: str) -> bool:
    with suppress(Exception), Image.open(path) as image:
        image.load()
        return image.format == "JPEG" and image.mode in ("RGB", "L") and 128 <= min(image.size) < 2800
    return False
