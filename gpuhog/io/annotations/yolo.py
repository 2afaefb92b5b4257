"""YOLO: a text file for each image, with a line for each object: class, centre and size, in shares of the image."""

import re
from pathlib import Path

import numpy as np
import yaml

from gpuhog.errors import Size
from gpuhog.io import images
from gpuhog.io.annotations.example import Example, Mark, check_box, entry, example, files

_NOT_LABELS = re.compile(r"classes|labels|train|trainval|val|valid|test|notes|licen[sc]e|readme.*", re.IGNORECASE)


def read(root: Path, image_folder: Path | None, split: str | None) -> list[Example]:
    texts = {_key(path, root): path for path in files(root, ".txt") if not _NOT_LABELS.fullmatch(path.stem)}
    beside = Path(*("images" if part == "labels" else part for part in root.absolute().parts))
    for folder in [image_folder] if image_folder else [root, beside, root.absolute().parent / "images"]:
        if photos := [Path(source) for source in images.find(str(folder)) if folder.is_dir()]:
            break
    else:
        raise ValueError(f"there are no images in or beside {root}: name their folder with --images")
    if strays := texts.keys() - {_key(photo, folder) for photo in photos}:
        raise ValueError(f"{texts[min(strays)]} has no image in {folder}: add it, or name the folder with --images")

    names, examples = _class_names(root), []
    for photo in photos:
        if split is not None and split not in _key(photo, folder)[:-1]:
            continue
        size, marks = images.upright_size(photo), []
        if path := texts.get(_key(photo, folder)):
            for number, line in enumerate(_lines(path), 1):
                if line and not line.startswith("#"):
                    with entry(f"{path}, line {number}"):
                        marks.append(_mark(line, names, size))
        examples.append(example(photo, marks))
    return examples


def _key(path: Path, root: Path) -> tuple[str, ...]:
    """What an image and its labels have in common: images/val/a.jpg goes with labels/val/a.txt."""
    return *(part for part in path.relative_to(root).parts[:-1] if part not in ("images", "labels")), path.stem


def _lines(path: Path) -> list[str]:
    with entry(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]


def _mark(line: str, names: dict[int, str], size: Size) -> Mark:
    words = re.split(r"\s*[,;]\s*|\s+", line.strip(",;"))
    if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+\d", line):
        raise ValueError("it has decimal commas: write points")
    kind, *values = map(float, words)
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"it must be a class, x, y, width and height, or a class and an outline, not {line!r}")
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError(f"positions must be shares of the image's size, in 0..1, not {line!r}")
    if not kind.is_integer() or kind < 0 or (names and kind not in names):
        raise ValueError(f"there is no class {words[0]}: classes count from 0, in the order of their names")
    points = np.reshape(values, (-1, 2)) * size[::-1]
    points = points[0] + points[1] * [[-0.5], [0.5]] if len(points) == 2 else points
    check_box(box := (*points.min(axis=0), *points.max(axis=0)), size)
    if len(values) == 4 and min(values[2:]) < 0:
        raise ValueError("its width or height is negative")
    return box, names.get(int(kind), str(int(kind))), False


def _class_names(root: Path) -> dict[int, str]:
    for folder in (root, root / "labels", *root.absolute().parents[:2]):
        for path in (
            path for pattern in ("*.names", "classes.txt", "labels.txt") for path in sorted(folder.glob(pattern))
        ):
            return dict(enumerate(filter(None, _lines(path))))
        for path in sorted(folder.glob("*.y*ml" if folder == root else "data*.y*ml")):
            try:
                settings = yaml.load(path.read_bytes(), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise ValueError(f"{path}: {error}") from error
            if isinstance(settings, dict) and (names := settings.get("names")):
                with entry(path):
                    return {
                        int(n): name for n, name in (names.items() if isinstance(names, dict) else enumerate(names))
                    }
    return {}
