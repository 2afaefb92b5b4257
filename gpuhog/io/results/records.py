"""A job's JSON Lines, and the note beside them that lets it resume. See docs/development/formats.md."""

import json
import math
import os
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gpuhog.io import atomic
from gpuhog.io.spelling import from_any_system

FORMAT_VERSION = 1

Record = dict[str, Any]
Write = Callable[[Record], None]
Fields = dict[str, tuple[str, Callable[[Any], bool]]]
"""For each field's name: what it must be, in words, and the test of that."""

_LARGEST = 1 << 31
"""No size, position, frame number or time comes near this, and the libraries that draw take no more."""

_COPY_BYTES = 1 << 20


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_whole(value: Any, least: int = 1) -> bool:
    return type(value) is int and least <= value < _LARGEST


def _is_number(value: Any, limit: float = 1e39) -> bool:
    """By default, within the range of a float32."""
    return type(value) in (int, float) and abs(value) <= limit


def _is_list(value: Any, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(is_item, value))


def _is_box(value: Any) -> bool:
    corners = _is_list(value, lambda corner: _is_number(corner, _LARGEST)) and len(value) == 4
    return corners and value[0] <= value[2] and value[1] <= value[3]


def _is_range(value: Any) -> bool:
    return _is_list(value, lambda end: _is_number(end, 1e308)) and len(value) == 2 and value[0] < value[1]


def _is_threshold(value: Any) -> bool:
    scores = list(value.values()) if isinstance(value, dict) and value else [value]
    return all(_is_number(score, 1e308) or score in (math.inf, -math.inf) for score in scores)


def is_stamp(value: Any, parts: int = 3) -> bool:
    return _is_list(value, lambda part: type(part) is int) and len(value) == parts


_TEXT = ("text", _is_text)
_TEXTS = ("a list of texts", lambda value: _is_list(value, _is_text))
_WHOLE = ("a whole number from 1", _is_whole)

PLACE_FIELDS: Fields = {
    "source": _TEXT,
    "frame": ("a whole number from 0", lambda value: _is_whole(value, least=0)),
    "time": ("a number", _is_number),
}
_RESULT_FIELDS: Fields = {
    "width": _WHOLE,
    "height": _WHOLE,
    "boxes": ("a list of [x1, y1, x2, y2]", lambda value: _is_list(value, _is_box)),
    "scores": ("a list of numbers", lambda value: _is_list(value, _is_number)),
    "labels": _TEXTS,
}
_RECORD_FIELDS: Fields = {**PLACE_FIELDS, **_RESULT_FIELDS, "error": _TEXT}
_NOTE_FIELDS: Fields = {
    "format_version": _WHOLE,
    "model": _TEXT,
    "labels": _TEXTS,
    "threshold": ("a number, or one for each label", _is_threshold),
    "searched_labels": ("null, or a list of texts", lambda value: value is None or _TEXTS[1](value)),
    "frame_step": _WHOLE,
    "value_range": ("null, or [black, white]", lambda value: value is None or _is_range(value)),
    "outputs": _TEXTS,
    "behind": _TEXTS,
    "home": _TEXT,
    "folders": _TEXTS,
    "stamps": ("an object of lists", lambda value: isinstance(value, dict) and all(map(is_stamp, value.values()))),
}


class Line(NamedTuple):
    record: Record
    start: int  # in bytes
    end: int


def check_fields(data: Any, fields: Fields, needed: Sequence[str]) -> None:
    """Fields of other names are the user's own, and may be anything."""
    if not isinstance(data, dict):
        raise ValueError("it is no JSON object")
    for name in needed:
        if name not in data:
            raise ValueError(f'it has no "{name}"')
    for name, (kind, fits) in fields.items():
        if name in data and not fits(data[name]):
            raise ValueError(f'its "{name}" must be {kind}, not {reprlib.repr(data[name])}')


def _as_written(record: Record) -> Record:
    """Undo a trip through a table, which fills absent fields with null and then makes floats of whole numbers."""
    given = {name: record[name] for name in [*_RECORD_FIELDS, *record] if record.get(name) is not None}
    for name in ("frame", "width", "height"):
        if isinstance(value := given.get(name), float) and value.is_integer():
            given[name] = int(value)
    return given


def _parsed_record(line: bytes) -> Record:
    record = json.loads(line.decode("utf-8-sig"))
    if isinstance(record, dict):
        record = _as_written(record)
    failed = isinstance(record, dict) and record.keys().isdisjoint(_RESULT_FIELDS) and "error" in record
    check_fields(record, _RECORD_FIELDS, ["source"] if failed else ["source", *_RESULT_FIELDS])
    if not failed and not len(record["boxes"]) == len(record["scores"]) == len(record["labels"]):
        raise ValueError("it must have a box, a score and a label for each object")
    record["source"] = from_any_system(record["source"])
    return record


def read_lines(path: Path, unfinished: bool = False) -> Iterator[Line]:
    """An `unfinished` file may end in part of a line."""
    with path.open("rb") as file:
        if file.peek(2).startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ValueError(f"{path} is UTF-16: save it as UTF-8")
        start = 0
        for number, line in enumerate(file, 1):
            is_whole = line.endswith(b"\n")
            if unfinished and not is_whole:
                return
            if line.strip():
                try:
                    record = _parsed_record(line)
                except (ValueError, RecursionError) as error:
                    remedy = "mend or remove it" if is_whole else "mend it, or resume the job if it was stopped"
                    raise ValueError(
                        f"{path}, line {number}, is no record of gpuhog detect ({error}): {remedy}"
                    ) from error
                yield Line(record, start, start + len(line))
            start += len(line)


def read(path: Path) -> Iterator[Record]:
    return (line.record for line in read_lines(path))


def starts_a_file(record: Record, previous: Record | None) -> bool:
    """False for later frames, and for the error that ends a damaged video."""
    if previous is None or previous["source"] != record["source"] or "frame" not in previous:
        return True
    return record.get("frame", math.inf) <= previous["frame"]


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def keep_only(path: Path, spans: Sequence[range]) -> None:
    """Cut a file down to some spans of its bytes, which come in order. A missing file is made."""
    if all(span.start == 0 for span in spans):
        with path.open("ab") as file:
            file.truncate(sum(map(len, spans)))
        return
    with atomic.writing(path) as kept, path.open("rb") as old:
        for span in spans:
            old.seek(span.start)
            for start in span[::_COPY_BYTES]:
                kept.write(old.read(min(_COPY_BYTES, span.stop - start)))


def as_line(record: Record) -> str:
    return json.dumps(record) + "\n"


def streaming(file: TextIO) -> Write:
    def write(record: Record) -> None:
        file.write(as_line(record))
        file.flush()

    return write


@contextmanager
def appending(path: Path) -> Iterator[Write]:
    """Stops if the file grows behind its back, as it can on a network's disk that has no locks."""
    with path.open("ab") as file:
        size = os.fstat(file.fileno()).st_size

        def write(record: Record) -> None:
            nonlocal size
            if os.fstat(file.fileno()).st_size != size:
                raise OSError(f"another job is writing to {path}: let it finish, and then resume")
            size += file.write(as_line(record).encode())
            file.flush()

        yield write


@contextmanager
def writing(path: Path) -> Iterator[Write]:
    """The file appears once it is whole."""
    with atomic.writing(path) as file:

        def write(record: Record) -> None:
            file.write(as_line(record).encode())

        yield write


def note_path(results: Path) -> Path:
    return results.with_name(f"{results.name}.job")


def write_note(results: Path, note: dict[str, Any]) -> None:
    atomic.write_bytes(note_path(results), as_line(note).encode())


def remove_note(results: Path) -> None:
    note_path(results).unlink(missing_ok=True)


def read_note(results: Path) -> dict[str, Any]:
    """Empty if there is none."""
    path = note_path(results)
    if not path.exists():
        return {}
    try:
        note = json.loads(path.read_bytes())
        check_fields(note, {"format_version": _WHOLE}, ["format_version"])
        if note["format_version"] <= FORMAT_VERSION:
            check_fields(note, _NOTE_FIELDS, ["model", "labels", "threshold", "frame_step"])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error}): mend or remove it") from error
    if note["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {note['format_version']}, and this gpuhog reads up to {FORMAT_VERSION}: upgrade gpuhog"
        )
    for name in note.keys() & {"outputs", "behind", "folders"}:
        note[name] = [*map(from_any_system, note[name])]
    if "stamps" in note:
        note["stamps"] = {from_any_system(source): stamp for source, stamp in note["stamps"].items()}
    return note
