"""`gpuhog demo`."""

import time
from itertools import count
from pathlib import Path

import click
import numpy as np

from gpuhog.cli.options import device_options, usage_errors
from gpuhog.detection import Detector
from gpuhog.errors import MissingDependencyError, install_command
from gpuhog.io import images


@click.command()
@click.argument("photo", required=False, type=click.Path(exists=True, dir_okay=False))
@device_options
def demo(photo: str | None, device: str, threads: int | None) -> None:
    """Look for people in PHOTO, or in one of scikit-image's, and save a picture of what was found."""
    with usage_errors():
        search = Detector.load("person", device, threads).search()
    job = search.prepare(next(images.read_frames(photo)).pixels if photo else _sample_photo())
    search.run([job])  # so that compiling is not timed
    start = time.perf_counter()
    [found] = search.run([job])
    elapsed = time.perf_counter() - start

    names = (Path(f"gpuhog-demo-{n}.png" if n > 1 else "gpuhog-demo.png") for n in count(1))
    picture = next(name for name in names if not name.exists())
    images.write(picture, found.draw(job.image))

    height, width = job.image.shape[:2]
    click.echo(f"Photo:   {click.format_filename(photo or 'skimage.data.astronaut')}, {width}x{height}")
    click.echo(f"Device:  {search.backend.name}")
    click.echo(f"Time:    {elapsed * 1000:.1f} ms for {job.plan.window_count:,} windows")
    click.echo(f"Boxes:   {len(found)}")
    for box, score, label in zip(found.xyxy, found.scores, found.labels, strict=True):
        click.echo(f"  {label} at x {box[0]:.0f}..{box[2]:.0f}, y {box[1]:.0f}..{box[3]:.0f}, score {score:.2f}")
    click.echo(f"Picture: {picture}")
    if not photo and not found:
        click.echo("The model finds whole, upright people, and this portrait has none. Try `gpuhog demo street.jpg`.")


def _sample_photo() -> np.ndarray:
    try:
        from skimage import data
    except ImportError as error:
        raise MissingDependencyError(f"the sample photo is scikit-image's: {install_command('demo')}") from error
    return data.astronaut()
