"""The names of drawn images, drawn videos and crops."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from gpuhog.io.inputs import Input, absolute
from gpuhog.io.outputs import refuse_inputs
from gpuhog.io.results.records import Record

_PART = re.compile(r"(_frame\d+)?(_\d+)?\.png$")


class PictureFolder:
    """Gives each input a name of its own. Before any work, refuses to replace an input or, unasked, anything else."""

    def __init__(self, path: Path, inputs: Sequence[Input], overwrite: bool) -> None:
        self.path, self._names, taken = path, dict[str, Path](), set[str]()
        numbers: dict[Path, Iterator[int]] = {}
        for each in inputs:
            name = wanted = _shortened(each.name)
            source = absolute(each.source)  # a resumed job's records may spell it otherwise
            while source not in self._names and str(name).casefold() in taken:  # some file systems ignore case
                name = wanted.with_stem(f"{wanted.stem}-{next(numbers.setdefault(wanted, count(2)))}")
            taken.add(str(self._names.setdefault(source, name)).casefold())

        ours = [file for file in path.rglob("*") if file.is_file() and not taken.isdisjoint(self._origins(file))]
        refuse_inputs(ours, inputs)
        if ours and not overwrite:
            raise FileExistsError(f"{ours[0]} exists: choose another folder, or add overwrite=True")
        self._earlier = ours

    def __contains__(self, source: str) -> bool:
        return absolute(source) in self._names

    def make(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def remove_earlier_crops(self) -> None:
        """A new run may find fewer objects."""
        for file in self._earlier:
            if re.search(r"\.\w+(_frame\d+)?_\d+\.png$", file.name):
                file.unlink(missing_ok=True)

    def remove_pictures_of(self, sources: Sequence[str]) -> None:
        names = {str(self._names[absolute(source)]).casefold() for source in sources}
        for file in self._earlier if names else []:
            if not names.isdisjoint(self._origins(file)):
                file.unlink(missing_ok=True)

    def _origins(self, file: Path) -> list[str]:
        """The names of the inputs that a file could have been made from."""
        name = str(file.relative_to(self.path)).casefold()
        return [name, _PART.sub("", name), name.removesuffix(".mp4")]

    def picture(self, record: Record, crop: int | None = None) -> Path:
        name = self._names[absolute(record["source"])]
        part = f"_frame{record['frame']}" if "frame" in record else ""
        part += "" if crop is None else f"_{crop}"
        keeps_its_name = not part and name.suffix.lower() in (".jpg", ".jpeg", ".png")
        return self.path / (name if keeps_its_name else f"{name}{part}.png")

    def video(self, source: str) -> Path:
        return self.path / f"{self._names[absolute(source)]}.mp4"


def _shortened(name: Path) -> Path:
    """With room for a number within a file system's 255 bytes."""
    stem = os.fsencode(name.stem)
    return name if len(stem) <= 200 else name.with_stem(stem[:200].decode(errors="ignore"))
