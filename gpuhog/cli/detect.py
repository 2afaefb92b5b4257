"""`gpuhog detect`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from gpuhog.batch import cluster, detect_files
from gpuhog.batch.outputs import JSON_LINES, Outputs
from gpuhog.cli import options
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.detection import Detector
from gpuhog.io.video.live import Camera, Live, Stream


class _WithBands(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click has no option of one value or three, so the numbers that follow --bands are joined to one."""
        joined: list[str] = []
        for argument in args:
            if joined[-2:-1] == ["--bands"] and argument.isdecimal():
                joined[-1] += f",{argument}"
            else:
                joined.append(argument)
        return super().parse_args(ctx, joined)


def _bands(_context: click.Context, _option: click.Parameter, given: str | None) -> list[int] | None:
    if given is None:
        return None
    numbers = given.replace(",", " ").split()
    if not all(number.isdecimal() and int(number) > 0 for number in numbers):
        raise click.BadParameter("bands are counted from 1, as in --bands 3 2 1")
    return [int(number) - 1 for number in numbers]


@click.command(cls=_WithBands)
@options.input_options
@click.option("--camera", metavar="DEVICE", help="Read a camera, by its number or name, until Ctrl-C.")
@click.option(
    "--stream", metavar="ADDRESS", help="Read a stream such as rtsp://HOST/PATH, a pipe, or - for standard input."
)
@click.option("--insecure", is_flag=True, help="Do not check the certificate of the stream's server.")
@options.detector_options
@click.option(
    "--mask", type=options.FILE, help="A picture that is white where objects are wanted, and black elsewhere."
)
@click.option(
    "--bands", metavar="R G B", callback=_bands, help="The channels to search, counted from 1: three, or one for grey."
)
@options.output_options
@click.option("--resume", is_flag=True, help="Finish the .jsonl file of a job that was stopped.")
@click.option("--fast-decode", is_flag=True, help="Decode JPEGs at reduced size where --min-size allows it.")
@click.option("--gpu-decode", is_flag=True, help="Decode JPEGs and video on the GPU. Its pixels differ slightly.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://host:8786.")
@click.option("-q", "--quiet", is_flag=True, help="Leave out the closing summary.")
@options.device_options
def detect(
    inputs: tuple[str, ...], lists: tuple[str, ...], model: str, scheduler: str | None, quiet: bool, **rest: Any
) -> None:
    """Find objects in images, folders, patterns and videos, and print a line of JSON for each image.

    An INPUT of - reads names from standard input. Settings that are left out take the model's defaults. The exit
    status is 3 if some inputs could not be read.
    """
    outputs = {name: rest.pop(name) for name in ("output", "counts", "draw", "crops", "coco_ids", "overwrite")}
    job = {name: rest.pop(name) for name in ("resume", "frame_step", "fast_decode", "gpu_decode")}
    detector = Detector.load(model)
    with options.usage_errors():
        live = _live_source(
            rest.pop("camera"), rest.pop("stream"), rest.pop("insecure"), has_files=bool(inputs or lists)
        )
        detector = options.configured(detector, **rest)
        if Outputs(**outputs).suffix not in JSON_LINES and job["resume"]:
            raise ValueError("--resume needs -o with a .jsonl file; `gpuhog convert` makes the other forms from it")
    names = live or options.named_inputs(inputs, lists)
    job |= {
        "stream": None if outputs["output"] else sys.stdout,
        "protected": [Path(each) for each in (model, rest["mask"], *lists) if each],
    }
    with cluster.connect(scheduler) if scheduler else nullcontext() as client, Bars() as bars:
        summary = detect_files(
            names, model=detector, client=client, progress=bars, on_record=bars.record, **job, **outputs
        )
    if not quiet:
        click.echo(summary, err=True)
    sys.exit(SOME_FAILED if summary.failures else 0)


def _live_source(camera: str | None, stream: str | None, insecure: bool, has_files: bool) -> Live | None:
    if (camera is not None) + (stream is not None) + has_files > 1:
        raise ValueError("a job reads files, or --camera, or --stream: choose one")
    if stream is not None:
        return Stream(sys.stdin.buffer if stream == "-" else stream, insecure=insecure)
    return None if camera is None else Camera(camera)
