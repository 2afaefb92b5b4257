"""What describes a YOLO data set: Ultralytics' data.yaml, or a list of the classes' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuhog.io import documents
from gpuhog.io.annotations.catalogue import role
from gpuhog.io.annotations.values import entry, lines, trimmed

SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 1 << 21
"""The names of 20,000 classes take a third of this."""

_NAME_LISTS = re.compile(r"[^.].*\.(names|labels)|(classes|labels)\.txt", re.IGNORECASE)


@dataclass(frozen=True)
class YoloSettings:
    names: dict[int, str] = field(default_factory=dict)
    base: str = "."  # where the places start from
    places: dict[str, list[str]] = field(default_factory=dict)  # each subset's folders and lists of images
    has_keypoints: bool = False
    from_roboflow: bool = False


def find(folder: Path) -> Path | None:
    """The YAML file in a folder that describes a data set. A run's settings, say, do not."""
    files = [path for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file()]
    for path in sorted(files, key=lambda path: (not path.name.lower().startswith("data"), path.name)):
        if path.stem.lower() == "data" or re.search(rb"""\bnames["']?\s*:""", _start(path)):
            return path
    return None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def read(path: Path) -> YoloSettings:
    with entry(path):
        if len(content := _start(path)) > MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MB for the description of a data set")
        data = documents.parse_yaml(documents.text(content))
        if not isinstance(data, dict):
            raise ValueError("it must have lines such as `train: images/train` and `names: [cat, dog]`")
        fields = {trimmed(key).lower(): value for key, value in data.items() if not _is_empty(value)}
        places = {key: _texts(key, value) for key, value in fields.items() if key.isalnum() and role(key)}
        base = fields.get("path", ".")
        if not isinstance(base, str):
            raise ValueError("path must be one folder")
        return YoloSettings(_names(fields, path), base, places, "kpt_shape" in fields, "roboflow" in fields)


def _is_empty(value: Any) -> bool:
    return not value or value in ("null", "Null", "NULL", "None", "~")


def _texts(key: str, value: Any) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(each, str) for each in texts):
        raise ValueError(f"{key} must be text or a plain list of texts, with nothing nested in it")
    return [trimmed(each) for each in texts]


def _names(fields: dict[str, Any], path: Path) -> dict[int, str]:
    names = fields.get("names", [])
    if isinstance(names, dict):
        if not all(key.strip().isdecimal() for key in names):
            raise ValueError("names must give each class as `0: cat`")
        return dict(zip(map(int, names), _texts("names", list(names.values())), strict=True))
    if isinstance(names, str):
        if not _NAME_LISTS.fullmatch(Path(names).name) or not (path.parent / names).is_file():
            raise ValueError("names must be a list, such as [cat, dog]")
        return _read_names(path.parent / names)
    return dict(enumerate(_texts("names", names)))


def listed_names(folders: Sequence[Path]) -> dict[int, str]:
    """From the first folder with a file such as classes.txt or obj.names."""
    for folder in folders:
        if found := [path for path in folder.glob("*") if _NAME_LISTS.fullmatch(path.name)]:
            return _read_names(min(found, key=lambda path: (path.suffix != ".names", path.name)))
    return {}


def _read_names(path: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, lines(path))))
