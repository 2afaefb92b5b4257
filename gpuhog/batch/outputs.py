"""Where a job's records go."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TextIO

from gpuhog.batch import results, tables
from gpuhog.batch.files import Record
from gpuhog.batch.inputs import Input
from gpuhog.batch.pictures import Folder, illustrated, refuse_inputs
from gpuhog.features.pixels import ValueRange

JSON_LINES = (".jsonl", ".ndjson")


@dataclass
class Outputs:
    """`output` is a .jsonl, .csv or COCO .json file. Records go to `stream` too, if there is one."""

    output: Path | None = None
    counts: Path | None = None
    draw: Path | None = None
    crops: Path | None = None
    coco_ids: Path | None = None
    overwrite: bool = False
    stream: TextIO | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            if isinstance(value := getattr(self, each.name), str | os.PathLike):
                setattr(self, each.name, Path(value))
        if self.output and self.suffix not in (*JSON_LINES, ".csv", ".json"):
            raise ValueError(f"{self.output} must end in .jsonl, .csv, or .json for COCO results")
        if self.counts and self.counts.suffix.lower() != ".csv":
            raise ValueError(f"counts are CSV: name the file {self.counts.stem}.csv")
        if self.counts and self.output and self.counts.resolve() == self.output.resolve():
            raise ValueError("the boxes and the counts need a file each")
        if self.coco_ids and self.suffix != ".json":
            raise ValueError("`coco_ids` is for COCO results: name the output .json")

    @property
    def suffix(self) -> str:
        return self.output.suffix.lower() if self.output else ""

    @contextmanager
    def opened(
        self, inputs: Sequence[Input], protected: Sequence[Path], note: dict[str, Any], kept_bytes: int | None = None
    ) -> Iterator["Sink"]:
        """Everything is checked before any file changes. With `kept_bytes`, earlier JSON Lines are continued."""
        files, resuming = [path for path in (self.output, self.counts) if path], kept_bytes is not None
        refuse_inputs(files, [*inputs, *(Input(str(path), None) for path in [*protected, self.coco_ids] if path)])
        own = self._own() if resuming else []

        def replaceable(path: Path) -> bool:
            return self.overwrite or str(path.resolve()) in own

        for path in files:
            if path.exists() and not replaceable(path) and not (resuming and path == self.output):
                hint = " or resume=True" if path.suffix.lower() in JSON_LINES else ""
                raise FileExistsError(f"{path} exists: choose another name, or add overwrite=True{hint}")
        draw, crops = (Folder(path, inputs, replaceable(path)) if path else None for path in (self.draw, self.crops))
        labels = note.get("labels", [])
        ids = self.suffix == ".json" and tables.CocoIds([each.source for each in inputs], labels, self.coco_ids)

        for folder in [*(path.parent for path in files), self.draw, self.crops]:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
        if self.counts:
            self.counts.open("a").close()  # if it cannot be written, nothing has been emptied yet
        if crops and not kept_bytes:
            crops.remove_earlier_crops()
        with ExitStack() as stack:
            writers: list[tables.Write] = []
            if self.output and self.suffix in JSON_LINES:
                file = stack.enter_context(self.output.open("a", encoding="utf-8", newline="\n"))
                file.truncate(kept_bytes or 0)  # first, so that old records never get a new note
                if "model" in note:
                    extras = [str(path.resolve()) for path in (self.counts, self.draw, self.crops) if path]
                    folders = list(dict.fromkeys(each.folder for each in inputs if each.folder))
                    results.write_note(self.output, note | {"outputs": sorted({*own, *extras}), "folders": folders})
                else:
                    results.note_path(self.output).unlink(missing_ok=True)
                writers.append(_sole_writer(file, self.output))
            elif self.output:
                table = tables.coco_results(self.output, ids) if ids else tables.boxes_csv(self.output)
                writers.append(stack.enter_context(table))
            if self.counts:
                writers.append(stack.enter_context(tables.counts_csv(self.counts)))
                for _, record in results.read_records(self.output) if self.output and resuming else []:
                    writers[-1](record)
            if self.stream:
                writers.append(_json_lines(self.stream))
            yield Sink(writers, draw, crops, note.get("frame_step", 1))

    def _own(self) -> list[str]:
        """The files and folders that earlier runs of this job wrote."""
        return results.read_note(self.output).get("outputs", []) if self.output and self.output.exists() else []


@dataclass(frozen=True)
class Sink:
    writers: list[tables.Write]
    draw: Folder | None
    crops: Folder | None
    frame_step: int

    def written(self, records: Iterable[Record], value_range: ValueRange | None, threads: int) -> Iterator[Record]:
        """Each record once it is written. Its pictures come first, so that a resumed job lacks none."""
        if self.draw or self.crops:
            records = illustrated(records, self.draw, self.crops, self.frame_step, value_range, threads)
        for record in records:
            for write in self.writers:
                write(record)
            yield record


def _sole_writer(file: TextIO, path: Path) -> tables.Write:
    """Stops if the file has grown behind its back, as when a job is resumed while it still runs."""
    size, write_line = os.fstat(file.fileno()).st_size, _json_lines(file)

    def write(record: Record) -> None:
        nonlocal size
        if os.fstat(file.fileno()).st_size != size:
            raise OSError(f"another job is writing to {path}: let it finish, and then resume")
        write_line(record)
        size = os.fstat(file.fileno()).st_size

    return write


def _json_lines(file: TextIO) -> tables.Write:
    def write(record: Record) -> None:
        file.write(json.dumps(record) + "\n")
        file.flush()

    return write
