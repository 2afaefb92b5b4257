"""CSV: a row for each box, under a header such as TensorFlow's: filename, width, height, class, xmin, ymin, ..."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.catalogue import Part
from gpuhog.io.annotations.finder import Finder
from gpuhog.io.annotations.photo import Ignored, Photo, stated_size
from gpuhog.io.annotations.values import entry, number, trimmed

SUFFIXES = (".csv", ".tsv")

# The titles of each column, without case, spaces or punctuation. Where a table has several, the earlier one counts.
_TITLES = {
    "image": "filepath imagepath imgpath path filename imagefilename imagename imgname imagefile fname file image img "
    "photo imageid imgid frame name",
    "label": "classname labelname categoryname class label category classes labels objectclass objectname species "
    "celltype tag type object name classid categoryid labelid cls",
    "x1": "xmin x0 x1 left xtl minx bboxxmin bboxx1 bboxleft topleftx upperleftx roix1 bboxx boxx x",
    "y1": "ymin y0 y1 top ytl miny bboxymin bboxy1 bboxtop toplefty upperlefty roiy1 bboxy boxy y",
    "x2": "xmax x2 right xbr maxx bboxxmax bboxx2 bboxright bottomrightx lowerrightx roix2 x1",
    "y2": "ymax y2 bottom ybr maxy bboxymax bboxy2 bboxbottom bottomrighty lowerrighty roiy2 y1",
    "centre_x": "xcenter xcentre centerx centrex cx xc",
    "centre_y": "ycenter ycentre centery centrey cy yc",
    "box_width": "bboxwidth boxwidth bboxw boxw w",
    "box_height": "bboxheight boxheight bboxh boxh h",
    "image_width": "imagewidth imgwidth imagew imgw",
    "image_height": "imageheight imgheight imageh imgh",
    "width": "width",  # the box's if nothing else gives its size, and otherwise the image's
    "height": "height",
    "rotation": "rotation",
    "difficult": "difficult isdifficult",
    "iscrowd": "iscrowd crowd isgroupof",
    "ignore": "ignore ignored",
    "subset": "split subset set",
}
_CORNERS = ("x1", "y1", "x2", "y2")
_CORNER_AND_SIZE = ("x1", "y1", "box_width", "box_height")
_CENTRE_AND_SIZE = ("centre_x", "centre_y", "box_width", "box_height")
_SEPARATORS = ",;\t| "
_TITLE_LINES = 50
"""How far down the header is looked for."""


class Header(NamedTuple):
    line: int  # from 1
    separator: str
    titles: list[str]
    columns: dict[str, int]
    box_columns: tuple[str, ...]


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def has_header(path: Path) -> bool:
    with entry(path):
        return _header(_lines(path)) is not None


def parts(path: Path, finder: Finder) -> dict[str, Part]:
    """By subset. That of a table with no such column is ""."""
    by_subset: dict[str, list[Row]] = defaultdict(list)
    with entry(path):
        lines = _lines(path)
        if (header := _header(lines)) is None:
            raise ValueError(
                "no line names the columns of an image and a box: start the table with a header such as "
                "filename,class,xmin,ymin,xmax,ymax"
            )
        for row in _rows(lines, header):
            by_subset[row.cells.get("subset", "")].append(row)
    return {subset: partial(_read, path, finder, subset, header, rows) for subset, rows in by_subset.items()}


def _lines(path: Path) -> list[str]:
    return list(io.StringIO(documents.text(path.read_bytes()), newline=None))


def _cells(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _title(cell: str) -> str:
    """Also without a unit, as in "X min (px)"."""
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[\W_]", "", cell.casefold())


def _header(lines: list[str]) -> Header | None:
    for line_number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for separator in _SEPARATORS:
            try:
                titles = [_title(cell) for cell in next(_cells([line], separator))]
            except csv.Error:
                continue
            columns = _columns(titles)
            for box_columns in (_CORNERS, _CORNER_AND_SIZE, _CENTRE_AND_SIZE):
                if {"image", *box_columns} <= columns.keys():
                    _refuse_doubtful(titles, columns)
                    return Header(line_number, separator, titles, columns, box_columns)
    return None


def _columns(titles: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for name, spellings in _TITLES.items():
        found = (titles.index(title) for title in spellings.split() if title in titles)
        if (column := next((each for each in found if each not in columns.values()), None)) is not None:
            columns[name] = column
    for side, far_corner in (("width", "x2"), ("height", "y2")):
        if side in columns:
            owner = "image" if far_corner in columns or f"box_{side}" in columns else "box"
            columns.setdefault(f"{owner}_{side}", columns.pop(side))
    return columns


def _refuse_doubtful(titles: list[str], columns: dict[str, int]) -> None:
    for column in columns.values():
        if titles.count(titles[column]) > 1:
            raise ValueError(f"two columns are called {titles[column]}: rename or remove one")
    if {"x3", "y3"} <= set(titles):
        raise ValueError("it has more than two corners for each box: give the columns xmin, ymin, xmax and ymax")


def _rows(lines: list[str], header: Header) -> Iterator[Row]:
    reader = _cells(lines[header.line :], header.separator)
    box_columns = {header.columns[name] for name in header.box_columns}
    last_column = max(header.columns.values())
    try:
        for untrimmed in reader:
            cells, line = [trimmed(cell) for cell in untrimmed], header.line + reader.line_num
            filled = [column for column, cell in enumerate(cells) if cell]
            is_comment = filled == [0] and cells[0].startswith("# ")
            if not filled or is_comment or _repeats(header, cells):
                continue
            is_short = len(cells) <= last_column and not box_columns.isdisjoint(filled)
            if is_short or filled[-1] >= len(header.titles):
                raise ValueError(
                    f"line {line} has {len(cells)} cells, and the header {len(header.titles)}: "
                    f"complete it, or put quotes round a cell with {header.separator!r} in it"
                )
            cells += [""] * (last_column + 1 - len(cells))
            yield Row(line, {name: cells[column] for name, column in header.columns.items()})
    except csv.Error as error:
        raise ValueError(f"line {header.line + reader.line_num}: {error}: check its quotes") from error


def _repeats(header: Header, cells: list[str]) -> bool:
    """Tables that were joined end to end have a header each."""
    return _title(cells[0]) == header.titles[0] and [_title(cell) for cell in cells] == header.titles


def _read(path: Path, finder: Finder, subset: str, header: Header, rows: list[Row]) -> list[Photo]:
    folders = finder.folders_for_all(path, subset)
    photos: dict[tuple[str, tuple[float, float]], Photo] = {}
    for line, cells in rows:
        with entry(f"{path}, line {line}"):
            size = stated_size(*(_decimal(cells.get(side, "")) for side in ("image_height", "image_width")))
            if (key := (cells["image"], size)) not in photos:
                photos[key] = Photo.open(finder.locate(cells["image"], folders, path), path, *size)
            if any(cells[name] for name in header.box_columns):  # a row without a box names a background image
                photos[key].add(_box(cells, header.box_columns), cells.get("label", ""), Ignored.by(cells))
    return list(photos.values())


def _box(cells: dict[str, str], box_columns: tuple[str, ...]) -> shapes.Box:
    if missing := [name for name in box_columns if not cells[name]]:
        raise ValueError(f"the box has no {missing[0].removeprefix('box_')}: fill in all four of its cells, or none")
    first, second, third, fourth = (number(_decimal(cells[name])) for name in box_columns)
    box = first, second, third, fourth
    if box_columns != _CORNERS:
        box = shapes.from_corner(*box) if box_columns == _CORNER_AND_SIZE else shapes.from_centre(*box)
    return shapes.round_turned_box(box, number(_decimal(cells.get("rotation") or "0")))


def _decimal(cell: str) -> str:
    """A number with a point for its decimal comma, as spreadsheets write it in much of the world."""
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise ValueError(f"the comma in {cell} could mark decimals or thousands: write numbers as 1234.5")
    return re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", cell).replace(",", ".")
