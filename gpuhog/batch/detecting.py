"""From frames to the records of their boxes."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from gpuhog.backends import Array, Backend, Job, jpeg
from gpuhog.batch.files import Outcome, Reading, SourceFile, process
from gpuhog.batch.spreading import FileWork
from gpuhog.detection import Detections, Search, pieces
from gpuhog.detection.model import Model
from gpuhog.geometry import Size
from gpuhog.io import images
from gpuhog.io.frames import Frame, decoded_together
from gpuhog.io.results.records import Record
from gpuhog.streaming import Hardware, Progress, silent

_SEARCHES_PER_DECODER = 32
"""On a CPU, searching a frame takes about so many times as long as decoding one of H.264."""


def detect_sources(
    model: Model, hardware: Hardware, sources: Iterable[SourceFile], reading: Reading, progress: Progress = silent
) -> Iterator[Outcome]:
    """A video is split only if one decoding thread would fall behind, since a part's records come all at once."""
    files = FileWork(partial(detected, model, reading, progress=progress), reading)
    on_cpu = hardware.backends[0].device.runtime is None
    keeps_up = on_cpu and hardware.threads * reading.frame_step < _SEARCHES_PER_DECODER
    return files.whole(sources, hardware) if keeps_up else files.spread(sources, hardware)


def detected(
    model: Model, reading: Reading, frames: Iterable[Frame], hardware: Hardware, progress: Progress = silent
) -> Iterator[Outcome]:
    """Ordinary frames share the hardware. A large one has all of it, in its turn."""
    for are_large, some in groupby(frames, partial(pieces.is_in_pieces, model)):
        if are_large:
            yield from (_in_pieces(model, frame, pieces.Team(hardware, progress)) for frame in some)
        else:
            yield from _in_batches(model, reading, some, hardware)


def _in_pieces(model: Model, frame: Frame, team: pieces.Team) -> Outcome:
    start = time.perf_counter()
    try:
        fields = _record(frame.size, pieces.detect_in_frame(model, frame, team))
    except ValueError as error:
        fields = {"error": str(error)}
    return Outcome(frame.place() | fields, {"detecting": (time.perf_counter() - start) * team.hardware.threads})


def _in_batches(model: Model, reading: Reading, frames: Iterable[Frame], hardware: Hardware) -> Iterator[Outcome]:
    reduction = _jpeg_reduction(model) if reading.fast_decode else 1

    def prepare(frame: Frame, backend: Backend) -> Job:
        search = Search(model, backend)
        if frame.jpeg and reduction > 1:
            pixels = images.read_reduced_jpeg(frame.jpeg, reduction)
            return search.prepare(pixels, frame.size[0] / len(pixels), stored_size=frame.size)
        return search.prepare(frame.decode()) if frame.on_device else search.decoded(frame)

    def decode(batch: list[Frame], backend: Backend) -> list[Frame]:
        if reading.gpu_decode:
            batch = _with_jpegs_decoded(batch, backend)
        return decoded_together(batch, backend.device.empty_image)

    def detect(batch: list[Frame], jobs: list[Job], backend: Backend) -> list[Record]:
        return list(map(_fields, batch, jobs, Search(model, backend).run(jobs)))

    return process(frames, prepare, "detecting", detect, hardware, decode_together=decode if reduction == 1 else None)


def _jpeg_reduction(model: Model) -> int:
    """1, 2, 4 or 8: the most that leaves the smallest wanted object as tall as it is in the window."""
    spare = model.finest_scale
    return min(2 ** int(math.log2(spare)), 8) if spare >= 2 else 1


def _with_jpegs_decoded(batch: list[Frame], backend: Backend) -> list[Frame]:
    """nvImageCodec decodes them. The new frames keep their pixels alive until the batch has been searched."""
    contents = [b""] * len(batch)
    for n, frame in enumerate(batch):
        if frame.plain and frame.plain.is_jpeg:
            with suppress(OSError):  # the CPU then tries the file, and reports the error
                contents[n] = frame.plain.content()
    return list(map(_holding, batch, jpeg.decode(contents, backend)))


def _holding(frame: Frame, rgb: Array | None) -> Frame:
    if rgb is None or frame.plain is None:
        return frame
    height, width, channels = frame.plain.shape
    if rgb.shape != (height, width, 3):
        return frame
    decode = partial(frame.plain.turn.upright, rgb[..., :channels])
    return frame._replace(decode=decode, on_device=True, plain=None)


def _fields(frame: Frame, job: Job, found: Detections) -> Record:
    height, width = frame.size if frame.jpeg or frame.decode_square else job.image.shape[:2]
    if (height, width) != job.image.shape[:2]:
        enlarged = found.xyxy * np.tile(np.divide((width, height), job.image.shape[1::-1]), 2)
        found = replace(found, xyxy=enlarged.astype(np.float32))
    return _record((height, width), found)


def _record(size: Size, found: Detections) -> Record:
    boxes, scores = _fewest_digits(np.ascontiguousarray(found.xyxy), np.ascontiguousarray(found.scores))
    return {"width": size[1], "height": size[0], "boxes": boxes, "scores": scores, "labels": found.labels}


def _fewest_digits(*arrays: np.ndarray) -> list[list]:
    """Through text, so that a float32 is written with the fewest digits that identify it."""
    try:
        import orjson
    except ImportError:  # in a checkout that is not installed; NumPy's way holds the GIL ten times as long
        return [values.astype(str).astype(float).tolist() for values in arrays]
    return orjson.loads(orjson.dumps(arrays, option=orjson.OPT_SERIALIZE_NUMPY))
