"""Features of many files, as one matrix."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import stopping
from gpuhog.backends import Backend
from gpuhog.batch.files import Outcome, Reading, SourceFile, process
from gpuhog.batch.spreading import FileWork
from gpuhog.batch.summary import Summary, tallied, timed
from gpuhog.features import HOG, preprocessor_of
from gpuhog.features.batches import describe_list
from gpuhog.features.patches import resize
from gpuhog.io import outputs
from gpuhog.io.frames import Frame
from gpuhog.io.inputs import list_inputs
from gpuhog.io.results import matrix, records
from gpuhog.io.results.records import Record
from gpuhog.streaming import Hardware, Progress, silent


def describe_files(
    inputs: Any,
    output: Path,
    hog: HOG,
    *,
    frame_step: int = 1,
    overwrite: bool = False,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
    on_record: Callable[[Record], object] | None = None,
) -> Summary:
    """What `gpuhog features` does: a .npy file with a row for each image, and beside it a line for each row."""
    listing, sources = list_inputs(inputs), output.with_suffix(".sources.jsonl")
    outputs.refuse_inputs([output, sources], listing.files)
    hardware = Hardware.of(device, threads, pixels=0)  # decoding sets the pace
    summary = Summary(hardware.name, boxes=None, passed_over=listing.passed_over)
    with outputs.reserved([output, sources], overwrite), ExitStack() as writing:
        write_source = writing.enter_context(records.writing(sources))
        append = writing.enter_context(matrix.writing(output, hog.length))
        files = FileWork(partial(_described, hog), Reading(frame_step))
        described = timed(summary, files.spread(map(SourceFile, listing.sources), hardware))
        for record in tallied(summary, described, len(listing.files), progress or silent):
            row = record.pop("features", None)
            if on_record:
                on_record(record)
            if row is not None:
                append(row)
                write_source(record)
        with stopping.held():  # or a new matrix could lie beside the old list of its rows
            writing.close()
    return summary


def _described(hog: HOG, frames: Iterable[Frame], hardware: Hardware) -> Iterator[Outcome]:
    """Records with the "features" of each image, stretched to the window."""
    preprocessor, as_they_are = preprocessor_of(hog), preprocessor_of(HOG(hog.descriptor, channels=hog.channels))

    def stretched(frame: Frame, backend: Backend) -> np.ndarray:
        return resize(preprocessor.prepare(frame.decode(), backend), hog.window)

    def describe(_: list[Frame], crops: list[np.ndarray], backend: Backend) -> list[Record]:
        return [{"features": row} for row in describe_list(as_they_are, crops, False, backend)]

    return process(frames, stretched, "describing", describe, hardware, math.prod(hog.window))
