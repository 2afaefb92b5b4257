"""How a job went."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpuhog.batch.files import Outcome, Record
from gpuhog.batch.results import starts_a_file
from gpuhog.streaming import Progress


@dataclass
class Summary:
    """What this run did. Only `failures` includes the records of a run that it resumed."""

    device: str = ""
    images: int = 0
    boxes: int | None = 0
    failures: int = 0
    skipped_files: int = 0
    seconds: float = 0.0
    busy: dict[str, float] = field(default_factory=dict)  # seconds by step, added up over the threads

    def counted(self, outcomes: Iterable[Outcome]) -> Iterator[Record]:
        """The records, while their times are added up. What the consumer does with them counts as writing."""
        for record, seconds in outcomes:
            start = time.perf_counter()
            yield record
            for step, spent in [*seconds.items(), ("writing", time.perf_counter() - start)]:
                self.busy[step] = self.busy.get(step, 0) + spent

    def tallied(self, records: Iterable[Record], files: int, progress: Progress) -> Iterator[Record]:
        start, done, previous = time.perf_counter(), self.skipped_files, None
        progress("files", done, files)
        for record in records:
            self.failures += "error" in record
            self.images += "error" not in record
            if self.boxes is not None:
                self.boxes += len(record.get("boxes", ()))
            done, previous = done + starts_a_file(record, previous), record
            yield record
            progress("files", done - ("frame" in record), files)
        progress("files", files, files)
        self.seconds = time.perf_counter() - start

    def __str__(self) -> str:
        counts = {
            ("image", "images"): self.images,
            ("box", "boxes"): self.boxes,
            ("failure", "failures"): self.failures,
        }
        text = ", ".join(f"{count:,} {names[count != 1]}" for names, count in counts.items() if count is not None)
        text += (
            f"; {self.seconds:.1f} s, {self.images / max(self.seconds, 1e-9):,.1f} images a second on {self.device}."
        )
        if total := sum(self.busy.values()):
            text += f" Time: {', '.join(f'{step} {seconds / total:.0%}' for step, seconds in self.busy.items())}."
        return f"Files done already: {self.skipped_files:,}. {text}" if self.skipped_files else text
