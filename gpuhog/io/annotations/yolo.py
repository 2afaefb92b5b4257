"""YOLO: a text file for each image, with a line for each object: class, centre and size, in shares of the image."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gpuhog.errors import Size
from gpuhog.io import images
from gpuhog.io.annotations.example import Example, Mark, check_box, entry, example, files

Pairs = dict[Path, Path | None]
"""Each image, and its text file if it has one."""


def settings_file(folder: Path) -> Path | None:
    """Ultralytics' description of a data set."""
    found = sorted(folder.glob("*.y*ml"), key=lambda path: (not path.name.startswith("data"), path.name))
    return next((path for path in found if re.search(rb"(?m)^names\s*:", path.read_bytes())), None)


def read(path: Path, image_folder: Path | None, split: str | None) -> list[Example]:
    """`path` is a folder or a YAML file."""
    root = path if path.is_dir() else path.parent
    near = [root, root / "labels", *root.absolute().parents[:2]]
    file = next(filter(None, map(settings_file, near)), None) if path.is_dir() else path
    settings = _settings(file) if file else {}
    subsets = {key: settings[key] for key in ("train", "val", "test") if settings.get(key)}
    if file and file.parent == root and subsets and not image_folder:
        with entry(file):
            pairs = _listed_pairs(root, settings.get("path") or ".", subsets, split)
    else:
        pairs = _found_pairs(root, image_folder, split)
    # A list in the folder itself comes before settings from further up.
    names: Any = (path.is_dir() and _listed_names(near[:2])) or settings.get("names") or _listed_names(near)
    with entry(file):
        names = {int(n): name for n, name in (names.items() if isinstance(names, dict) else enumerate(names))}

    examples = []
    for photo, text in pairs.items():
        size, marks = images.upright_size(photo), []
        for number, line in enumerate(_lines(text) if text else [], 1):
            if line and not line.startswith("#"):
                with entry(f"{text}, line {number}"):
                    marks.append(_mark(line, names, size, has_keypoints="kpt_shape" in settings))
        examples.append(example(photo, marks))
    return examples


def _listed_pairs(root: Path, base: str, subsets: dict[str, Any], split: str | None) -> Pairs:
    """Each subset is folders or lists of images. One without any labels is for predicting, and is left out."""
    bases, pairs = [root / base, root.absolute().parent / base, root], Pairs()
    if split is not None and not (
        subsets := {k: v for k, v in subsets.items() if split == k or split in re.findall(r"[\w-]+", str(v))}
    ):
        raise ValueError(f"it has no split {split!r}: give train, val or test")
    for key, places in subsets.items():
        photos: list[Path] = []
        for place in [places] if isinstance(places, str) else places:
            # Roboflow writes ../train/images for a folder beside the file.
            found = next(
                (each for b in bases for each in (b / place.removeprefix("../"), b / place) if each.exists()), None
            )
            if found is None and key == "train":
                raise ValueError(f"there is no {place} in {bases[0]}: correct it, or give the labels' folder")
            if found and found.is_dir():
                photos += map(Path, images.find(str(found)))
            elif found:
                photos += [found.parent / line for line in _lines(found) if line]
        texts = {photo: _text_beside(photo) for photo in photos}
        pairs |= texts if any(texts.values()) else {}
    return pairs


def _text_beside(photo: Path) -> Path | None:
    before, images_folder, after = photo.absolute().as_posix().rpartition("/images/")
    candidates = [Path(f"{before}/labels/{after}") if images_folder else photo, photo]
    return next((text for each in candidates if (text := each.with_suffix(".txt")).is_file()), None)


def _found_pairs(root: Path, image_folder: Path | None, split: str | None) -> Pairs:
    texts = {_key(path, root): path for path in files(root, ".txt")}
    beside = Path(*("images" if part == "labels" else part for part in root.absolute().parts))
    for folder in (
        [image_folder] if image_folder else [root / "images", root, beside, root.absolute().parent / "images"]
    ):
        if photos := {
            Path(source): _key(Path(source), folder) for source in images.find(str(folder)) if folder.is_dir()
        }:
            break
    else:
        raise ValueError(f"there are no images in or beside {root}: name their folder with --images")
    for key in sorted(texts.keys() - set(photos.values())):
        if re.match(rb"\W*\d+[\s,;]+[\d.]+[\s,;]+[\d.]", texts[key].read_bytes()):  # and not names, a list or a licence
            raise ValueError(f"{texts[key]} has no image in {folder}: add it, or name the folder with --images")
    unlabelled = {"runs", "test"} - {key[0] for key in texts if len(key) > 1}  # predictions, and photos to predict on
    chosen = {photo: key for photo, key in photos.items() if key[0] not in unlabelled or len(key) == 1}
    return {photo: texts.get(key) for photo, key in chosen.items() if split is None or split in key[:-1]}


def _key(path: Path, root: Path) -> tuple[str, ...]:
    """What an image and its labels have in common: images/val/a.jpg goes with labels/val/a.txt."""
    return *(part for part in path.relative_to(root).parts[:-1] if part not in ("images", "labels")), path.stem


def _lines(path: Path) -> list[str]:
    with entry(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]


def _mark(line: str, names: dict[int, str], size: Size, has_keypoints: bool) -> Mark:
    words = re.split(r"\s*[,;]\s*|\s+", line.strip(",;"))
    if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+\d", line):
        raise ValueError("it has decimal commas: write points")
    kind, *values = map(float, words[:5] if has_keypoints else words)
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"it must be a class, x, y, width and height, or a class and an outline, not {line!r}")
    if not all(-0.5 <= value <= 1.5 for value in values) or (len(values) == 4 and min(values[2:]) < 0):
        raise ValueError(f"positions must be shares of the image's size, in 0..1, not {line!r}")
    if not kind.is_integer() or kind < 0 or (names and kind not in names):
        raise ValueError(f"there is no class {words[0]}: classes count from 0, in the order of their names")
    points = np.reshape(values, (-1, 2)) * size[::-1]
    points = points[0] + points[1] * [[-0.5], [0.5]] if len(points) == 2 else points
    check_box(box := (*points.min(axis=0), *points.max(axis=0)), size)
    return box, names.get(int(kind), str(int(kind))), False


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: {error}") from error
    return settings if isinstance(settings, dict) else {}


def _listed_names(folders: list[Path]) -> list[str]:
    found = (
        path
        for folder in folders
        for name in ("*.names", "classes.txt", "labels.txt")
        for path in sorted(folder.glob(name))
    )
    return next(([*filter(None, _lines(path))] for path in found), [])
