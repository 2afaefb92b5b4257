"""Races against dlib's frontal face detector."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpuhog.bench.harness import Contender, Race, race
from gpuhog.bench.stage import Stage, label
from gpuhog.boxes import centres
from gpuhog.detection import Detector
from gpuhog.errors import Size

WORK = {"450x350, upsampled once": ((350, 450), 1), "1080p": ((1080, 1920), 0)}
"""Sizes, and how often each is upsampled."""

_SCORE_TOLERANCE = 2e-5
_THRESHOLDS = (0.0, -0.5, -1.0, -1.5, -2.0, -3.0)
_GPU_BATCH_PIXELS = 1 << 25


def races(stage: Stage) -> Iterator[Race]:
    if "dlib" not in stage.peers:
        return
    for name, (size, upsampling) in ({"100x120": ((120, 100), 0)} if stage.quick else WORK).items():
        yield same_work_race(stage, name, [stage.photo(size)], upsampling)
    if not stage.quick and (own := own_model_race(stage, (480, 640))):
        yield own


def _table(runs: list[Any]) -> np.ndarray:
    """A row for each box that `run` gave in each frame, in an order that close scores cannot change."""
    rows = [
        (frame, box.left(), box.top(), box.right(), box.bottom(), template, score)
        for frame, run in enumerate(runs)
        for box, score, template in zip(*run, strict=True)
    ]
    return np.array(sorted(rows))


def same_work_race(stage: Stage, name: str, frames: list[np.ndarray], upsampling: int) -> Race:
    """The same weights must give the same rectangles. The threshold is lowered until there are some to compare."""
    from gpuhog.dlib import get_frontal_face_detector

    theirs, probe = stage.peers["dlib"].get_frontal_face_detector(), get_frontal_face_detector("cpu")
    threshold = next((each for each in _THRESHOLDS if probe.run(frames[0], upsampling, each)[1]), -np.inf)

    def one_by_one(detector: Any) -> list[Any]:
        return [detector.run(frame, upsampling, threshold) for frame in frames]

    def as_batch(detector: Any, batch: list[Any]) -> list[Any]:
        return list(detector.run_many(batch, upsampling, threshold))[-len(frames) :]

    contenders = [Contender("dlib", partial(one_by_one, theirs), _table)]
    for device in [each for each in stage.devices if each != "numpy"]:
        for threads in sorted({1, stage.threads}) if device == "cpu" else [1]:
            ours = get_frontal_face_detector(device, threads)
            title = label(device, threads) + ", with copies" * (device in stage.gpus)
            contenders.append(Contender(title, partial(one_by_one, ours), _table, stage.clock(device)))
        if gpu := stage.gpus.get(device):
            count = 2 if stage.quick else _GPU_BATCH_PIXELS // (frames[0][..., 0].size << 2 * upsampling)
            batch = partial(as_batch, ours, [gpu.device.to_device(frame) for frame in frames] * count)
            title = f"gpuhog {device}, {count} on the device"
            contenders.append(Contender(title, batch, _table, stage.clock(device), count))
    return race(f"dlib's face detector, {name}", len(frames), contenders, _SCORE_TOLERANCE, stage.seconds / 2)


def own_model_race(stage: Stage, size: Size) -> Race | None:
    """`face` has other features and weights, so the two need only find the same faces."""
    with suppress(ImportError, KeyError):
        from skimage import data

        theirs, portrait = stage.peers["dlib"].get_frontal_face_detector(), data.astronaut()
        frame = np.ascontiguousarray(np.tile(portrait, (3, 4, 1))[: size[0], : size[1]][:, : size[1] // 512 * 512])
        frame = np.pad(frame, [(0, 0), (0, size[1] - frame.shape[1]), (0, 0)], mode="edge")

        def middles(found: Any) -> np.ndarray:
            return np.sort([(face.center().x, face.center().y) for face in found], axis=0)

        contenders = [Contender("dlib", partial(theirs, frame, 0), middles)]
        for device in [each for each in stage.devices if each != "numpy"]:
            run = partial(Detector.load("face", device, 1).detect, frame, min_size=80)
            result = lambda found: np.sort(centres(found.xyxy), axis=0)  # noqa: E731
            contenders.append(Contender(label(device, 1), run, result, stage.clock(device)))
        return race(
            f"Faces from 80 pixels, {size[1]}x{size[0]}, each with its own model", 1, contenders, 20, stage.seconds / 3
        )
    return None
