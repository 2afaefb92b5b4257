"""A folder of pictures with the boxes drawn in."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from gpuhog.batch.files import Outcome
from gpuhog.batch.inputs import Input
from gpuhog.io import images


class Drawings:
    """Gives each input its own file. Before any work, refuses to replace an input or, unasked, anything else."""

    def __init__(self, folder: Path, inputs: Sequence[Input], overwrite: bool) -> None:
        self._overwrite, self._taken = overwrite, set[str]()
        self._inputs = {Path(each.source).resolve() for each in inputs}
        self._paths = {each.source: self._claim(folder / _picture_name(each.name)) for each in dict.fromkeys(inputs)}
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, outcome: Outcome) -> None:
        if outcome.job is None or outcome.found is None:
            return
        path = self._paths[outcome.source]
        if outcome.frame:
            path = self._claim(path.with_stem(f"{path.stem}-frame{outcome.frame}"))
        images.write(path, outcome.found.draw(outcome.job.image))

    def _claim(self, wanted: Path) -> Path:
        """`wanted`, or that with a number if another input has it. Some file systems ignore case."""
        names = (wanted.with_stem(f"{wanted.stem}-{n}") if n > 1 else wanted for n in count(1))
        path = next(name for name in names if str(name).casefold() not in self._taken)
        if path.resolve() in self._inputs:
            raise FileExistsError(f"{path} is an input: draw into another folder")
        if path.exists() and not self._overwrite:
            raise FileExistsError(f"{path} exists: draw into another folder, or add --overwrite")
        self._taken.add(str(path).casefold())
        return path


def _picture_name(name: Path) -> Path:
    return name if name.suffix.lower() in (".jpg", ".jpeg", ".png") else Path(f"{name}.png")
