"""`gpuhog detect`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any, TextIO

import click
from tqdm import tqdm

from gpuhog.backends import usable_threads
from gpuhog.batch import Drawings, Input, detect_files, list_inputs
from gpuhog.cli.options import device_options, usage_errors
from gpuhog.detection import Detector

_FEW_FILES = 8
"""A CPU has done this many before a GPU has started."""

_SOME_FAILED = 3


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--model", default="person", show_default=True, help="A built-in model, a model file or an OpenCV file.")
@click.option("--threshold", type=float, help="The lowest score to report. Lower finds more, and more that is false.")
@click.option("--min-size", type=float, metavar="PX", help="The height of the smallest object. Smaller is slower.")
@click.option("--max-size", type=float, metavar="PX", help="The height of the largest object.")
@click.option("--scale-step", type=float, help="The ratio between the sizes that are tried.")
@click.option("--stride", type=int, metavar="PX", help="The step between windows.")
@click.option("--overlap", type=float, help="Boxes are one object if more than this share of the smaller is covered.")
@click.option("--value-range", type=(float, float), metavar="BLACK WHITE", help="Pixel values, for unusual files.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this .jsonl file.")
@click.option("--draw", type=click.Path(file_okay=False, path_type=Path), help="Save pictures with the boxes here.")
@click.option("--overwrite", is_flag=True, help="Replace earlier results. Inputs are never replaced.")
@device_options
def detect(
    inputs: tuple[str, ...], model: str, output: Path | None, draw: Path | None, overwrite: bool, **options: Any
) -> None:
    """Find objects in image files and folders, and print a line of JSON for each image.

    Settings that are left out take the model's defaults. The exit status is 3 if some inputs could not be read.
    """
    detector = Detector.load(model)
    with usage_errors():
        detector = detector.replace(**options)
        if output and output.suffix.lower() not in (".jsonl", ".ndjson"):
            raise ValueError(f"results are JSON Lines: name the file {output.stem}.jsonl")
    files = list_inputs(inputs, draw)
    if not files:
        raise ValueError(f"there are no image files in {', '.join(inputs)}")
    search = detector.search(small_job=len(files) <= _FEW_FILES)
    drawings = Drawings(draw, files, overwrite) if draw else None

    failures = 0
    with _open(output, files, overwrite) as stream, tqdm(total=len(files), unit="file", delay=1, disable=None) as bar:
        for outcome in detect_files(search, (file.source for file in files), usable_threads(detector.threads)):
            print(json.dumps(outcome.record()), file=stream, flush=True)
            if drawings:
                drawings.write(outcome)
            if outcome.error:
                failures += 1
                bar.write(f"{click.format_filename(outcome.source)!r}: {outcome.error}", sys.stderr)
            bar.update(not outcome.frame)
    sys.exit(_SOME_FAILED if failures else 0)


def _open(output: Path | None, files: list[Input], overwrite: bool) -> contextlib.AbstractContextManager[TextIO]:
    if output is None:
        return contextlib.nullcontext(sys.stdout)
    if output.exists():
        if any(Path(file.source).resolve() == output.resolve() for file in files):
            raise FileExistsError(f"{output} is an input: choose another name")
        if not overwrite:
            raise FileExistsError(f"{output} exists: choose another name, or add --overwrite")
    return output.open("w", encoding="utf-8", newline="\n")
