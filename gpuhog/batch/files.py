"""From files to records or features, in order, going on past files that fail."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from gpuhog.backends import Backend, jpeg
from gpuhog.errors import whole_number
from gpuhog.io.frames import Frame, open_frames
from gpuhog.io.results.records import Record
from gpuhog.io.video import gpu_decoding
from gpuhog.streaming import Hardware, batches, ordered_map, pipeline

_CROPS_A_BATCH, _PIXELS_A_BATCH_OF_CROPS = 64, 1 << 21
"""Decoding and stretching so many pixels takes about 15 ms, against nearly 1 ms to hand over and describe a batch."""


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


class SourceFile(NamedTuple):
    name: str
    first_frame: int = 0


class Outcome(NamedTuple):
    record: Record
    seconds: dict[str, float]  # of one thread, by step


def all_frames(
    sources: Iterable[SourceFile], step: int, threads: int, folder: str = "", gpu: gpu_decoding.Decoder | None = None
) -> Iterator[Frame]:
    """Headers are read on threads too, since a network's disk answers slowly."""

    def opened(some: list[SourceFile]) -> list[Iterator[Frame]]:
        return [open_frames(source.name, step, source.first_frame, folder, gpu) for source in some]

    groups = ordered_map(opened, batches(sources, lambda _: 0, lambda: 1, most=16), threads)
    return chain.from_iterable(chain.from_iterable(groups))


def process(
    frames: Iterable[Frame],
    prepare: Callable[[Frame, Backend], Any],
    step: str,
    compute: Callable[[list[Frame], list[Any], Backend], list[Record]],
    hardware: Hardware,
    crop_pixels: int = 0,
    decode_together: Callable[[list[Frame], Backend], list[Frame]] | None = None,
) -> Iterator[Outcome]:
    """Prepare frames one by one, and compute on batches of those that did not fail. Crops come in larger batches.

    `decode_together` sees each batch first, and may exchange frames for ones that it has decoded.
    """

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
        if decode_together:
            batch = decode_together(batch, backend)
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

    batching = {"most": _CROPS_A_BATCH, "enough": _PIXELS_A_BATCH_OF_CROPS} if crop_pixels else {}
    return pipeline(work, frames, lambda frame: max(frame.area, crop_pixels), hardware, **batching)
