"""What the columns of a table of boxes mean. A column that could change the boxes or their labels is never guessed."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuhog.io import images, video

# The titles of each column, without case, spaces or punctuation. Where a table has several, the earlier one counts.
_GEOMETRY = {
    "x1": "xmin x0 x1 left xtl minx xleft bboxxmin bboxx1 bboxleft topleftx upperleftx roix1 bboxx boxx x",
    "y1": "ymin y0 y1 top ytl miny ytop bboxymin bboxy1 bboxtop toplefty upperlefty roiy1 bboxy boxy y",
    "x2": "xmax x2 right xbr maxx xright bboxxmax bboxx2 bboxright bottomrightx lowerrightx roix2 x1",
    "y2": "ymax y2 bottom ybr maxy ybottom bboxymax bboxy2 bboxbottom bottomrighty lowerrighty roiy2 y1",
    "centre_x": "xcenter xcentre centerx centrex cx xc",
    "centre_y": "ycenter ycentre centery centrey cy yc",
    "box_width": "bboxwidth boxwidth bboxw boxw w",
    "box_height": "bboxheight boxheight bboxh boxh h",
    "image_width": "imagewidth imgwidth imagew imgw",
    "image_height": "imageheight imgheight imageh imgh",
    "width": "width",  # the box's if nothing else gives its size, and otherwise the image's
    "height": "height",
    "rotation": "rotation rotationdeg rotationdegrees",
}
_FIELDS = {
    "image": "filepath imagepath imgpath path filename imagefilename imagename imgname imagefile fname file image img "
    "photo imageid imgid source frame name",
    "label": "classname labelname categoryname class label classlabel category classes labels objectclass objectlabel "
    "objectcategory objectname species celltype objecttype tag type object name annotation "
    "classid categoryid labelid cls",
    "frame": "frame page",
    "error": "error",
    "difficult": "difficult isdifficult",
    "iscrowd": "iscrowd crowd isgroupof",
    "ignore": "ignore ignored isignored",
    "subset": "split subset set",
}
_FIELD_TITLES = {title for titles in _FIELDS.values() for title in titles.split()}
_KNOWN_TITLES = _FIELD_TITLES | {title for titles in _GEOMETRY.values() for title in titles.split()}

_SURELY_LABELS = re.compile(
    r"(object|obj|sub)?(class(es)?|cls|labels?|category|species)+(name|id|\d)?|(object|cell)type"
)
_ROW_NUMBERS = re.compile(r"|unnamed0|id|index|row|no|number")
_NEVER_LABELS = re.compile(
    r"(annotation|ann|box|bbox|object|track|instance)id|score|conf(idence)?|area|depth|time(stamp)?|date|url"
    r"|(is)?(occluded|truncated)|pose|notes?|comments?|annotator|label+er"
)
_MOVES_BOXES = re.compile(
    r"(b?box)?(angle|theta|rot|rotation)(deg|degrees|rad|radians)?|rotation.+|units?|(is)?normali[sz]ed"
    r"|(b?box|coord|coordinates?)(format|mode|units?|origin)"
)
_MOVES_NOTHING = re.compile(r"0([.,]0*)?|px|pixels?|false|no|", re.IGNORECASE)

CORNERS = ("x1", "y1", "x2", "y2")
CORNER_AND_SIZE = ("x1", "y1", "box_width", "box_height")
CENTRE_AND_SIZE = ("centre_x", "centre_y", "box_width", "box_height")


class Header(NamedTuple):
    written: Sequence[str]  # the titles as the file has them
    titles: list[str]
    columns: dict[str, int]  # by their meaning

    @classmethod
    def of(cls, written: Sequence[str]) -> "Header":
        titles = [*map(title, written)]
        return cls(written, titles, _columns(titles))

    @property
    def box_columns(self) -> tuple[str, ...]:
        """Empty unless there are columns for an image and for a whole box."""
        forms = (CORNERS, CORNER_AND_SIZE, CENTRE_AND_SIZE)
        return next((form for form in forms if {"image", *form} <= self.columns.keys()), ())

    @property
    def unknown(self) -> list[str]:
        return [cell for cell, each in zip(self.written, self.titles, strict=True) if each not in _KNOWN_TITLES]

    def checked(self, rows: Sequence[Sequence[str]]) -> "Header":
        """With the meanings that the cells confirm. `rows` have a cell for each title."""
        for column in self.columns.values():
            if self.titles.count(self.titles[column]) > 1:
                raise ValueError(f"two columns are called {self.titles[column]}: rename or remove one")
        if {"x3", "y3"} <= set(self.titles):
            raise ValueError("it has more than two corners for each box: give the columns xmin, ymin, xmax and ymax")
        header = self._with_real_image_column(rows)
        box_columns = [header.columns[name] for name in header.box_columns]
        with_boxes = [row for row in rows if any(row[column] for column in box_columns)]
        cells = dict(enumerate(zip(*with_boxes, strict=True)))
        unread = {column: each for column, each in cells.items() if any(each) and column not in header.columns.values()}
        for column, each in unread.items():
            if _MOVES_BOXES.fullmatch(self.titles[column]) and not all(map(_MOVES_NOTHING.fullmatch, each)):
                raise ValueError(
                    f"the column {self.written[column]!r} may change where the boxes lie, and is not understood: "
                    "give positions in pixels and any turn in degrees under the title rotation, and remove it"
                )
        header.refuse_other_labels(cells, unread)
        return header

    def _with_real_image_column(self, rows: Sequence[Sequence[str]]) -> "Header":
        """`gpuhog detect` has its files under "source", where other tables say who took the photos."""
        column = self.columns["image"]
        names = (row[column] for row in rows)
        if self.titles[column] != "source" or any(images.has_suffix(name) or video.has_suffix(name) for name in names):
            return self
        others = _columns(["" if each == "source" else each for each in self.titles])
        return self._replace(columns=others) if "image" in others else self

    def refuse_other_labels(self, cells: Mapping[int, Sequence[str]], unread: Mapping[int, Sequence[str]]) -> None:
        """Another column may hold the labels if it tells boxes apart that ours does not, or if ours is in doubt."""
        ours = self.columns.get("label", -1)
        labels = cells.get(ours, ())
        is_sure = any(labels) and _SURELY_LABELS.fullmatch(self.titles[ours])
        for column, others in unread.items():
            if is_sure and not _SURELY_LABELS.fullmatch(self.titles[column]):
                continue
            if not _may_be_labels(self.titles[column], others):
                continue
            if not any(labels):
                raise ValueError(
                    f"the column {self.written[column]!r} may hold the labels: "
                    "if so, call it class and no other so, and otherwise remove it"
                )
            tells_more = len(set(zip(labels, others, strict=True))) > len(set(labels))
            if tells_more or not (is_sure or "".join(others).isdecimal()):
                raise ValueError(
                    f"the labels could be in the column {self.written[ours]!r} or in {self.written[column]!r}: "
                    "call the right one class, and rename or remove the other"
                )


def title(cell: str) -> str:
    """Without case, punctuation and the unit px. A remark in brackets stays wherever it could concern a position."""
    whole, bare = _letters(cell), _letters(without_remarks(cell))
    return bare if bare in _FIELD_TITLES and whole not in _KNOWN_TITLES else whole


def without_remarks(cell: str) -> str:
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|%", "", cell)


def _letters(cell: str) -> str:
    words = re.findall(r"[^\W_]+|[%‰]", cell.casefold())
    return "".join(re.sub(r"\b(in )?(px|pixels?)\b", "", " ".join(words)).split())


def _columns(titles: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for name, spellings in (_FIELDS | _GEOMETRY).items():
        found = (titles.index(each) for each in spellings.split() if each in titles)
        if (column := next((each for each in found if each not in columns.values()), None)) is not None:
            columns[name] = column
    for side, far_corner in (("width", "x2"), ("height", "y2")):
        if side in columns:
            owner = "image" if far_corner in columns or f"box_{side}" in columns else "box"
            columns.setdefault(f"{owner}_{side}", columns.pop(side))
    return columns


def _may_be_labels(title: str, cells: Sequence[str]) -> bool:
    if title in _KNOWN_TITLES:
        return title in _FIELDS["label"].split()
    if _ROW_NUMBERS.fullmatch(title):
        return len(set(cells)) < len(cells) or not "".join(cells).isdecimal()
    are_measurements = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in cells)
    return not (are_measurements or _NEVER_LABELS.fullmatch(title) or _MOVES_BOXES.fullmatch(title))
