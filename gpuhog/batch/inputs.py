"""From what the user named to a list of files."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuhog.io import images


class Input(NamedTuple):
    source: str  # the path as given, joined with the path inside the folder
    folder: str | None  # the one that it was found in

    @property
    def name(self) -> Path:
        return Path(self.source).relative_to(self.folder) if self.folder else Path(Path(self.source).name)


def list_inputs(paths: Iterable[str], results: Path | None = None) -> list[Input]:
    """Each file, and the images in each folder. Those in a subfolder that holds earlier `results` are left out."""
    inputs = []
    for path in paths:
        if not Path(path).is_dir():
            inputs.append(Input(path, None))
            continue
        found = [Input(source, path) for source in images.find(path)]
        if results and Path(path).resolve() in results.resolve().parents:
            inside = results.resolve().relative_to(Path(path).resolve())
            found = [each for each in found if not each.name.is_relative_to(inside)]
        inputs += found
    return inputs
