"""Writing a COCO or YOLO data set, as labelling tools import it."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import ExifTags, Image

from gpuhog import stopping
from gpuhog.boxes import Boxes, centres, sides
from gpuhog.errors import Size
from gpuhog.io import atomic, claims, documents, images
from gpuhog.io.annotations.example import UNLABELLED
from gpuhog.io.annotations.finder import folded, walk, written_path
from gpuhog.io.annotations.values import clean_label, entry
from gpuhog.io.images import metadata

_MANIFEST = ".gpuhog-files.json"
"""Lists the files that were written into a folder, which are the only ones that may later be replaced."""

_LONGEST_STEM = 200
"""In bytes, which leaves room for a number and a suffix within a file system's 255."""

_DEVICE_NAME = re.compile(r"^(aux|con|nul|prn|(com|lpt)[\d¹²³])(?= *(\.|$))", re.IGNORECASE)
"""Windows takes these for devices, whatever suffix follows."""


class Item(NamedTuple):
    """One image of the data set."""

    name: Path  # what a copy of it is called, if that name is free
    size: Size
    boxes: Boxes
    labels: Sequence[str]
    content: Path | Image.Image  # a file must be one that `is_plain`


class _Placed(NamedTuple):
    file: Path  # from the data set's folder
    size: Size
    boxes: Boxes
    classes: list[int]


def is_plain(path: Path) -> bool:
    """Whether every tool shows the file as gpuhog saw it: an 8-bit JPEG or PNG, opaque and with no EXIF turn."""
    if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
        with suppress(OSError, SyntaxError), Image.open(path, formats=["JPEG", "PNG"]) as image:
            is_deep = image.format == "PNG" and "16" in str(image.tile[0].args)
            is_simple = image.mode in ("L", "RGB") and not (is_deep or image.has_transparency_data)
            is_single = not getattr(image, "is_animated", False)
            return is_simple and is_single and image.getexif().get(ExifTags.Base.Orientation, 1) in (0, 1)
    return False


class DatasetWriter:
    """COCO if `path` ends in .json, and otherwise a YOLO folder. What stands in the way is refused at once."""

    def __init__(self, path: Path, labels: Iterable[str], sources: Iterable[str], overwrite: bool) -> None:
        self.path, self.is_coco = path, path.suffix.lower() == ".json"
        self.classes = list(dict.fromkeys(map(_class_name, labels)))
        self.root = path.parent if self.is_coco else path
        self.image_folder = Path(f"{path.stem}_images" if self.is_coco else "images")
        self.manifest = self.root / self.image_folder / _MANIFEST if self.is_coco else self.root / _MANIFEST
        self._taken = {"classes"}  # the stems in use; classes.txt lies among the labels
        self._numbers: dict[str, Iterator[int]] = {}
        if not self.is_coco and (path.is_file() or path.suffix.lower() in (".yaml", ".yml", ".xml", ".csv", ".txt")):
            raise ValueError(f"{path} must be a .json file, for COCO, or a folder, for YOLO")
        if self.is_coco and path.exists() and not _is_our_coco(path):
            raise FileExistsError(f"{path} exists, and gpuhog did not write it: choose another name")
        if self.is_coco and path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists: choose another name, or add overwrite=True")
        self._in_place: dict[Path, Path] = {}
        self._earlier = self._replaceable({Path(source).resolve() for source in sources}, overwrite)

    def _replaceable(self, sources: set[Path], overwrite: bool) -> list[Path]:
        """The files of an earlier run. Anything else among them would be taken for part of the data set."""
        folders = [self.root / self.image_folder, *([] if self.is_coco else [self.root / "labels"])]
        present = [file for folder in folders if folder.exists() for file in walk(folder)]
        if not self.is_coco and (self.root / "data.yaml").exists():
            present.append(self.root / "data.yaml")
        with entry(self.manifest):
            written = set(documents.parse_json(self.manifest.read_bytes())) if self.manifest.exists() else set()
        earlier = [self.manifest] if self.manifest.exists() else []
        for file in present:
            if file.resolve() in sources:
                if file.parent != folders[0] or not is_plain(file) or folded(file.stem) in self._taken:
                    raise FileExistsError(f"{file} is an input that cannot stay as it is: write somewhere else")
                self._taken.add(folded(file.stem))
                self._in_place[file.resolve()] = file.relative_to(self.root)
            elif file.relative_to(self.root).as_posix() not in written:
                raise FileExistsError(f"{file} exists, and gpuhog did not write it: choose another name")
            elif overwrite:
                earlier.append(file)
            else:
                raise FileExistsError(f"{file} exists: choose another name, or add overwrite=True")
        return earlier

    def write(self, items: Iterable[Item]) -> None:
        """An earlier data set, which someone may have corrected, stays until the new one is whole."""
        self.root.mkdir(parents=True, exist_ok=True)
        main_file = self.path if self.is_coco else self.root / "data.yaml"
        with claims.claimed(main_file), _work_folder(self.root, main_file) as folder:
            stage = folder / "new"
            (stage / self.image_folder).mkdir(parents=True)
            placed = [self._place(item, stage) for item in items]
            if not placed:
                raise ValueError("the results have no image that could be read, so there is no data set to write")
            if self.is_coco:
                text = json.dumps({"info": _coco_info(self.path)} | _coco(placed, self.classes)) + "\n"
            else:
                _write_yolo_labels(stage, placed, self.classes)
                text = _yolo_settings(self.classes)
            with atomic.writing(main_file, renaming=self._exchanged(stage, folder / "old")) as file:
                file.write(text.encode())

    def _place(self, item: Item, stage: Path) -> _Placed:
        file = self._where_it_lies(item.content) if isinstance(item.content, Path) else None
        if file is None:
            file = self.image_folder / f"{self._free_stem(item.name.stem)}{item.name.suffix}"
            if isinstance(item.content, Path):
                (stage / file).write_bytes(metadata.stripped(item.content.read_bytes()))
            else:
                images.write(stage / file, item.content)
        # Trainers refuse a box that reaches past its image.
        boxes = np.clip(item.boxes, 0, np.tile(item.size[::-1], 2))
        has_area = (sides(boxes) > 0).all(axis=1)
        classes = [self.classes.index(_class_name(item.labels[n])) for n in np.flatnonzero(has_area).tolist()]
        return _Placed(file, item.size, boxes[has_area], classes)

    def _where_it_lies(self, source: Path) -> Path | None:
        """For an image that needs no copy. COCO's readers follow any path that stays inside the file's folder."""
        source, root = source.resolve(), self.root.resolve()
        if self.is_coco and source.is_relative_to(root):
            name = source.relative_to(root).as_posix()
            if name.isprintable() and str(written_path(name)) == name:
                return Path(name)
        return self._in_place.get(source)

    def _free_stem(self, wanted: str) -> str:
        """One that every system allows, and no other image has, since YOLO's text files go by the stem."""
        wanted = os.fsencode(re.sub(r"^\.|[^\w .,()+-]", "_", wanted))[:_LONGEST_STEM].decode(errors="ignore")
        stem = wanted = _DEVICE_NAME.sub(r"_\g<0>", wanted)
        while folded(stem) in self._taken:
            stem = f"{wanted}-{next(self._numbers.setdefault(wanted, count(2)))}"
        self._taken.add(folded(stem))
        return stem

    @contextmanager
    def _exchanged(self, stage: Path, aside: Path) -> Iterator[None]:
        """Moves the earlier files aside and the staged ones in. If that or the block fails, all are moved back."""
        names = [file.relative_to(stage).as_posix() for file in walk(stage)]
        if names:
            manifest = self.manifest.relative_to(self.root).as_posix()
            (stage / manifest).write_text(
                json.dumps(names if self.is_coco else [*names, "data.yaml"]), encoding="utf-8"
            )
            names.insert(0, manifest)
        moves = [(file, aside / file.relative_to(self.root)) for file in self._earlier]
        moves += [(stage / name, self.root / name) for name in names]
        with stopping.held(), ExitStack() as undo:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                undo.callback(_move_back, source, target)  # first, so that no Ctrl-C can come between the two
                shutil.move(source, target)
            yield
            undo.pop_all()


@contextmanager
def _work_folder(root: Path, main_file: Path) -> Iterator[Path]:
    """Its name is the same in every run, so that the next one removes what a killed run has left."""
    folder = root / claims.unfinished(main_file).stem
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
    finally:
        with stopping.held():
            shutil.rmtree(folder, ignore_errors=True)


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        shutil.move(target, source)


def _class_name(label: str) -> str:
    return clean_label(label) or UNLABELLED


def _coco_info(path: Path) -> dict[str, str]:
    """It names the file, since a copy under another name is the user's own."""
    return {"description": f"{path.name}, written by gpuhog convert"}


def _is_our_coco(path: Path) -> bool:
    with suppress(ValueError):
        data = documents.parse_json(path.read_bytes())
        return isinstance(data, dict) and data.get("info") == _coco_info(path)
    return False


def _coco(placed: Sequence[_Placed], classes: Sequence[str]) -> dict[str, Any]:
    """Ids count from 1, which CVAT needs."""
    photos, objects = [], list[dict[str, Any]]()
    for image_id, (file, (height, width), boxes, kinds) in enumerate(placed, 1):
        photos.append({"id": image_id, "file_name": file.as_posix(), "width": width, "height": height})
        for bbox, kind in zip(np.hstack([boxes[:, :2], sides(boxes)]).round(3).tolist(), kinds, strict=True):
            ids = {"id": len(objects) + 1, "image_id": image_id, "category_id": kind + 1}
            objects.append(ids | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 3), "iscrowd": 0, "segmentation": []})
    categories = [{"id": n, "name": name, "supercategory": ""} for n, name in enumerate(classes, 1)]
    return {"licenses": [], "categories": categories, "images": photos, "annotations": objects}


def _write_yolo_labels(root: Path, placed: Sequence[_Placed], classes: list[str]) -> None:
    labels = root / "labels"
    labels.mkdir()
    for file, size, boxes, kinds in placed:
        shares = np.hstack([centres(boxes), sides(boxes)]) / np.tile(size[::-1], 2)
        lines = [f"{kind} {x:.7f} {y:.7f} {w:.7f} {h:.7f}\n" for kind, (x, y, w, h) in zip(kinds, shares, strict=True)]
        (labels / f"{file.stem}.txt").write_text("".join(lines), encoding="utf-8", newline="\n")
    names = "".join(f"{name}\n" for name in classes)
    (labels / "classes.txt").write_text(names, encoding="utf-8", newline="\n")  # for labelImg


def _yolo_settings(classes: list[str]) -> str:
    """With no val, a trainer asks for one. If the same images were named, it would measure on what it has learned."""
    advice = "# To evaluate, move some files to val/images and val/labels, and add the line\n# val: val/images\n"
    settings = {"train": "images", "nc": len(classes), "names": classes}
    return advice + yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
