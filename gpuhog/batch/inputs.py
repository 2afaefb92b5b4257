"""From what the user named to a list of files."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.io import images, video


class Input(NamedTuple):
    source: str  # the path as given, joined with the path inside the folder
    folder: str | None  # the one that it was found in

    @property
    def name(self) -> Path:
        inside = self.folder and ".." not in Path(self.source).relative_to(self.folder).parts
        return Path(self.source).relative_to(self.folder) if self.folder and inside else Path(Path(self.source).name)


def absolute(source: str) -> str:
    return os.path.abspath(source)  # noqa: PTH100 (resolving links would cost a call for each part of each path)


def list_inputs(paths: Any, results: Iterable[Path | None] = ()) -> list[Input]:
    """Each file, the images in each folder, and what each pattern matches. Subfolders of `results` are left out."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    inputs, written = [], [folder.resolve() for folder in results if folder]
    for name in names:
        if os.path.isdir(name):  # noqa: PTH112 (it raises for no name)
            folder, found = name, list(images.find(name))
        elif glob.escape(name) != name and not os.path.lexists(name):
            folder, found = _fixed_part(name), _matches(name) or [name]
        else:
            inputs.append(Input(name, None))
            continue
        for inner in (each for each in written if Path(folder).resolve() in each.parents):
            skipped = Path(folder, inner.relative_to(Path(folder).resolve()))
            found = [source for source in found if not Path(source).is_relative_to(skipped)]
        inputs += [Input(source, folder) for source in found]
    if not inputs:
        where = ", ".join(names) or "the list"
        raise ValueError(f'there are no image files in {where}; videos are named one by one, or as "FOLDER/*"')
    if any(video.has_suffix(each.source) for each in inputs):
        video.require()
    return inputs


def _matches(pattern: str) -> list[str]:
    """Images and videos. A folder stands for its images, unless `**` reaches those anyway."""
    found = []
    for match in sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207 (pathlib takes no absolute pattern)
        if not Path(match).is_dir():
            found += [match] if images.has_suffix(match) or video.has_suffix(match) else []
        elif "**" not in pattern:
            found += images.find(match)
    return found


def _fixed_part(pattern: str) -> str:
    return next(str(each) for each in Path(pattern).parents if glob.escape(str(each)) == str(each))


def parse_list(content: bytes) -> list[str]:
    """A name on each line, or between NUL bytes as `find -print0` writes them. Windows puts quotes round them."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("the list of files is UTF-16: save it as UTF-8")
    text = content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        return [name for name in text.split("\0") if name]
    lines = (line for line in text.replace("\r", "\n").split("\n") if line.strip())
    return [line if line == line.strip(' \t"') or os.path.lexists(line) else line.strip(' \t"') for line in lines]
