"""What an earlier run of a job left to do."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.batch.cluster import WORKERS_DIED
from gpuhog.batch.files import Reading, SourceFile
from gpuhog.detection import model_file
from gpuhog.detection.model import Model
from gpuhog.io import formats, images, inputs, video
from gpuhog.io.inputs import Listing, absolute, same_version
from gpuhog.io.results import records
from gpuhog.io.results.records import Record

_log = logging.getLogger(__name__)

Stamps = dict[str, list[int]]
"""For each source, as its records spell it, the `inputs.full_stamp` of the version that was searched."""


class Remainder(NamedTuple):
    sources: list[SourceFile]
    stamps: Stamps  # of the files whose records stay
    kept: Sequence[range] = ()  # the bytes of those records
    failures: int = 0  # among them
    begun: Sequence[str] = ()  # the sources that had records, in their order
    outdated: Sequence[str] = ()  # those of them that have changed since


@dataclass
class _Done:
    """The lines of one file's records."""

    start: int
    end: int
    last: Record  # the source of the last, its size, and its frame if it has one
    errors: list[str]


def job_note(model: Model, reading: Reading) -> dict[str, Any]:
    """All that decides a job's records, as JSON gives it back."""
    note = {"format_version": records.FORMAT_VERSION, "model": model_file.fingerprint(model)}
    note |= asdict(model.settings) | {"labels": model.labels, "searched_labels": model.settings.labels}
    note |= asdict(reading) | {"value_range": model.hog.value_range}
    note |= {"mask": model.mask.fingerprint if model.mask else None, "bands": model.bands}
    return json.loads(json.dumps(note))


def stamps(sources: Iterable[str]) -> Stamps:
    """Files that are out of reach have none."""
    return {source: stamp for source in sources if (stamp := inputs.full_stamp(source))}


def remainder(
    results: Path, listing: Listing, model: Model, reading: Reading, whole_videos: bool, overwrite: bool
) -> Remainder | None:
    """None if the results are another job's, and may be overwritten.

    With `whole_videos`, one that the run was in the middle of starts again.
    """
    if not records.has_content(results):
        return Remainder([*map(SourceFile, listing.sources)], {})
    try:
        note = records.read_note(results)
        _check_same_job(results, note, model, reading)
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

    now = stamps(done.last["source"] for done in earlier)
    then = note["stamps"] if "stamps" in note else _inferred_stamps(earlier, now, records.note_path(results))
    # Windows gives a file's time of creation where other systems give that of its last change.
    changed = _changed(then, now, telling=2, is_copy=note.get("system", os.name) != os.name)
    outdated = [spellings[path] for path in map(absolute, changed) if path in spellings]
    if outdated:
        _log.warning("Files that have changed since they were searched are searched again: %s.", f"{len(outdated):,}")
    kept = [
        (path, done)
        for path, done in zip(paths, earlier, strict=True)
        if not (path in spellings and (done.last["source"] in changed or _deserves_another_try(done)))
    ]
    left, finished = [], Counter(path for path, _ in kept)
    if kept and kept[-1][0] in spellings and "frame" in kept[-1][1].last:  # the run may have stopped inside this file
        path, done = kept[-1]
        if whole_videos and video.has_suffix(path):
            left.append(SourceFile(spellings[path]))
            kept.pop()
        else:
            left.append(SourceFile(done.last["source"], done.last["frame"] + 1))
    for source in listing.sources:
        finished[path := absolute(source)] -= 1
        if finished[path] < 0:
            left.append(SourceFile(source))
    known = then | {source: stamp for source, stamp in now.items() if source not in changed}
    kept_stamps = {source: known[source] for _, done in kept if (source := done.last["source"]) in known}
    failures = sum(len(done.errors) for _, done in kept)
    return Remainder(left, kept_stamps, _spans([done for _, done in kept]), failures, begun, outdated)


def refuse_replaced(results: Path, note: dict[str, Any], sources: Iterable[str]) -> None:
    """Before records are put together with their pixels. Any copy of the files will do, so only sizes surely tell."""
    then = note.get("stamps", {})
    if changed := _changed(then, stamps(source for source in sources if source in then), telling=1):
        raise ValueError(f"{min(changed)} has changed since it was searched: resume the job that wrote {results}")


def _changed(then: Stamps, now: Stamps, telling: int, is_copy: bool = False) -> set[str]:
    """So many parts of a stamp tell. The next does too, unless it differs for all, as in a copy of the collection."""
    further = slice(telling + 1)
    is_copy |= len(now) > 1 and all(then.get(source, [])[further] != stamp[further] for source, stamp in now.items())
    parts = slice(telling) if is_copy else further
    return {source for source, stamp in now.items() if not same_version(then.get(source, [])[parts], stamp[parts])}


def _inferred_stamps(earlier: list[_Done], now: Stamps, note: Path) -> Stamps:
    """For a job that noted none: of the files that are no newer than its note, and have the size in their record."""
    started = note.stat()  # each run writes the note as it starts

    def is_unchanged(record: Record) -> bool:
        _, modified, changed = now[record["source"]]
        if modified > started.st_mtime_ns or changed > started.st_ctime_ns:
            return False
        if "frame" in record or "width" not in record:
            return True
        with suppress(ValueError):
            return images.upright_size(record["source"]) == (record["height"], record["width"])
        return False

    reachable = (done.last for done in earlier if done.last["source"] in now)
    return {record["source"]: now[record["source"]] for record in reachable if is_unchanged(record)}


def _check_same_job(results: Path, earlier: dict[str, Any], model: Model, reading: Reading) -> None:
    wanted, afresh = job_note(model, reading), "start again with overwrite=True"
    if not earlier:
        raise ValueError(f"{records.note_path(results)} is missing, so {results} cannot be resumed: {afresh}")
    if earlier["model"] not in (wanted["model"], _fingerprint_with_settings(model, earlier)):
        labels = ", ".join(map(repr, dict.fromkeys(earlier["labels"])))
        raise ValueError(
            f"{results} was started with another model, of {labels} (a built-in model can change with gpuhog's "
            f"version): resume with that model's file, or {afresh}"
        )
    if earlier.get("mask") != wanted["mask"]:
        began = "no mask" if not earlier.get("mask") else "another mask" if wanted["mask"] else "a mask"
        raise ValueError(f"{results} was started with {began}: resume as it began, or {afresh}")
    if earlier.get("bands") != wanted["bands"]:
        raise ValueError(f"{results} was started with another choice of `bands`: resume as it began, or {afresh}")
    if earlier.get("searched_labels") != wanted["searched_labels"]:
        labels = ", ".join(earlier.get("searched_labels") or ["all labels"])
        raise ValueError(f"{results} was started as a search for {labels}: resume as it began, or {afresh}")
    changes = [
        f"{name} {earlier[name]!r:.60}, not {value}"
        for name, value in wanted.items()
        if name != "model" and earlier.get(name, value) != value
    ]
    if changes:
        raise ValueError(f"{results} was started with {'; '.join(changes)}: resume as it began, or {afresh}")


def _fingerprint_with_settings(model: Model, note: dict[str, Any]) -> str | None:
    """A fingerprint covers the settings too. This is the one that the model would have with those of the note."""
    with suppress(ValueError, TypeError):  # the note's settings fit no model
        noted = {name: note[name] for name in asdict(model.settings) if name in note}
        noted["labels"] = note.get("searched_labels")
        settings = replace(model.settings, **noted)
        hog = replace(model.hog, value_range=note.get("value_range", model.hog.value_range))
        return model_file.fingerprint(replace(model, settings=settings, hog=hog))
    return None


def _files(results: Path) -> Iterator[_Done]:
    done = None
    for record, start, end in records.read_lines(results, unfinished=True):
        if done is None or records.starts_a_file(record, done.last):
            if done:
                yield done
            done = _Done(start, end, record, [])
        done.end = end
        # No boxes, since millions may be held.
        done.last = {name: record[name] for name in ("source", "frame", "height", "width") if name in record}
        if "error" in record:
            done.errors.append(record["error"])
    if done:
        yield done


def _stood_for_files(done: _Done, sources: dict[str, str], given: set[str]) -> bool:
    """Whether this is the error of a folder or a pattern that gave no files then, and is no input itself now."""
    if not done.errors or (path := absolute(done.last["source"])) in sources:
        return False
    return path in given or inputs.is_folder(path)


def _deserves_another_try(done: _Done) -> bool:
    """A file that failed would fail again, unless the fault lay elsewhere."""
    lay_elsewhere = any(error == WORKERS_DIED or formats.lies_outside_the_file(error) for error in done.errors)
    return lay_elsewhere and inputs.can_open(done.last["source"])


def _spans(files: list[_Done]) -> list[range]:
    """Their bytes, with neighbours joined."""
    spans: list[range] = []
    for done in files:
        start = spans.pop().start if spans and spans[-1].stop == done.start else done.start
        spans.append(range(start, done.end))
    return spans
