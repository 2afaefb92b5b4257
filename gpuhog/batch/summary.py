"""How a job went."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpuhog.batch.files import Outcome
from gpuhog.io import video
from gpuhog.io.results.records import Record, starts_a_file
from gpuhog.streaming import Progress

_SUFFIXES_SHOWN = 5


@dataclass
class Summary:
    """What a job over many images did. Printing it gives the closing sentences of the command line.

    Attributes:
        device: The name of what did the work.
        images: The number of images and frames that this run finished.
        boxes: The number of objects found in them, or None for a job that does not detect.
        failures: The number of error records. After resuming, it includes those of the earlier run.
        skipped_files: The number of files that an earlier run had done already.
        seconds: How long the run took.
        busy: The seconds spent in each step, such as decoding, added up over the threads.
        passed_over: How many files of each suffix were not taken from the input folders, such as videos and text.
    """

    device: str = ""
    images: int = 0
    boxes: int | None = 0
    failures: int = 0
    skipped_files: int = 0
    seconds: float = 0.0
    busy: dict[str, float] = field(default_factory=dict)
    passed_over: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        boxes = [] if self.boxes is None else [_counted(self.boxes, "box", "boxes")]
        counts = [_counted(self.images, "image", "images"), *boxes, _counted(self.failures, "failure", "failures")]
        rate = self.images / max(self.seconds, 1e-9)
        sentences = [f"Files done already: {self.skipped_files:,}."] if self.skipped_files else []
        sentences.append(f"{', '.join(counts)}; {self.seconds:.1f} s, {rate:,.1f} images a second on {self.device}.")
        if total := sum(self.busy.values()):
            shares = (f"{step} {seconds / total:.0%}" for step, seconds in self.busy.items())
            sentences.append(f"Time: {', '.join(shares)}.")
        if self.passed_over:
            sentences.append(passed_over_sentence(self.passed_over))
        return " ".join(sentences)


def timed(summary: Summary, outcomes: Iterable[Outcome]) -> Iterator[Record]:
    """The records, while their times are added up. What the consumer does with them counts as writing."""
    for record, seconds in outcomes:
        start = time.perf_counter()
        yield record
        for step, spent in [*seconds.items(), ("writing", time.perf_counter() - start)]:
            summary.busy[step] = summary.busy.get(step, 0) + spent


def tallied(summary: Summary, records: Iterable[Record], files: int, progress: Progress) -> Iterator[Record]:
    """The records, while they are counted and progress is told."""
    start, done, previous = time.perf_counter(), summary.skipped_files, None
    progress("files", done, files)
    for record in records:
        summary.failures += "error" in record
        summary.images += "error" not in record
        if summary.boxes is not None:
            summary.boxes += len(record.get("boxes", ()))
        done, previous = done + starts_a_file(record, previous), record
        summary.seconds = time.perf_counter() - start  # for a job that is interrupted
        yield record
        progress("files", done - ("frame" in record), files)
    progress("files", files, files)
    summary.seconds = time.perf_counter() - start


def _counted(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def passed_over_sentence(suffixes: Counter[str]) -> str:
    videos = Counter({suffix: count for suffix, count in suffixes.items() if video.has_suffix(suffix)})
    parts = []
    for files, one, several in [(videos, "video", "videos"), (suffixes - videos, "other file", "other files")]:
        if files:
            commonest = sorted(suffix or "no suffix" for suffix, _ in files.most_common(_SUFFIXES_SHOWN))
            more = ", ..." if len(files) > _SUFFIXES_SHOWN else ""
            parts.append(f"{_counted(files.total(), one, several)} ({', '.join(commonest)}{more})")
    remedy = f"; {video.HOW_TO_NAME}" if videos else ""
    return f"Passed over: {' and '.join(parts)}{remedy}."
