"""`gpuhog convert`."""

import sys
from pathlib import Path
from typing import Any

import click

from gpuhog import batch
from gpuhog.batch.outputs import Outputs
from gpuhog.cli import options
from gpuhog.cli.progress import Bars
from gpuhog.features.pixels import checked_range


@click.command()
@click.argument("results", type=options.FILE)
@click.option("--threshold", type=float, help="Keep only the boxes with this score or more.")
@click.option(
    "--annotations",
    type=click.Path(path_type=Path),
    help="Write a data set to correct: COCO for a .json file, and otherwise a YOLO folder.",
)
@options.range_option
@options.output_options
@options.threads_option
def convert(
    results: Path,
    annotations: Path | None,
    threshold: float | None,
    value_range: Any,
    threads: int | None,
    **outputs: Any,
) -> None:
    """Write the JSON Lines of `gpuhog detect` in other forms, without detecting again."""
    with options.usage_errors():
        Outputs(**outputs)
        checked_range(value_range)
    stream = None if annotations or any(outputs[name] for name in ("output", "counts", "draw", "crops")) else sys.stdout
    with Bars() as bars:
        summary = batch.convert(
            results,
            annotations=annotations,
            threshold=threshold,
            value_range=value_range,
            threads=threads,
            progress=bars,
            stream=stream,
            **outputs,
        )
    click.echo(f"{summary.images:,} images, {summary.boxes:,} boxes, {summary.failures:,} failures.", err=True)
