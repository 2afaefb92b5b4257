"""The examples that were read, and an account of what was left out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuhog.io.annotations.example import Example
from gpuhog.io.annotations.photo import NO_AREA, OUTSIDE, Ignored, Omission, Photo
from gpuhog.io.annotations.values import label_key
from gpuhog.io.inputs import absolute

# A few such boxes are slips of the hand: COCO's train2017 has two with no area. More mean that the numbers are misread.
_TOLERATED_SHARE = {NO_AREA: 0.1, OUTSIDE: 0.01}
_TOLERATED_COUNT = {NO_AREA: 2, OUTSIDE: 0}
_LABELS_SHOWN = 30


@dataclass(frozen=True)
class Dataset:
    path: Path
    format: str
    subsets: list[str]
    examples: list[Example]
    unused: list[str]  # sentences on subsets and files that were not asked for
    left_out: list[str]  # sentences on images and boxes that could not be used

    def summary(self) -> str:
        boxes = Counter(label for each in self.examples for label in each.labels[~each.ignored].tolist())
        ignored = sum(int(each.ignored.sum()) for each in self.examples)
        empty = sum(not len(each.boxes) for each in self.examples)
        subsets = f", subset{'s' * (len(self.subsets) > 1)} {', '.join(self.subsets)}" if self.subsets else ""
        images = f"{len(self.examples):,} image{'s' * (len(self.examples) != 1)}"
        counts = [f"{label} {count:,}" for label, count in boxes.most_common(_LABELS_SHOWN)]
        if len(boxes) > _LABELS_SHOWN:
            counts.append(f"and {len(boxes) - _LABELS_SHOWN:,} more labels")
        lines = [
            f"Read {self.path} ({self.format}){subsets}: {images}, {empty:,} with no boxes.",
            f"Boxes: {', '.join(counts) or 'none'}" + (f"; {ignored:,} more marked as ignored." if ignored else "."),
        ]
        return "\n".join([*lines, *self.unused, *self.left_out])


def labels_of(examples: Iterable[Example]) -> list[str]:
    """Of the boxes that are not ignored, in the order in which they first occur."""
    return list(dict.fromkeys(label for each in examples for label in each.labels[~each.ignored].tolist()))


def merged_by_file(photos: Iterable[Photo]) -> list[Photo]:
    """An image that is entered twice would otherwise be background wherever only one entry has a box."""
    by_file: dict[str, Photo] = {}
    for photo in photos:
        first = by_file.setdefault(absolute(str(photo.file)), photo)
        if first is photo:
            continue
        known = set(first.marks)
        if first.document != photo.document and known != set(photo.marks):
            raise ValueError(
                f"{first.document} and {photo.document} both label {photo.file}, with other boxes: "
                "give one of them, or correct the image's name in the other"
            )
        first.marks += [mark for mark in photo.marks if mark not in known]
    return list(by_file.values())


def examples_of(photos: Iterable[Photo]) -> list[Example]:
    """Each label keeps the first of its spellings."""
    spellings: dict[str, str] = {}
    examples = []
    for photo in photos:
        boxes = [mark.box for mark in photo.marks]
        labels = [spellings.setdefault(label_key(mark.label), mark.label) for mark in photo.marks]
        ignored = [mark.ignored is not Ignored.NO for mark in photo.marks]
        as_difficult = {mark.ignored for mark in photo.marks} - {Ignored.NO} == {Ignored.DIFFICULT}
        examples.append(Example(str(photo.file), boxes, labels, ignored, ignored_as_difficult=as_difficult))
    return examples


def omissions_in_words(photos: list[Photo]) -> list[str]:
    """A sentence for each kind. Too many of a kind are an error."""
    kept = sum(len(photo.marks) for photo in photos)
    by_kind: dict[str, list[Omission]] = {}
    for photo in photos:
        for omission in photo.omissions:
            by_kind.setdefault(omission.kind, []).append(omission)
    sentences = []
    for kind, omissions in by_kind.items():
        count, fault = len(omissions), omissions[0].fault
        if fault and (count > kept or count > max(_TOLERATED_COUNT[kind], _TOLERATED_SHARE[kind] * (count + kept))):
            raise ValueError(f"{fault}. {count:,} of {count + kept:,} are {kind}: correct or remove them")
        sentences.append(f"Left out {kind}: {count:,}." + (f" The first is in {fault}." if fault else ""))
    return sentences
