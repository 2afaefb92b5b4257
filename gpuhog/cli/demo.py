"""`gpuhog demo`."""

import time
from itertools import count
from pathlib import Path

import click
import numpy as np

from gpuhog.backends import check_device
from gpuhog.cli.options import device_options, range_option, usage_errors
from gpuhog.detection import Detections, Detector, search_of
from gpuhog.errors import MissingDependencyError, install_command
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.io import images


@click.command()
@click.argument("photo", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--model", help="A built-in model or a file.  [default: face; in your photo, person too]")
@range_option
@device_options
def demo(
    photo: str | None, model: str | None, value_range: ValueRange | None, device: str, threads: int | None
) -> None:
    """Look for faces in one of scikit-image's photos, or for faces and people in PHOTO, and save a picture."""
    with usage_errors():
        check_device(device, threads)
        checked_range(value_range)
    pixels, results, elapsed, windows = images.read(photo) if photo else _sample_photo(), [], 0.0, 0
    for name in [model] if model else ["face", "person"] if photo else ["face"]:
        search = search_of(Detector.load(name, device, threads, value_range=value_range))
        job = search.prepare(pixels)
        search.run([job])  # so that compiling is not timed
        start = time.perf_counter()
        results += search.run([job])
        elapsed, windows = elapsed + time.perf_counter() - start, windows + job.plan.window_count
    boxes, scores = np.vstack([each.xyxy for each in results]), np.hstack([each.scores for each in results])
    found = Detections(boxes, scores, [label for each in results for label in each.labels])

    names = (Path(f"gpuhog-demo-{n}.png" if n > 1 else "gpuhog-demo.png") for n in count(1))
    picture = next(name for name in names if not name.exists())
    images.write(picture, found.draw(pixels, value_range))

    height, width = pixels.shape[:2]
    click.echo(f"Photo:   {click.format_filename(photo or 'skimage.data.astronaut')}, {width}x{height}")
    click.echo(f"Device:  {search.backend.name}")
    click.echo(f"Time:    {elapsed * 1000:.1f} ms for {windows:,} windows")
    click.echo(f"Boxes:   {len(found)}")
    for box, score, label in zip(found.xyxy, found.scores, found.labels, strict=True):
        click.echo(f"  {label} at x {box[0]:.0f}..{box[2]:.0f}, y {box[1]:.0f}..{box[3]:.0f}, score {score:.2f}")
    click.echo(f"Picture: {picture}")


def _sample_photo() -> np.ndarray:
    try:
        from skimage import data
    except ImportError as error:
        raise MissingDependencyError(f"the sample photo is scikit-image's: {install_command('demo')}") from error
    return data.astronaut()
