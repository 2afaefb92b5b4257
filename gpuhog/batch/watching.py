"""Detection in a camera's or a stream's frames, which can be read only once and may never end."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpuhog import stopping
from gpuhog.batch import resuming
from gpuhog.batch.detecting import detected
from gpuhog.batch.files import Reading
from gpuhog.batch.outputs import Outputs
from gpuhog.batch.summary import Summary, tallied, timed
from gpuhog.detection import Detector
from gpuhog.io import video
from gpuhog.io.frames import live_frames
from gpuhog.io.inputs import Input
from gpuhog.io.results.records import Record
from gpuhog.io.video.live import Live
from gpuhog.streaming import Hardware, Progress


def live_hardware(detector: Detector, client: Any) -> Hardware:
    if client is not None:
        raise ValueError("a camera or a stream is read on this machine, and cannot be shared among a cluster")
    video.require()
    return Hardware.of(detector.device, detector.threads)


def watch(
    detector: Detector,
    source: Live,
    reading: Reading,
    client: Any,
    where: Outputs,
    protected: list[Path],
    progress: Progress,
    on_record: Callable[[Record], object] | None,
) -> Summary:
    """Ctrl-C is the usual end. Whatever ends it, the files are finished, since the frames will not come again."""
    if where.draw or where.crops:
        raise ValueError(
            "`draw` and `crops` read their frames a second time, which a camera or a stream does not allow: "
            "record a video first, or draw in a loop over gpuhog.read_frames"
        )
    hardware = live_hardware(detector, client)
    detect = partial(detected, detector.model, reading, hardware=hardware)
    summary, note = Summary(hardware.name), resuming.job_note(detector.model, reading)
    with suppress(KeyboardInterrupt), where.claimed():
        files = ExitStack()
        sink = files.enter_context(where.opened([Input(source.name, None)], protected, note, threads=1))
        try:
            with stopping.draining(detect, live_frames(source, reading.frame_step)) as outcomes:
                for record in tallied(summary, sink(timed(summary, outcomes)), 1, progress):
                    if on_record:
                        on_record(record)
        finally:
            with stopping.held():
                files.close()
    return summary
