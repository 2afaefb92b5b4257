"""Where a job's records go."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TextIO

from gpuhog import stopping
from gpuhog.batch.pictures import Illustrator
from gpuhog.batch.resuming import Remainder
from gpuhog.io import claims, outputs
from gpuhog.io.inputs import Input, exists
from gpuhog.io.results import records, tables
from gpuhog.io.results.picture_folder import PictureFolder
from gpuhog.io.results.records import Record, Write
from gpuhog.io.spelling import portable

JSON_LINES = (".jsonl", ".ndjson")

Sink = Callable[[Iterable[Record]], Iterator[Record]]
"""Gives each record back once it is written."""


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

    @property
    def _files(self) -> list[Path]:
        return [path for path in (self.output, self.counts) if path]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Another job that wants one of the files is refused. Ctrl-C and SIGTERM leave them whole."""
        with stopping.on_signals(), ExitStack() as stack:
            for path in self._files:
                outputs.make_parent(path)
                stack.enter_context(claims.claimed(path))
            yield

    @contextmanager
    def opened(
        self,
        inputs: Sequence[Input],
        protected: Sequence[Path],
        note: dict[str, Any],
        threads: int,
        resumed: Remainder | None = None,
    ) -> Iterator[Sink]:
        """Everything is checked before any file changes. A `resumed` job keeps some of its JSON Lines."""
        own, complete = self._earlier_outputs() if resumed else ([], set())
        kept = resumed.kept if resumed else ()
        self._check_files(inputs, protected, own, resuming=resumed is not None)
        draw, crops = (
            PictureFolder(path, inputs, self.overwrite or _name(path) in own) if path else None
            for path in (self.draw, self.crops)
        )
        illustrator = Illustrator(draw, crops, note["frame_step"], note["value_range"], note["bands"], threads)
        sources = [each.source for each in inputs]
        ids = tables.CocoIds(sources, note["labels"], self.coco_ids) if self.suffix == ".json" else None

        for folder in filter(None, (draw, crops)):
            folder.make()
            folder.remove_pictures_of(resumed.outdated if resumed else [])
        if self.counts:
            tables.check_writable(self.counts)  # while nothing has been emptied yet
        if crops and not (kept and _name(crops.path) in complete):
            crops.remove_earlier_crops()
        with ExitStack() as stack:
            writers: list[Write] = []
            if self.output and self.suffix in JSON_LINES:
                records.keep_only(self.output, kept)  # first, so that old records never get a new note
                _draw_earlier_records(self.output, illustrator, complete)
                self._leave_note(self.output, note, inputs, own)
                writers.append(stack.enter_context(records.appending(self.output)))
            elif self.output:
                table = tables.coco_results(self.output, ids) if ids else tables.boxes_csv(self.output)
                writers.append(stack.enter_context(table))
            if self.counts:
                count = stack.enter_context(tables.counts_csv(self.counts))
                for record in records.read(self.output) if self.output and kept else []:
                    count(record)
                writers.append(count)
            echo = records.streaming(self.stream) if self.stream else None
            yield lambda results: stack.enter_context(closing(_written(illustrator, writers, echo, results)))

    def _check_files(self, inputs: Sequence[Input], protected: Sequence[Path], own: list[str], resuming: bool) -> None:
        others = [Input(str(path), None) for path in [*protected, self.coco_ids] if path]
        outputs.refuse_inputs(self._files, [*inputs, *others])
        for path in self._files:
            if self.overwrite or _name(path) in own or (resuming and path == self.output):
                continue
            or_resume = " or resume=True" if path.suffix.lower() in JSON_LINES else ""
            outputs.refuse_existing(path, f"choose another name, or add overwrite=True{or_resume}")

    def _earlier_outputs(self) -> tuple[list[str], set[str]]:
        """The files and folders that earlier runs of this job wrote, and those of them that the last run did."""
        if not (self.output and self.output.exists()):
            return [], set()
        note, home = records.read_note(self.output), self.output.parent
        own = {*note.get("outputs", [])}
        complete = own - {*note.get("behind", [])}
        if earlier_home := note.get("home"):
            own, complete = (names | _moved(names, earlier_home, home) for names in (own, complete))
        return [*own], complete

    def _leave_note(self, results: Path, note: dict[str, Any], inputs: Sequence[Input], own: list[str]) -> None:
        if "model" not in note:  # converted results are no job to resume
            records.remove_note(results)
            return
        current = {_name(path) for path in (self.counts, self.draw, self.crops) if path}
        written = {"outputs": sorted({*own, *current}), "behind": sorted({*own} - current)}
        folders = list(dict.fromkeys(each.folder for each in inputs if each.folder))
        records.write_note(
            results, note | written | {"folders": folders, "home": _name(results.parent), "system": os.name}
        )


def _written(
    illustrator: Illustrator, writers: list[Write], echo: Write | None, results: Iterable[Record]
) -> Generator[Record, None, None]:
    """A record's pictures come first, so that a resumed job lacks none. It then gets into all the files or none."""
    for record in illustrator.illustrated(results):
        stopping.check()  # a decoder may have swallowed the signal, and failed for that
        with stopping.held():
            for write in writers:
                write(record)
        if echo:  # not held, since a pipe's reader can keep it waiting
            echo(record)
        yield record


def _name(path: Path) -> str:
    """How a job's note calls one of its outputs."""
    return portable(str(path.resolve()))


def _moved(names: set[str], earlier_home: str, home: Path) -> set[str]:
    """The present names of outputs that came along with the results, to another folder or another system."""
    places = (home / posixpath.relpath(name, earlier_home) for name in names if name)
    return {_name(place) for place in places if exists(str(place))}


def _draw_earlier_records(results: Path, illustrator: Illustrator, complete: set[str]) -> None:
    """Fill the folders that an earlier run was not asked for."""
    drawings, crops = (
        folder if folder and _name(folder.path) not in complete else None
        for folder in (illustrator.drawings, illustrator.crops)
    )
    if (folder := drawings or crops) and records.has_content(results):
        earlier = (record for record in records.read(results) if record["source"] in folder)
        deque(replace(illustrator, drawings=drawings, crops=crops).illustrated(earlier), maxlen=0)
