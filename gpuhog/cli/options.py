"""Options that several commands share."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from gpuhog.cli.messages import with_flags
from gpuhog.detection import Detector
from gpuhog.io import outputs
from gpuhog.io.inputs import parse_list, read_list

Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), help="The number of CPU threads.  [default: all cores]"
)
device_options = _together(
    click.option(
        "--device",
        default="auto",
        show_default=True,
        help="The back end, such as cpu, cuda, cuda:1, cuda:all or numpy.",
    ),
    threads_option,
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace earlier results. Inputs are never replaced.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
range_option = click.option(
    "--value-range",
    type=(float, float),
    metavar="BLACK WHITE",
    help="The pixel values of black and white, such as 0 4095.  [default: automatic]",
)
input_options = _together(
    click.argument("inputs", nargs=-1, metavar="INPUT..."),
    click.option(
        "--list", "--from-file", "lists", multiple=True, metavar="FILE", help="A text file with an input on each line."
    ),
    click.option("--frame-step", type=click.IntRange(min=1), default=1, metavar="N", help="Take every Nth frame."),
)
detector_options = _together(
    click.option(
        "--model",
        default="person",
        show_default=True,
        help="person, pedestrian, face, dlib, or a model file from gpuhog, OpenCV or dlib.",
    ),
    click.option(
        "--threshold",
        multiple=True,
        metavar="[LABEL=]SCORE",
        help="The lowest score to report. Lower finds more, and more that is false. May be repeated for other labels.",
    ),
    click.option("--labels", multiple=True, metavar="NAMES", help="Search for only these, such as open,short."),
    click.option("--min-size", type=float, metavar="PX", help="The height of the smallest object. Smaller is slower."),
    click.option("--max-size", type=float, metavar="PX", help="The height of the largest object."),
    click.option("--scale-step", type=float, help="The ratio between the sizes that are tried."),
    click.option(
        "--stride", type=int, metavar="PX", help="The step between windows. Larger is faster, and misses more."
    ),
    click.option(
        "--overlap",
        type=float,
        help="Of two boxes that share more than this part of the smaller one, keep only the better.",
    ),
    click.option("--refine/--no-refine", default=None, help="Apply the model's box regression and second stage."),
    range_option,
)
output_options = _together(
    click.option("-o", "--output", type=FILE, help="A .jsonl, .csv or COCO .json file.  [default: standard output]"),
    click.option("--counts", type=FILE, help="A .csv file for the number of objects in each image."),
    click.option("--draw", type=FOLDER, help="A folder for copies of the images and videos with their boxes drawn."),
    click.option("--crops", type=FOLDER, help="A folder for a crop of each object."),
    click.option("--coco-ids", type=FILE, help="COCO annotations, whose ids the COCO results use."),
    overwrite_option,
)
dataset_options = _together(
    click.option("--images", type=FOLDER, help="The images' folder, if it is not where the format usually has it."),
    click.option(
        "--split",
        metavar="NAME",
        help="A subset, several as in train+val, or all. By default, training takes train, "
        "and evaluation takes val or else test.",
    ),
    click.option("--backgrounds", type=FOLDER, help="A folder of photos without the object."),
)


def configured(detector: Detector, threshold: tuple[str, ...], labels: tuple[str, ...], **settings: Any) -> Detector:
    """With the values of `detector_options`. Both of these take lists with commas, and may be repeated."""
    names = [name for given in labels for name in ([given] if given in detector.labels else given.split(","))]
    scores: dict[str, float] = {}  # that of "" is for all the other labels
    for given in threshold:
        parts = [given] if given.rpartition("=")[0] in detector.labels else given.split(",")
        for label, _, text in (part.rpartition("=") for part in parts):
            score = _score(text)
            if label in scores and scores[label] != score:
                raise ValueError(f"--threshold takes one value, and was given {scores[label]:g} and {text}: choose one")
            scores[label] = score
    detector = detector.replace(threshold=scores.pop("", None), labels=names or None, **settings)
    return detector.replace(threshold=scores or None)


def _score(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is no number: write --threshold 0.1, or --threshold LABEL=0.1") from None


def named_inputs(inputs: tuple[str, ...], lists: tuple[str, ...]) -> list[str]:
    """The arguments and the lines of the lists. `-` stands for the lines of standard input."""
    if not inputs and not lists:
        raise click.UsageError("name some files, folders or patterns, or a list of them with --list")
    names = []
    for name in inputs:
        names += parse_list(sys.stdin.buffer.read()) if name == "-" else [name]
    for name in lists:
        names += parse_list(sys.stdin.buffer.read()) if name == "-" else read_list(name)
    return names


def check_new(overwrite: bool, *paths: Path | None) -> None:
    """Make sure that results can be written and will replace nothing unasked. Other jobs are kept from them."""
    results = [path for path in paths if path]
    if len({path.resolve() for path in results}) < len(results):
        raise click.UsageError("two results cannot share a file")
    click.get_current_context().with_resource(outputs.reserved(results, overwrite))


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Report a `ValueError` as wrong usage, with exit status 2."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(with_flags(error)) from error


class _Pair(click.ParamType):
    name = "HEIGHTxWIDTH"

    def __init__(self, kind: type, example: str) -> None:
        self.kind, self.example = kind, example

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name  # click would put its x in upper case

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, Any]:
        try:
            first, *rest = map(self.kind, re.split(r"\s*[xX,]\s*|\s+", str(value).strip()))
            [second] = rest or [first]
        except ValueError:
            self.fail(f"{value!r} is not one number or two: write {self.example}", param, ctx)
        return first, second


class _PicturePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if Path(value).suffix.lower() not in (".png", ".jpg", ".jpeg"):
            self.fail("a picture's name must end in .png or .jpg", param, ctx)
        return super().convert(value, param, ctx)


PICTURE = _PicturePath(dir_okay=False, path_type=Path)
SIZE = _Pair(int, "128x64, or 64 for a square")
SHARES = _Pair(float, "0.2, or 0.2x0.3")
