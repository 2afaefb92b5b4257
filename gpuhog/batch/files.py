"""From files to records or features, in order, going on past files that fail."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends import Array, Backend, Job, jpeg
from gpuhog.boxes import sides
from gpuhog.detection import Detections, Search
from gpuhog.detection.model import Model
from gpuhog.errors import whole_number
from gpuhog.io import images
from gpuhog.io.frames import Frame, open_frames
from gpuhog.io.records import Record
from gpuhog.streaming import Hardware, batches, ordered_map, pipeline


@dataclass(frozen=True)
class Reading:
    """How files are decoded."""

    frame_step: int = 1
    fast_decode: bool = False
    gpu_decode: bool = False

    def __post_init__(self) -> None:
        whole_number("frame_step", self.frame_step)
        if self.gpu_decode:
            jpeg.require()


class Source(NamedTuple):
    name: str
    first_frame: int = 0


class Outcome(NamedTuple):
    record: Record
    seconds: dict[str, float]  # of one thread, by step


def all_frames(sources: Iterable[Source], step: int, threads: int, folder: str = "") -> Iterator[Frame]:
    """Headers are read on threads too, since a network's disk answers slowly."""

    def opened(some: list[Source]) -> list[Iterator[Frame]]:
        return [open_frames(source.name, step, source.first_frame, folder) for source in some]

    groups = ordered_map(opened, batches(sources, lambda _: 0, lambda: 1, most=16), threads)
    return chain.from_iterable(chain.from_iterable(groups))


def process(
    frames: Iterable[Frame],
    prepare: Callable[[Frame, Backend], Any],
    step: str,
    compute: Callable[[list[Frame], list[Any], Backend], list[Record]],
    hardware: Hardware,
    crop_pixels: int = 0,
) -> Iterator[Outcome]:
    """Prepare frames one by one, and compute on batches of those that did not fail. Crops come in larger batches."""

    def computed(batch: list[Frame], prepared: list[Any], backend: Backend) -> list[Record]:
        """If a batch fails, its frames are tried alone, so that only the one at fault gets the error."""
        try:
            return compute(batch, prepared, backend) if batch else []
        except ValueError as error:
            if len(batch) == 1:
                return [{"error": str(error)}]
        return [computed([frame], [each], backend)[0] for frame, each in zip(batch, prepared, strict=True)]

    def work(batch: list[Frame], backend: Backend) -> list[Outcome]:
        records, prepared, start = [frame.place() for frame in batch], {}, time.perf_counter()
        for n, frame in enumerate(batch):
            try:
                prepared[n] = prepare(frame, backend)
            except ValueError as error:
                records[n]["error"] = str(error)
        decoded = time.perf_counter()
        results = computed([batch[n] for n in prepared], [*prepared.values()], backend)
        for n, fields in zip(prepared, results, strict=True):
            records[n] |= fields
        seconds = {"decoding": decoded - start, step: time.perf_counter() - decoded}
        return [Outcome(record, {} if n else seconds) for n, record in enumerate(records)]

    return pipeline(work, frames, lambda frame: max(frame.area, crop_pixels), hardware, 64 if crop_pixels else 8)


def detect_sources(
    model: Model, hardware: Hardware, sources: Iterable[Source], reading: Reading, folder: str = ""
) -> Iterator[Outcome]:
    """Relative names are taken from `folder`."""

    def detect(frames: list[Frame], jobs: list[Job], backend: Backend) -> list[Record]:
        return list(map(_fields, frames, jobs, Search(model, backend).run(jobs)))

    frames = all_frames(sources, reading.frame_step, hardware.threads, folder)
    return process(
        frames, lambda frame, backend: _prepared(Search(model, backend), frame, reading), "detecting", detect, hardware
    )


def _prepared(search: Search, frame: Frame, reading: Reading) -> Job:
    if frame.jpeg:
        spare = search.model.settings.min_size / sides(search.model.boxes)[:, 1].max()
        if reading.fast_decode and spare >= 2:
            pixels = images.read_reduced_jpeg(frame.jpeg, min(2 ** int(math.log2(spare)), 8))
            return search.prepare(pixels, frame.size[0] / len(pixels))
        if reading.gpu_decode and (decoded := _decoded_by_codec(frame, search.backend)) is not None:
            return search.prepare(decoded)
    return search.decoded(frame)


def _decoded_by_codec(frame: Frame, backend: Backend) -> Array | None:
    try:
        pixels = jpeg.decode(images.read_encoded(frame.jpeg), backend)
    except OSError:
        return None
    return pixels if pixels is not None and pixels.shape == (*frame.size, 3) else None


def _fields(frame: Frame, job: Job, found: Detections) -> Record:
    height, width = frame.size if frame.jpeg or frame.decode_square else job.image.shape[:2]
    if (height, width) != job.image.shape[:2]:
        enlarged = found.xyxy * np.tile(np.divide((width, height), job.image.shape[1::-1]), 2)
        found = replace(found, xyxy=enlarged.astype(np.float32))
    # Through text, so that a float32 is written with the fewest digits that identify it.
    boxes, scores = (values.astype(str).astype(float).tolist() for values in (found.xyxy, found.scores))
    return {"width": width, "height": height, "boxes": boxes, "scores": scores, "labels": found.labels}
