"""Detection over many files."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from gpuhog.backends import SMALL_JOB, usable_threads
from gpuhog.batch import resuming
from gpuhog.batch.cluster import detect_on_cluster
from gpuhog.batch.datasets import dataset_items
from gpuhog.batch.detecting import detect_sources, detected
from gpuhog.batch.files import Outcome, Reading, SourceFile
from gpuhog.batch.outputs import JSON_LINES, Outputs
from gpuhog.batch.summary import Summary, tallied, timed
from gpuhog.batch.watching import live_hardware, watch
from gpuhog.detection import Detector
from gpuhog.detection.settings import lowest_of
from gpuhog.errors import real_number
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.io import video
from gpuhog.io.annotations.writing import DatasetWriter
from gpuhog.io.frames import live_frames, open_frames
from gpuhog.io.inputs import Input, list_inputs
from gpuhog.io.results import records
from gpuhog.io.results.records import Record
from gpuhog.io.video.live import Live
from gpuhog.streaming import Hardware, Progress, silent

_PIXELS_PER_FILE = 640 * 400
"""A guess, to choose a device by before any file is read."""


def iter_records(
    inputs: Any, model: Detector | str | os.PathLike[str] = "person", *, client: Any = None, **options: Any
) -> Iterator[Record]:
    """Detect in many files, and give a record for each image or frame, in order. It goes on past files that are bad.

    Args:
        inputs: An image or video file, a folder, a pattern such as "photos/*.jpg", or a list of those. Or one `Camera`
            or `Stream`.
        model: A `Detector`, or a name or a file for `Detector.load`.
        client: A Dask `Client`, to do the work on its cluster.
        **options: `frame_step`, `fast_decode` and `gpu_decode` as for `detect_files`, and whatever `Detector.replace`
            takes, such as `threshold`, `labels`, `mask` and `device`.

    Returns:
        An iterator over dictionaries. Each has the image's "source", "width" and "height", and the lists "boxes",
        "scores" and "labels". A frame also has its number as "frame", and in a video its "time" in seconds. The record
        of a file that cannot be read has its "source" and an "error" instead.

    Raises:
        ValueError: The inputs hold no image or video, the model cannot be loaded, or an option is out of its range.

    Example:
        >>> import gpuhog
        >>> counts = {each["source"]: len(each["boxes"]) for each in gpuhog.iter_records("photos") if "boxes" in each}
    """
    reading = Reading(**_pop_fields(options, Reading))
    if isinstance(inputs, Live):
        detector, frames = _detector(model).replace(**options), live_frames(inputs, reading.frame_step)
        outcomes = detected(detector.model, reading, frames, live_hardware(detector, client))
        return (outcome.record for outcome in outcomes)
    sources = [*map(SourceFile, list_inputs(inputs).sources)]
    return (outcome.record for outcome in _outcomes(_detector(model).replace(**options), sources, reading, client)[1])


def detect_files(
    inputs: Any,
    output: str | os.PathLike[str] | None = None,
    model: Detector | str | os.PathLike[str] = "person",
    *,
    resume: bool = False,
    client: Any = None,
    frame_step: int = 1,
    fast_decode: bool = False,
    gpu_decode: bool = False,
    progress: Progress | None = None,
    on_record: Callable[[Record], object] | None = None,
    protected: Iterable[Path] = (),
    **options: Any,
) -> Summary:
    """Detect in many files and write the results, as `gpuhog detect` does.

    A file that cannot be read gets an error record, and the job goes on.

    Args:
        inputs: An image or video file, a folder, a pattern such as "photos/*.jpg", or a list of those. Or one `Camera`
            or `Stream`, whose job ends with the stream, or cleanly on Ctrl-C or SIGTERM.
        output: The file for the results. Its suffix chooses JSON Lines (.jsonl), CSV (.csv) or COCO results (.json).
        model: A `Detector`, or a name or a file for `Detector.load`.
        resume: Finish the .jsonl file of a job that was stopped. Files that have changed are searched again.
        client: A Dask `Client`, to do the work on its cluster.
        frame_step: Take every Nth frame of videos and stacks.
        fast_decode: Decode JPEGs at a reduced size, where `min_size` is large enough to allow it.
        gpu_decode: Decode JPEGs and video on the GPU. The pixels differ slightly from the CPU's.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.
        on_record: A function that is shown each record, in the form that `iter_records` gives.
        protected: The paths of files that must not be replaced even with `overwrite`. The inputs never are.
        **options: Further outputs, and whatever `Detector.replace` takes. `counts` names a CSV file for the number of
            objects in each image, `draw` a folder for pictures with the boxes, and `crops` a folder for the objects.
            `coco_ids` names COCO annotations whose ids the COCO results use. `overwrite=True` replaces earlier results.

    Returns:
        A `Summary`. Check its `failures`, since a bad file raises no error.

    Raises:
        ValueError: The inputs hold no image or video, or the job to resume had another model or other settings.
        OSError: An output exists already, or another job is writing it.

    Example:
        >>> import gpuhog
        >>> summary = gpuhog.detect_files("photos", "people.csv", model="person", draw="drawn")
        >>> summary.failures
        0
    """
    outputs = _pop_fields(options, Outputs)
    detector, reading = _detector(model).replace(**options), Reading(frame_step, fast_decode, gpu_decode)
    where = Outputs(None if output is None else Path(output), **outputs)
    if isinstance(inputs, Live):
        if resume:
            raise ValueError("a camera or a stream cannot be resumed: write to a new file")
        return watch(detector, inputs, reading, client, where, list(protected), progress or silent, on_record)
    if resume and where.suffix not in JSON_LINES:
        raise ValueError("only JSON Lines can be resumed: write a .jsonl file, and convert that afterwards")
    listing, note = list_inputs(inputs, [where.draw, where.crops]), resuming.job_note(detector.model, reading)

    with where.claimed():
        files, sources, left = listing.files, [*map(SourceFile, listing.sources)], None
        if resume and where.output:
            whole_videos = where.draw is not None
            left = resuming.remainder(where.output, listing, detector.model, reading, whole_videos, where.overwrite)
        if left:
            # Pictures are named in the order of the records, so that a new file does not take an earlier one's name.
            order = {source: n for n, source in enumerate(left.begun)}
            files, sources = sorted(files, key=lambda each: order.get(each.source, len(order))), left.sources
        if where.suffix in JSON_LINES:
            note["stamps"] = resuming.stamps(source.name for source in sources) | (left.stamps if left else {})
        device, outcomes = _outcomes(detector, sources, reading, client, progress or silent)
        summary = Summary(device, failures=left.failures if left else 0, passed_over=listing.passed_over)
        summary.skipped_files = max(len(files) - len(sources), 0)

        threads = usable_threads(detector.threads)
        with where.opened(files, list(protected), note, threads, left) as sink:
            for record in tallied(summary, sink(timed(summary, outcomes)), len(files), progress or silent):
                if on_record:
                    on_record(record)
    return summary


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    annotations: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    value_range: ValueRange | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **outputs: Any,
) -> Summary:
    """Write the results of a finished job in other forms, without detecting again, as `gpuhog convert` does.

    Args:
        source: The job's .jsonl file.
        output: A .jsonl, .csv or COCO .json file to write.
        annotations: A data set to write, for correcting in a labelling tool. A name that ends in .json gives COCO, and
            any other gives a YOLO folder.
        threshold: Keep only the boxes with this score or more.
        value_range: The pixel values of black and white in the pictures that it draws. By default they are the job's.
        threads: The number of CPU threads. By default all cores are used.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.
        **outputs: `counts`, `draw`, `crops`, `coco_ids` and `overwrite`, as for `detect_files`.

    Returns:
        A `Summary`.

    Raises:
        ValueError: The file has a damaged line, the threshold is below the job's own, or an image that is needed has
            been replaced.
        OSError: The file is missing, or an output exists already.

    Example:
        >>> import gpuhog
        >>> summary = gpuhog.detect_files("photos", "people.jsonl")
        >>> summary = gpuhog.convert("people.jsonl", "sure.csv", threshold=0.5, crops="sure")
    """
    path, where = Path(source), Outputs(None if output is None else Path(output), **outputs)
    note = records.read_note(path)
    lowest = -float("inf") if threshold is None else real_number("threshold", threshold)
    if threshold is not None and lowest < (least := lowest_of(note.get("threshold", lowest))):
        raise ValueError(f"{path} has no scores below {least:g}: detect again with a lower threshold")
    names, labels = dict[str, None](), dict.fromkeys(note.get("labels", []))
    for record in records.read(path):  # also finds a damaged line before anything is written
        names[record["source"]] = None
        labels |= dict.fromkeys(record.get("labels", []))
    if where.draw or where.crops or annotations is not None:
        resuming.refuse_replaced(path, note, names)
    folders = note.get("folders", [])
    files = [Input(name, next((each for each in folders if Path(name).is_relative_to(each)), None)) for name in names]

    def above_threshold() -> Iterator[Record]:
        for record in records.read(path):
            kept = [n for n, score in enumerate(record.get("scores", [])) if score >= lowest]
            yield record | {
                name: [record[name][n] for n in kept] for name in ("boxes", "scores", "labels") if name in record
            }

    summary = Summary("the CPU")
    derived: dict[str, Any] = {
        "labels": list(labels),
        "frame_step": note.get("frame_step", 1),
        "bands": note.get("bands"),
        "value_range": checked_range(note.get("value_range") if value_range is None else value_range),
    }
    if annotations is not None:
        target = Path(annotations)
        if target.resolve() in [each.resolve() for each in (path, where.output, where.coco_ids) if each]:
            raise ValueError(f"{target} is named twice: the data set needs a file of its own")
        dataset = DatasetWriter(target, labels, names, where.overwrite)
    with where.claimed(), where.opened(files, [path], derived, usable_threads(threads)) as sink:
        written = sink(above_threshold())
        counted = tallied(summary, written, len(files), progress or silent)
        if annotations is not None:
            dataset.write(dataset_items(counted, files, derived["value_range"], derived["bands"]))
        deque(counted, maxlen=0)
    return summary


def _pop_fields(options: dict[str, Any], kind: type) -> dict[str, Any]:
    return {each.name: options.pop(each.name) for each in fields(kind) if each.name in options}


def _detector(model: Detector | str | os.PathLike[str]) -> Detector:
    return model if isinstance(model, Detector) else Detector.load(model)


def _outcomes(
    detector: Detector, sources: list[SourceFile], reading: Reading, client: Any, progress: Progress = silent
) -> tuple[str, Iterator[Outcome]]:
    if client is not None:
        return f"{len(client.nthreads())} workers", detect_on_cluster(client, detector, sources, reading)
    open_ended = reading.gpu_decode or any(video.has_suffix(source.name) for source in sources)
    pixels = math.inf if open_ended else len(sources) * _PIXELS_PER_FILE
    if pixels < SMALL_JOB and any(_is_large_tiff(source.name) for source in sources):
        pixels = math.inf
    hardware = Hardware.of(detector.device, detector.threads, pixels=pixels)
    return hardware.name, detect_sources(detector.model, hardware, sources, reading, progress)


def _is_large_tiff(name: str) -> bool:
    """Other names are not opened, since a pipe can be read only once."""
    return name.lower().endswith((".tif", ".tiff", ".svs")) and next(open_frames(name)).is_large
