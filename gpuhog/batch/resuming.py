"""What an earlier run of a job left to do."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.batch.cluster import WORKERS_DIED
from gpuhog.batch.files import Reading, Source
from gpuhog.detection import model_file
from gpuhog.detection.model import Model
from gpuhog.io import formats, inputs, records, video
from gpuhog.io.inputs import Listing, absolute
from gpuhog.io.records import Record


class Remainder(NamedTuple):
    sources: list[Source]
    kept: Sequence[range] = ()  # the bytes of the records that stay
    failures: int = 0  # among those
    begun: Sequence[str] = ()  # the sources that had records, in their order


@dataclass
class _Done:
    """The lines of one file's records."""

    start: int
    end: int
    last: Record  # the source of the last, and its frame if it has one
    errors: list[str]


def job_note(model: Model, reading: Reading) -> dict[str, Any]:
    """All that decides a job's records, as JSON gives it back."""
    note = {"format_version": records.FORMAT_VERSION, "model": model_file.fingerprint(model), "labels": model.labels}
    note |= asdict(model.settings) | asdict(reading) | {"value_range": model.hog.value_range}
    note |= {"mask": model.mask.fingerprint if model.mask else None}
    return json.loads(json.dumps(note))


def remainder(
    results: Path, listing: Listing, note: dict[str, Any], whole_videos: bool, overwrite: bool
) -> Remainder | None:
    """None if the results are another job's, and may be overwritten.

    With `whole_videos`, one that the run was in the middle of starts again.
    """
    if not records.has_content(results):
        return Remainder([*map(Source, listing.sources)])
    try:
        _check_same_job(results, note)
    except ValueError:
        if overwrite:
            return None
        raise

    spellings = {absolute(source): source for source in listing.sources}  # photos/a.jpg and ./photos/a.jpg are one
    given, earlier = {*map(absolute, listing.names)}, list(_files(results))
    earlier = [done for done in earlier if not _stood_for_files(done, spellings, given)]
    paths = [absolute(done.last["source"]) for done in earlier]
    if earlier and spellings.keys().isdisjoint(paths):
        if overwrite and any(map(inputs.exists, listing.sources)):  # and not just because their disk is away
            return None
        example = earlier[-1].last["source"]
        raise ValueError(f"{results} holds other inputs, such as {example}: name the inputs as the job did")
    begun = [spellings[path] for path in dict.fromkeys(paths) if path in spellings]

    kept = [
        (path, done)
        for path, done in zip(paths, earlier, strict=True)
        if not (path in spellings and _deserves_another_try(done, results))
    ]
    left, finished = [], Counter(path for path, _ in kept)
    if kept and kept[-1][0] in spellings and "frame" in kept[-1][1].last:  # the run may have stopped inside this file
        path, done = kept[-1]
        if whole_videos and video.has_suffix(path):
            left.append(Source(spellings[path]))
            kept.pop()
        else:
            left.append(Source(done.last["source"], done.last["frame"] + 1))
    for source in listing.sources:
        finished[path := absolute(source)] -= 1
        if finished[path] < 0:
            left.append(Source(source))
    return Remainder(left, _spans([done for _, done in kept]), sum(len(done.errors) for _, done in kept), begun)


def _check_same_job(results: Path, wanted: dict[str, Any]) -> None:
    afresh = "start again with overwrite=True"
    if not (earlier := records.read_note(results)):
        raise ValueError(f"{records.note_path(results)} is missing, so {results} cannot be resumed: {afresh}")
    if earlier.get("mask") != wanted["mask"]:
        began = "no mask" if not earlier.get("mask") else "another mask" if wanted["mask"] else "a mask"
        raise ValueError(f"{results} was started with {began}: resume as it began, or {afresh}")
    # The fingerprint covers the settings too, so it speaks for the model only if nothing else differs. It also stands
    # in for a field that an earlier release did not write.
    changed = [name for name in wanted if earlier.get(name, wanted[name]) != wanted[name]]
    if changed:
        name = next((name for name in changed if name not in ("model", "labels")), None)
        change = f"{name} {earlier[name]!r:.60}, not {wanted[name]}" if name else "another model"
        raise ValueError(f"{results} was started with {change}: resume as it began, or {afresh}")


def _files(results: Path) -> Iterator[_Done]:
    done = None
    for record, start, end in records.read_lines(results, unfinished=True):
        if done is None or records.starts_a_file(record, done.last):
            if done:
                yield done
            done = _Done(start, end, record, [])
        done.end = end
        done.last = {name: record[name] for name in ("source", "frame") if name in record}  # millions may be held
        if "error" in record:
            done.errors.append(record["error"])
    if done:
        yield done


def _stood_for_files(done: _Done, sources: dict[str, str], given: set[str]) -> bool:
    """Whether this is the error of a folder or a pattern that gave no files then, and is no input itself now."""
    if not done.errors or (path := absolute(done.last["source"])) in sources:
        return False
    return path in given or inputs.is_folder(path)


def _deserves_another_try(done: _Done, results: Path) -> bool:
    """A file that failed would fail again, unless the fault lay elsewhere or the file has changed since."""
    if not done.errors or not inputs.can_open(source := done.last["source"]):
        return False
    if any(error == WORKERS_DIED or formats.lies_outside_the_file(error) for error in done.errors):
        return True
    return inputs.changed_after(source, records.note_path(results))  # each run writes the note as it starts


def _spans(files: list[_Done]) -> list[range]:
    """Their bytes, with neighbours joined."""
    spans: list[range] = []
    for done in files:
        start = spans.pop().start if spans and spans[-1].stop == done.start else done.start
        spans.append(range(start, done.end))
    return spans
