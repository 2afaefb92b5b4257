"""`gpuhog bench`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from gpuhog import bench as benchmark
from gpuhog import charts
from gpuhog.backends import check_device, usable_threads
from gpuhog.cli import options
from gpuhog.detection import Detector
from gpuhog.io import images
from gpuhog.io.inputs import list_inputs
from gpuhog.io.outputs import refuse_inputs


@click.command()
@click.argument("inputs", nargs=-1, metavar="[INPUT...]")
@click.option("--model", default="person", show_default=True, help="The model to run on INPUT.")
@click.option("--min-size", type=float, metavar="PX", help="The height of the smallest object in INPUT.")
@click.option("--chart", type=options.PICTURE, help="Save a picture of the ratios.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 600),
    default=3.0,
    show_default=True,
    help="The time to spend on each comparison.",
)
@click.option("--quick", is_flag=True, help="Tiny sizes, only to see that it works.")
@options.json_option
@options.overwrite_option
@options.device_options
def bench(
    inputs: tuple[str, ...],
    model: str,
    chart: Path | None,
    seconds: float,
    quick: bool,
    as_json: bool,
    overwrite: bool,
    **rest: Any,
) -> None:
    """Time every usable back end against every installed peer, on built-in photos or on your own.

    It takes about a minute. The exit status is 1 if any results differ.
    """
    detector, files = Detector.load(model), list_inputs(inputs).files if inputs else []
    with options.usage_errors():
        check_device(rest["device"], rest["threads"])
        detector = detector.replace(min_size=rest["min_size"])
    if chart:
        refuse_inputs([chart], files)
        options.check_new(overwrite, chart)
        charts.require()
    names, threads = [each.source for each in files], usable_threads(rest["threads"])
    stage = benchmark.Stage(names, rest["device"], threads, 0 if quick else seconds, quick)
    click.echo(benchmark.heading(stage), err=as_json)
    report = benchmark.run(stage, detector, lambda race: click.echo(f"\n{race}", err=as_json))
    click.echo(f"\n{report.conclusions()}", err=as_json)
    if as_json:
        click.echo(json.dumps(report.to_dict()))
    if chart:
        images.write(chart, report.chart())
    sys.exit(0 if report.agrees else 1)
