"""Finding the files that annotations name, which were often written on another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from gpuhog.io import images
from gpuhog.io.annotations.values import trimmed
from gpuhog.io.folders import walk as walk_names

IMAGE_FOLDERS = ("JPEGImages", "images", "imgs", "img", "data")
"""What data sets call the folder of their images."""

_LABEL_FOLDERS = ("annotations", "labels")
NAME_THE_FOLDER = "add it, or name the images' folder with images="


def folded(name: str) -> str:
    """Windows and macOS take names for the same if they differ only in letter case, or in how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def written_path(name: str) -> PurePosixPath:
    return PurePosixPath(trimmed(name).replace("\\", "/"))


def is_absolute(path: PurePosixPath) -> bool:
    return path.is_absolute() or PureWindowsPath(str(path)).is_absolute()


def walk(folder: Path) -> Iterator[Path]:
    """The files at any depth, by name, without hidden ones, and without what macOS adds to an archive."""
    for name, is_unlisted in walk_names(str(folder)):
        path = Path(name)
        if is_unlisted and path.name != "lost+found":
            raise PermissionError(f"the folder {path} cannot be listed, and may hold labels: allow it to be read")
        if not is_unlisted and "__MACOSX" not in name.removeprefix(str(folder)):
            yield path


def parent(folder: Path) -> Path:
    """The folder above. `Path.parent` is wrong for "." and for a path that ends in ".."."""
    return folder.resolve().parent if folder.name in ("", "..") else folder.parent


class Finder:
    """Lists each folder once. `image_folder` is the one that the user named, which replaces the usual places."""

    def __init__(self, image_folder: Path | None = None) -> None:
        self.image_folder = image_folder
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._images: dict[Path, dict[str, list[Path]]] = {}
        self._first_names: dict[tuple[Path, Path], PurePosixPath] = {}

    def find(self, folder: Path, path: str | PurePosixPath) -> Path | None:
        """`folder / path`, or what differs from it only in letter case."""
        if os.path.exists(folder / path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            return folder / path
        for name in PurePosixPath(path).parts:
            spellings = [name] if name in ("/", "..") else self._listing(folder).get(folded(name), [])
            if not spellings:
                return None
            if len(spellings) > 1 and name not in spellings:
                raise ValueError(f"{folder / name} could be {' or '.join(spellings)}: rename one of them")
            folder /= name if name in spellings else spellings[0]
        return folder if folder.exists() else None

    def images_called(self, folder: Path, stem: str) -> list[Path]:
        """The images with this base name and any suffix. Letter case counts only where it tells images apart."""
        if folder not in self._images:
            self._images[folder] = defaultdict(list)
            for spellings in self._listing(folder).values():
                for name in filter(images.has_suffix, spellings):
                    self._images[folder][folded(Path(name).stem)].append(folder / name)
        found = self._images[folder].get(folded(stem), [])
        return [image for image in found if image.stem == stem] or found

    def locate(self, name: str, folders: Sequence[Path], document: Path) -> Path:
        """The image that a `document` of many images calls `name`. Two of its names may not lead to one image."""
        if not isinstance(name, str) or not trimmed(name):
            raise ValueError("the image has no file name")
        path = written_path(name)
        image = self._search(path, folders)
        if image is None:
            raise ValueError(f"the image {name} is not in {folders[0]}: {NAME_THE_FOLDER}")
        first = self._first_names.setdefault((document, image), path)
        if folded(str(first)) != folded(str(path)):
            raise ValueError(f"the images {first} and {path} cannot both be {image}: put each at its own path")
        return image

    def folders_for_all(self, document: Path, subset: str = "") -> list[Path]:
        """Where a file of many images has them: annotations/instances_val2017.json goes with images/val2017/."""
        here, above = document.parent, parent(document.parent)
        subsets = [subset] if subset else [*reversed(re.split(r"[_.\s-]+", document.stem)), document.stem]
        subsets = [name for name in subsets if name and folded(name) not in _LABEL_FOLDERS]
        if self.image_folder:
            return [self.image_folder, *self._folders(self.image_folder, subsets)]
        of_subsets = [f"{name}/{folder}" for name in subsets for folder in IMAGE_FOLDERS]
        of_subsets += [f"{folder}/{name}" for name in subsets for folder in IMAGE_FOLDERS]
        places = [*of_subsets, *subsets, *IMAGE_FOLDERS]
        return [here, *self._folders(here, places), *self._folders(above, places), above]

    def folders_for_one(self, folder: Path, root: Path) -> list[Path]:
        """Where the images are for a `folder` with a file for each: Annotations/val/ goes with JPEGImages/val/."""
        inner = folder.relative_to(root)
        label_folders = [root / each for each in (inner, *inner.parents)]
        if self.image_folder:
            places = [folder.relative_to(each).as_posix() for each in reversed(label_folders)]
            return self._folders(self.image_folder, places) or [self.image_folder]
        found = [folder]
        for each in label_folders:
            below = folder.relative_to(each).as_posix()
            found += self._folders(parent(each), [f"{name}/{below}" for name in IMAGE_FOLDERS])
        if folded(parent(root).name) in _LABEL_FOLDERS:
            below = (root.resolve().name / inner).as_posix()
            found += self._folders(parent(parent(root)), [f"{name}/{below}" for name in IMAGE_FOLDERS])
        return found + self._folders(folder, IMAGE_FOLDERS)

    def image_for(self, document: Path, stated: str, folders: Sequence[Path]) -> Path:
        """The image of a file that labels only one, and calls it `stated`.

        That name goes stale when a pair of files is renamed. So an image with the file's own name comes first, and the
        stated folder and name tell it from others of that name, such as its mask.
        """
        path = written_path(stated)
        own_stem = Path(document.stem).stem if images.has_suffix(document.stem) else document.stem  # a.jpg.xml
        states_folder = len(path.parts) > 1 and not is_absolute(path) and not self.image_folder
        for home in self._folders(document.parent, [str(path.parent)]) if states_folder else []:
            if self.find(home, path.name) or self.images_called(home, own_stem):
                folders, path = [home], PurePosixPath(path.name)
        namesakes = [image for folder in folders for image in self.images_called(folder, own_stem)]
        for image in namesakes:
            if folded(image.name) == folded(path.name):
                return image
        of_stated_type = [image for image in namesakes if folded(image.suffix) == folded(path.suffix)]
        if of_stated_type:
            return of_stated_type[0]
        elsewhere = [] if self.image_folder else [parent(document.parent)]
        named = self._search(path, [*folders, *elsewhere]) if path.name else None
        if named and not (namesakes and self._has_other_document(named, document)):
            return named
        if states_folder:  # what lies beside the file, and is of another type, may well be the mask
            namesakes = [image for image in namesakes if image.parent != document.parent]
        if not namesakes:
            raise ValueError(f"the image {stated or own_stem} is not in {folders[0]}: {NAME_THE_FOLDER}")
        return _only([image for image in namesakes if image.parent == namesakes[0].parent])

    def _has_other_document(self, image: Path, document: Path) -> bool:
        is_namesake = folded(document.stem) in (folded(image.stem), folded(image.name))
        return not is_namesake and self.find(document.parent, image.stem + document.suffix) is not None

    def _search(self, path: PurePosixPath, folders: Sequence[Path]) -> Path | None:
        """The path as it is written, or else as much of its end as can be found."""
        for start in range(len(path.parts)):
            end = PurePosixPath(*path.parts[start:])
            homes = [home for folder in folders if (home := self.find(folder, end.parent)) and home.is_dir()]
            for home in homes:
                if (file := self.find(home, end.name)) and file.is_file():
                    return file
                if not images.has_suffix(end.name) and (found := self.images_called(home, end.name)):
                    return _only(found)
            if homes and not is_absolute(end) and folded(end.parent.name) not in ("..", *map(folded, IMAGE_FOLDERS)):
                break  # its own folder lacks it, so a file of that name in another is another photo
        return None

    def _folders(self, folder: Path, places: Iterable[str]) -> list[Path]:
        return [found for place in places if (found := self.find(folder, place)) and found.is_dir()]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        """The names in a folder, by their folded form."""
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for name in sorted(os.listdir(folder)):  # noqa: PTH208
                    self._listings[folder][folded(name)].append(name)
        return self._listings[folder]


def _only(found: list[Path]) -> Path:
    if len(found) > 1:
        raise ValueError(f"the image could be {found[0]} or {found[1]}: state its whole name, or move one away")
    return found[0]
