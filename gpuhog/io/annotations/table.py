"""CSV: a row for each box, under a header such as TensorFlow's: filename, width, height, class, xmin, ymin, ..."""

import csv
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.catalogue import Part
from gpuhog.io.annotations.finder import Finder
from gpuhog.io.annotations.photo import Ignored, Photo, stated_size
from gpuhog.io.annotations.table_header import CORNER_AND_SIZE, CORNERS, Header, title, without_remarks
from gpuhog.io.annotations.values import entry, number, trimmed

SUFFIXES = (".csv", ".tsv")

_SEPARATORS = ",;\t| "
_TITLE_LINES = 50
"""How far down the header is looked for."""


class Row(NamedTuple):
    line: int  # from 1
    cells: list[str]


class _HeaderLine(NamedTuple):
    """One way to read a line as the header."""

    number: int  # from 1
    separator: str
    header: Header


def has_header(path: Path) -> bool:
    """A header with a title such as "x (%)" counts too, so that the table is refused by name and not passed over."""
    with entry(path):
        lines = _possible_headers(_lines(path))
        return any(
            each.header.box_columns or Header.of([*map(without_remarks, each.header.written)]).box_columns
            for each in lines
        )


def parts(path: Path, finder: Finder) -> dict[str, Part]:
    """A part for each subset that the table states. Rows in no subset come under ""."""
    with entry(path):
        lines = _lines(path)
        top = _header_line(lines)
        rows = list(_rows(lines, top))
        header = top.header.checked([row.cells for row in rows])
    by_subset: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_subset[row.cells[header.columns["subset"]] if "subset" in header.columns else ""].append(row)
    return {subset: partial(_read, path, finder, subset, header, rows) for subset, rows in by_subset.items()}


def _lines(path: Path) -> list[str]:
    return list(io.StringIO(documents.text(path.read_bytes()), newline=None))


def _cells(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _possible_headers(lines: list[str]) -> Iterator[_HeaderLine]:
    for line_number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                yield _HeaderLine(line_number, separator, Header.of(next(_cells([line], separator))))


def _header_line(lines: list[str]) -> _HeaderLine:
    likeliest = Header.of([])
    for line in _possible_headers(lines):
        if line.header.box_columns:
            return line
        if len(line.header.columns) > len(likeliest.columns):
            likeliest = line.header
    unknown = f" (not understood: {', '.join(map(repr, likeliest.unknown))})" if likeliest.unknown else ""
    raise ValueError(
        f"no line names the columns of an image and a box{unknown}: give positions in pixels, "
        "under a header such as filename,class,xmin,ymin,xmax,ymax"
    )


def _rows(lines: list[str], top: _HeaderLine) -> Iterator[Row]:
    """Each with a cell for every title."""
    header, reader = top.header, _cells(lines[top.number :], top.separator)
    box_columns = {header.columns[name] for name in header.box_columns}
    last_needed = max(column for name, column in header.columns.items() if name not in ("frame", "error"))
    width, first_box_column = len(header.titles), min(box_columns)
    try:
        for untrimmed in reader:
            cells, line = [_as_typed(cell) for cell in untrimmed], top.number + reader.line_num
            filled = [column for column, cell in enumerate(cells) if cell]
            is_comment = filled == [0] and cells[0].startswith("# ")
            if not filled or is_comment or _repeats(header, cells, first_box_column):
                continue
            is_short = len(cells) <= last_needed and not box_columns.isdisjoint(filled)
            if is_short or filled[-1] >= width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, and the header {width}: "
                    f"complete it, or put quotes round a cell with {top.separator!r} in it"
                )
            yield Row(line, cells[:width] + [""] * (width - len(cells)))
    except csv.Error as error:
        raise ValueError(f"line {top.number + reader.line_num}: {error}: check its quotes") from error


def _as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    cell = trimmed(cell)
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _repeats(header: Header, cells: list[str], box_column: int) -> bool:
    """Tables that were joined end to end have a header each."""
    is_title = box_column < len(cells) and not cells[box_column][:1].isdecimal()
    return is_title and [*map(title, cells)] == header.titles


def _read(path: Path, finder: Finder, subset: str, header: Header, rows: list[Row]) -> list[Photo]:
    folders, box_columns = finder.folders_for_all(path, subset), header.box_columns
    is_results = header.titles[header.columns["image"]] == "source"
    if is_results and not finder.image_folder:
        folders.insert(0, Path())  # `gpuhog detect` writes paths as they were given
    photos: dict[tuple[str, tuple[float, float]], Photo] = {}
    frames: dict[str, str] = {}
    failed = []
    for line, row in rows:
        cells = {name: row[column] for name, column in header.columns.items()}
        name, frame, has_box = cells["image"], cells.get("frame", ""), any(cells[each] for each in box_columns)
        if is_results and cells.get("error") and not has_box:
            failed.append(name)
            continue
        with entry(f"{path}, line {line}"):
            if frame and (is_results or frames.setdefault(name, frame) != frame):
                raise ValueError(
                    f"the column {header.written[header.columns['frame']]!r} names frames of {name}, and labels need "
                    "a file for each image: `convert` makes those from a job's .jsonl file, as a data set"
                )
            size = stated_size(*(_decimal(cells.get(side, "")) for side in ("image_height", "image_width")))
            if (name, size) not in photos:
                photos[name, size] = Photo.open(finder.locate(name, folders, path), path, *size)
            if has_box:  # a row without one names a background image
                photos[name, size].add(_box(cells, box_columns), cells.get("label", ""), Ignored.by(cells))
    if failed:
        warnings.warn(f"{path}: Left out images with an error: {len(failed):,}, such as {failed[0]}.", stacklevel=1)
    return list(photos.values())


def _box(cells: dict[str, str], box_columns: tuple[str, ...]) -> shapes.Box:
    if missing := [name for name in box_columns if not cells[name]]:
        raise ValueError(f"the box has no {missing[0].removeprefix('box_')}: fill in all four of its cells, or none")
    first, second, third, fourth = (number(_decimal(cells[name])) for name in box_columns)
    box = first, second, third, fourth
    if box_columns != CORNERS:
        box = shapes.from_corner(*box) if box_columns == CORNER_AND_SIZE else shapes.from_centre(*box)
    return shapes.round_turned_box(box, number(_decimal(cells.get("rotation") or "0")))


def _decimal(cell: str) -> str:
    """A number with a point for its decimal comma, as spreadsheets write it in much of the world."""
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise ValueError(f"the comma in {cell} could mark decimals or thousands: write numbers as 1234.5")
    return re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", cell).replace(",", ".")
