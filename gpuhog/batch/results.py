"""A job's JSON Lines, and the note beside them that lets it resume."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuhog.batch.files import Reading, Record, Source
from gpuhog.batch.inputs import absolute
from gpuhog.detection import model_file
from gpuhog.detection.model import Model
from gpuhog.io import atomic, video

FORMAT_VERSION = 1


def note_path(results: Path) -> Path:
    return results.with_name(f"{results.name}.job")


def note(model: Model, reading: Reading) -> dict[str, Any]:
    """All that decides a job's records."""
    data = {"format_version": FORMAT_VERSION, "model": model_file.fingerprint(model), "labels": model.labels}
    return json.loads(json.dumps(data | asdict(model.settings) | asdict(reading)))


def write_note(results: Path, content: dict[str, Any]) -> None:
    atomic.write_bytes(note_path(results), json.dumps(content).encode() + b"\n")


def read_note(results: Path) -> dict[str, Any]:
    """Empty if there is none."""
    path = note_path(results)
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}): remove it") from error


def starts_a_file(record: Record, previous: Record | None) -> bool:
    """False for later frames, and for the error that ends a damaged video."""
    if previous is None or previous["source"] != record["source"] or "frame" not in previous:
        return True
    return record.get("frame", np.inf) <= previous["frame"]


def read_records(path: Path, unfinished: bool = False) -> Iterator[tuple[int, Record]]:
    """Each record, and the byte at which its line starts. An `unfinished` file may end in part of a line."""
    with path.open("rb") as file:
        offset = 0
        for number, line in enumerate(file, 1):
            if unfinished and not line.endswith(b"\n"):
                return
            if line.strip():
                try:
                    record = _checked(json.loads(line))
                except (ValueError, TypeError, KeyError, RecursionError) as error:
                    remedy = "mend or remove it" if line.endswith(b"\n") else "finish the job with resume=True"
                    raise ValueError(
                        f"{path}, line {number}, is no record of gpuhog detect ({error}): {remedy}"
                    ) from error
                yield offset, record
            offset += len(line)


def _checked(record: Any) -> Record:
    if not isinstance(record["source"], str) or not isinstance(record.get("frame", 0), int):
        raise TypeError("its source must be text, and its frame a whole number")
    if "error" not in record:
        count = len(record["labels"])
        numbers = np.array([[*box, score] for box, score in zip(record["boxes"], record["scores"], strict=True)])
        if numbers.shape != ((count, 5) if count else (0,)) or not np.isfinite(numbers).all():
            raise ValueError("it must have a box, a score and a label for each object")
        int(record["width"] * record["height"])
    return record


class Remainder(NamedTuple):
    sources: list[Source]
    kept_bytes: int = 0
    failures: int = 0  # among the records that are kept
    begun: Sequence[str] = ()  # the sources that have records, in their order


def remainder(results: Path, sources: Sequence[str], wanted: dict[str, Any], whole_videos: bool) -> Remainder:
    """What an earlier run left to do. With `whole_videos`, one that it was in the middle of starts again."""
    if not results.exists() or not results.stat().st_size:
        return Remainder([*map(Source, sources)])
    if not (earlier := read_note(results)):
        raise ValueError(
            f"{note_path(results)} is missing, so {results} cannot be resumed: start again with overwrite=True"
        )
    if changed := [name for name in wanted if earlier.get(name) != wanted[name]]:
        # The fingerprint covers the settings too, so it speaks for the model only if nothing else differs.
        name = next((name for name in changed if name not in ("model", "labels")), None)
        change = f"{name} {earlier.get(name)}, not {wanted[name]}" if name else "another model"
        raise ValueError(f"{results} was started with {change}: resume as it began, or start again with overwrite=True")

    done, last, failures, file_start, end = Counter[str](), None, 0, (0, 0), 0
    for end, record in read_records(results, unfinished=True):
        if starts_a_file(record, last):
            done[absolute(record["source"])] += 1
            file_start = end, failures
        last, failures = record, failures + ("error" in record)
    if last is None:
        return Remainder([*map(Source, sources)])
    paths = [*map(absolute, sources)]  # so that photos/a.jpg and ./photos/a.jpg are one file
    spellings = dict(zip(paths, sources, strict=True))
    if done.keys().isdisjoint(paths):
        raise ValueError(f"{results} holds other inputs, such as {last['source']}: name the inputs as the job did")
    with results.open("rb") as file:
        file.seek(end, os.SEEK_SET)
        end += len(file.readline())

    left = []
    if "frame" in last and absolute(last["source"]) in spellings:
        if whole_videos and video.has_suffix(last["source"]):
            (end, failures), left = file_start, [Source(spellings[absolute(last["source"])])]
        else:
            left = [Source(last["source"], last["frame"] + 1)]
    begun = [spellings[path] for path in done if path in spellings]
    for source, path in zip(sources, paths, strict=True):
        done[path] -= 1
        if done[path] < 0:
            left.append(Source(source))
    return Remainder(left, end, failures, begun)
