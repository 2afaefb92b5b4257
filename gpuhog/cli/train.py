"""`gpuhog train`."""

import logging
import re
from pathlib import Path
from typing import Any

import click

from gpuhog import training
from gpuhog.backends import check_device
from gpuhog.cli import options
from gpuhog.cli.datasets import read_and_report
from gpuhog.cli.progress import Bars
from gpuhog.features import HOG
from gpuhog.io.annotations import as_images
from gpuhog.io.inputs import Input
from gpuhog.io.models import dlib_file, opencv_file
from gpuhog.io.outputs import refuse_inputs


@click.command()
@click.argument("annotations", required=False, type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=options.FILE, help="The model file, such as model.safetensors.")
@click.option("--label", multiple=True, metavar="NAME", help="A label to learn; may be repeated.  [default: all]")
@click.option("--positives", type=options.FOLDER, help="A folder of crops with one object each.")
@click.option("--margin", type=options.SHARES, default="0", help="The share of a crop on each side of its object.")
@options.dataset_options
@click.option(
    "--validation",
    type=click.Path(path_type=Path),
    help="Annotations to test on.  [default: some of the images are kept out]",
)
@click.option("--window", type=options.SIZE, help="The window's size.  [default: from the boxes]")
@click.option("--cell", type=int, metavar="PX", help="The side of a cell, with --window.  [default: 8]")
@click.option("--felzenszwalb", is_flag=True, help="Use dlib's descriptor, with --window.")
@click.option("--min-size", type=float, metavar="PX", help="The smallest object to train for.  [default: automatic]")
@click.option(
    "--shapes",
    type=click.IntRange(min=1),
    help="The number of templates for each label, each with its own aspect ratio.  [default: automatic]",
)
@click.option("--tilts", default="0", metavar="DEGREES", help="A template for each tilt, such as -20,0,20.")
@click.option("--rotate", is_flag=True, help="Find objects at any angle, as from above. Boxes stay upright.")
@click.option(
    "--mirror",
    type=click.Choice(["yes", "no", "separate"]),
    help="Learn mirror images too.  [default: yes, unless two labels mirror each other]",
)
@click.option("-C", "c", type=float, help="The SVM's C.  [default: by cross-validation]")
@click.option(
    "--second-stage/--no-second-stage",
    default=None,
    help="Score the best windows again with a small network.  [default: automatic]",
)
@click.option("--memory", type=float, default=2.0, show_default=True, metavar="GB", help="The memory budget.")
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The seed of all random choices."
)
@click.option("--hardest", type=options.PICTURE, help="Save a picture of the hardest negatives.")
@options.range_option
@options.overwrite_option
@options.device_options
def train(
    annotations: Path | None,
    output: Path,
    images: Path | None,
    split: str | None,
    validation: Path | None,
    window: tuple[int, int] | None,
    cell: int | None,
    felzenszwalb: bool,
    tilts: str,
    mirror: str | None,
    c: float | None,
    overwrite: bool,
    **rest: Any,
) -> None:
    """Train a detector on ANNOTATIONS (COCO, VOC, YOLO, CSV, CVAT, LabelMe or dlib), or on crops and backgrounds."""
    with options.usage_errors():
        check_device(rest["device"], rest["threads"])
        if annotations is None and not (rest["positives"] and rest["backgrounds"]):
            raise ValueError("give ANNOTATIONS, or both --positives and --backgrounds")
        if (cell or felzenszwalb) and not window:
            raise ValueError(f"{'--cell' if cell else '--felzenszwalb'} needs --window")
        if opencv_file.has_suffix(output):
            raise ValueError(f"name the model {output.stem}.safetensors; `gpuhog export` makes OpenCV's file from it")
        if dlib_file.has_suffix(output) and felzenszwalb:
            raise ValueError(f"name the model {output.stem}.safetensors; `gpuhog export` makes dlib's file from it")
        make_hog = HOG.felzenszwalb if felzenszwalb else HOG.dalal_triggs
        rest |= {"hog": make_hog(window, cell=8 if cell is None else cell) if window else None, "C": c}
        rest |= {"tilts": [float(word) for word in re.split(r"[,\s]+", tilts.strip())]}
        rest |= {"mirror": {"yes": True, "no": False}.get(str(mirror), mirror)}
    options.check_new(overwrite, output, rest["hardest"])
    examples = read_and_report(annotations, images, split, "train") if annotations else []
    tests = read_and_report(validation, None, None, "evaluate") if validation else None
    read = [
        annotations,
        validation,
        *(each.image for each in [*examples, *(tests or [])]),
        *as_images(rest["positives"]),
        *as_images(rest["backgrounds"]),
    ]
    refuse_inputs([path for path in (output, rest["hardest"]) if path], [Input(str(each), None) for each in read])

    logging.getLogger(training.__name__).setLevel(logging.INFO)
    with Bars(announce=True) as bars:
        detector = training.train(examples, validation=tests, checkpoint=output, progress=bars, **rest)
    settings = detector.settings
    click.echo(
        f"Saved {output}: it finds {', '.join(detector.labels)} from {settings.min_size:g} pixels high, "
        f"at a threshold of {detector.model.query.threshold:g}.",
        err=True,
    )
