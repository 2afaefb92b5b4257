"""From what the user named to a list of files."""

import glob
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.io import folders, images, video
from gpuhog.io.addresses import without_secrets
from gpuhog.io.spelling import from_any_system, portable

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")

_TICKS_NS = (100, 1_000, 10_000_000, 1_000_000_000)
"""What a copy's time may have been cut down to: by NTFS, by some copying tools, by exFAT, and by tar or scp."""


class Input(NamedTuple):
    source: str  # the path as given, joined with the path inside the folder, and `portable`
    folder: str | None  # the one that it was found in

    @property
    def name(self) -> Path:
        """Its path below that folder, or else its own name."""
        inside = Path(self.source).relative_to(self.folder) if self.folder else None
        return inside if inside and ".." not in inside.parts else Path(Path(self.source).name)


class Listing(NamedTuple):
    names: list[str]  # as they were given
    files: list[Input]
    passed_over: Counter[str]  # the other files of the folders and patterns, by suffix

    @property
    def sources(self) -> list[str]:
        return [each.source for each in self.files]


class Stamp(NamedTuple):
    """What tells one version of a file from another."""

    size: int
    modified_ns: int


def same_version(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two stamps, or the first parts of two full ones, agree as far as both file systems can tell."""
    return len(first) == len(second) and first[0] == second[0] and all(map(_same_time, first[1:], second[1:]))


def _same_time(first: int, second: int) -> bool:
    earlier, later = sorted([first, second])
    return earlier == later or any(earlier == later - later % tick for tick in _TICKS_NS)


def full_path(source: str) -> str:
    return os.path.abspath(source)  # noqa: PTH100 (resolving links would cost a call for each part of each path)


def absolute(source: str) -> str:
    """The same for photos/a.jpg and ./photos/a.jpg, and on Windows for PHOTOS\\A.JPG too."""
    return os.path.normcase(full_path(source))


def real_path(source: str) -> str:
    """The same for every name of a file that leads through symbolic links."""
    return os.path.normcase(os.path.realpath(source))


def list_inputs(paths: Any, results: Iterable[Path | None] = ()) -> Listing:
    """Each file, the images in each folder, and what each pattern matches. Subfolders of `results` are left out."""
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    names = [*map(without_secrets, given)]  # an address gets an error record, under this name
    if names != given or any("://" in name for name in names):
        warnings.warn("inputs are files, so no address is opened: read a camera's address as a `stream`", stacklevel=1)
    names = [*map(portable, names)]
    written = [folder.resolve() for folder in results if folder]
    files, others = list[Input](), set[str]()
    for name in names:
        if os.path.isdir(name):  # noqa: PTH112 (it raises for no name)
            folder, found = name, list(_in_folder(name))
        elif glob.escape(name) != name and not os.path.lexists(name):
            folder, found = _fixed_part(name), list(_matches(name))
            if not any(usable for _, usable in found):
                found.append((name, True))  # so that it gets an error record
        else:
            files.append(Input(name, None))
            continue
        for inner in (each for each in written if Path(folder).resolve() in each.parents):
            skipped = Path(folder, inner.relative_to(Path(folder).resolve()))
            found = [(source, usable) for source, usable in found if not Path(source).is_relative_to(skipped)]
        files += [Input(source, folder) for source, usable in found if usable]
        others.update(source for source, usable in found if not usable)
    if not names:
        raise ValueError("the list of inputs is empty")
    if not files:
        raise ValueError(f"there are no image files in {', '.join(names)}; {video.HOW_TO_NAME}")
    if any(video.has_suffix(each.source) for each in files):
        video.require()
    return Listing(names, files, _passed_over(others, files))


def _in_folder(folder: str) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it is an input. A folder that cannot be listed is one, and so gets an error record."""
    return ((portable(path), unlisted or images.has_suffix(path)) for path, unlisted in folders.walk(folder))


def _matches(pattern: str) -> Iterator[tuple[str, bool]]:
    """Videos are inputs too. A folder stands for its images, unless `**` reaches those anyway."""
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 (pathlib takes no absolute pattern)
    for match in sorted(map(portable, matches)):
        if not Path(match).is_dir():
            yield match, images.has_suffix(match) or video.has_suffix(match)
        elif "**" not in pattern:
            yield from _in_folder(match)


def _fixed_part(pattern: str) -> str:
    return next(portable(str(each)) for each in Path(pattern).parents if glob.escape(str(each)) == str(each))


def _passed_over(others: set[str], files: list[Input]) -> Counter[str]:
    if not others:
        return Counter()
    unused = {*map(absolute, others)} - {absolute(each.source) for each in files}
    if videos := sum(map(video.has_suffix, unused)):
        warnings.warn(f"folders give only images, and videos in them were passed over: {videos:,}", stacklevel=1)
    return Counter(path.suffix.lower() for path in map(Path, unused) if path.name.lower() not in _SYSTEM_FILES)


def read_list(path: str) -> list[str]:
    return parse_list(Path(path).read_bytes())


def parse_list(content: bytes) -> list[str]:
    """A name on each line, or between NUL bytes as `find -print0` writes them. Windows puts quotes round them."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError("the list of files is UTF-16: save it as UTF-8")
    text = content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        return [name for name in text.split("\0") if name]
    lines = (line for line in text.replace("\r", "\n").split("\n") if line.strip())
    return [from_any_system(_unwrapped(line)) for line in lines]


def _unwrapped(line: str) -> str:
    """Without spaces and quotes at its ends, unless a file really has that name."""
    bare = line.strip(' \t\N{NO-BREAK SPACE}"')
    is_a_name = line != bare and os.path.lexists(line) and full_path(line) != full_path(bare)  # Windows trims too
    return line if is_a_name else bare


def exists(source: str) -> bool:
    return os.path.exists(source)  # noqa: PTH110 (pathlib raises for a name that is too long)


def is_folder(source: str) -> bool:
    return os.path.isdir(source)  # noqa: PTH112 (as above)


def is_link(source: str) -> bool:
    return Path(source).is_symlink()


def can_open(source: str) -> bool:
    return exists(source) and not is_folder(source) and os.access(source, os.R_OK)


def stamp(source: str | Path) -> Stamp | None:
    """None if the file is out of reach."""
    full = full_stamp(source)
    return Stamp(*full[:2]) if full else None


def full_stamp(source: str | Path) -> list[int] | None:
    """A `stamp`, and then when the file last changed in any way, which unlike the other time no program can set."""
    try:
        status = os.stat(source)  # noqa: PTH116 (for each of millions of inputs, pathlib would take five times as long)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
