"""`gpuhog export`."""

from pathlib import Path

import click

from gpuhog.cli import options
from gpuhog.detection import Detector
from gpuhog.io.models import dlib_file


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", required=True, type=options.FILE, help=".xml, .yml or .json for OpenCV, or .svm for dlib."
)
@options.overwrite_option
def export(model: str, output: Path, overwrite: bool) -> None:
    """Write a model as a file for cv2.HOGDescriptor or for dlib, and say what that leaves out."""
    detector = Detector.load(model)
    options.check_new(overwrite, output)
    left_out = detector.export_dlib(output) if dlib_file.has_suffix(output) else detector.export_opencv(output)
    click.echo(f"Saved {output}. It leaves out:\n" + "\n".join(f"  {part}" for part in left_out), err=True)
