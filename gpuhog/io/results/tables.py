"""Records as CSV and as COCO results."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuhog.io import atomic, video
from gpuhog.io.annotations import coco, pair_labels
from gpuhog.io.results.records import Record, Write

_PLACE = ["source", "frame", "time"]


def check_writable(path: Path) -> None:
    """Without emptying the file, or making one that a job which is stopped just now would not know for its own."""
    if path.exists():
        path.open("a").close()


@contextmanager
def boxes_csv(path: Path) -> Iterator[Write]:
    """A row for each box, and one without a box for an image that has none."""
    columns = [*_PLACE, "width", "height", "label", "score", "x1", "y1", "x2", "y2", "error"]

    def rows(record: Record) -> list[Record]:
        found = zip(*(record.get(name, []) for name in ("labels", "scores", "boxes")), strict=True)
        return [record | dict(zip(columns[5:11], [label, score, *box], strict=True)) for label, score, box in found]

    with _csv(path, columns) as write:
        yield lambda record: write(rows(record) or [record])


@contextmanager
def counts_csv(path: Path) -> Iterator[Write]:
    """A row for each image. One that failed has no count."""
    with _csv(path, [*_PLACE, "count", "error"]) as write:
        yield lambda record: write([record if "error" in record else record | {"count": len(record["boxes"])}])


@contextmanager
def _csv(path: Path, columns: list[str]) -> Iterator[Callable[[list[Record]], None]]:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)

        def write(rows: list[Record]) -> None:
            writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)
            file.flush()

        yield write


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


class CocoIds:
    """The ids of images and labels: those of an annotation file, or else numbers in file names, or else in order."""

    def __init__(self, sources: Sequence[str], labels: Sequence[str], annotations: Path | None) -> None:
        self.images: dict[str, Any] = {}
        self.labels: dict[str, Any] = {label: n for n, label in enumerate(dict.fromkeys(labels), 1)}
        if annotations is None:
            stems = {source: Path(source).stem for source in sources}
            stills = not any(
                video.has_suffix(each) or Path(each).suffix.lower() in (".gif", ".tif", ".tiff") for each in sources
            )
            if stills and all(stem.isascii() and stem.isdigit() for stem in stems.values()):
                numbers = {source: int(stem) for source, stem in stems.items()}
                self.images = numbers if len(set(numbers.values())) == len(numbers) else {}
            return
        files, categories = coco.read_ids(annotations)
        endings: dict[tuple[str, ...], set[Any]] = {}
        for name, number in files:
            for ending in _endings(name):
                endings.setdefault(ending, set()).add(number)
        for source in sources:
            matches = next((endings[ending] for ending in _endings(source) if ending in endings), set())
            if len(matches) != 1:
                raise ValueError(f"{source} matches {len(matches)} images of {annotations}, and needs exactly one")
            [self.images[source]] = matches
        pairs = pair_labels(self.labels, categories)
        if missing := [label for label in self.labels if label not in pairs]:
            raise ValueError(f"{annotations} has no category {missing[0]!r}, only {', '.join(categories)}")
        self.labels = {label: categories[name] for label, name in pairs.items()}


def _endings(name: str) -> list[tuple[str, ...]]:
    """The last parts of a path, from all of them down to the file's name."""
    parts = Path(name.replace("\\", "/")).parts
    return [parts[n:] for n in range(len(parts))]


@contextmanager
def coco_results(path: Path, ids: CocoIds) -> Iterator[Write]:
    """The file appears once it is whole, since part of a JSON list is no use."""
    with atomic.writing(path) as file:
        images, separator = 0, b"[\n"

        def write(record: Record) -> None:
            nonlocal images, separator
            images += 1
            place = {"image_id": ids.images.get(record["source"], images), "file_name": record["source"]}
            place |= {"frame": record["frame"]} if "frame" in record else {}
            found = zip(*(record.get(name, []) for name in ("labels", "scores", "boxes")), strict=True)
            for label, score, (x1, y1, x2, y2) in found:
                category = ids.labels.setdefault(label, len(ids.labels) + 1)
                box = [x1, y1, round(x2 - x1, 5), round(y2 - y1, 5)]
                file.write(
                    separator + json.dumps(place | {"category_id": category, "bbox": box, "score": score}).encode()
                )
                separator = b",\n"

        yield write
        file.write(b"[]\n" if separator == b"[\n" else b"\n]\n")
