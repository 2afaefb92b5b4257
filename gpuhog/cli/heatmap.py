"""`gpuhog heatmap`."""

import json
from pathlib import Path
from typing import Any

import click

from gpuhog import heatmaps
from gpuhog.cli import options
from gpuhog.cli.progress import Bars
from gpuhog.detection import Detector
from gpuhog.heatmaps.network import ImageNetScorer
from gpuhog.io import images
from gpuhog.io.inputs import Input
from gpuhog.io.outputs import refuse_inputs


@click.command()
@click.argument("image", type=options.FILE)
@click.option("-o", "--output", type=options.PICTURE, help="The picture.  [default: IMAGE-heatmap.png in this folder]")
@click.option("--model", help="person, face, dlib, or a file: ours, OpenCV's or dlib's.  [default: person]")
@click.option("--min-size", type=float, metavar="PX", help="The height of the smallest object, for a model.")
@click.option(
    "--network", metavar="NAME", help="Use an ImageNet network from Hugging Face or a folder, in place of a model."
)
@click.option("--classes", help="The network's classes to add up, such as cats, 281-293 or 'tabby,tiger cat'.")
@click.option("--grid", type=options.SIZE, metavar="N", help="Cut the image into N by N tiles.")
@click.option(
    "--tile",
    type=options.SIZE,
    metavar="PX",
    help="Cut the image into tiles of this size.  [default: from the image's size]",
)
@click.option(
    "--overlap", type=float, help="The share of a side that neighbouring tiles have in common.  [default: 0.5]"
)
@click.option("--threshold", type=float, help="The lowest score of a tile to report.  [default: the model's, or 0.5]")
@options.range_option
@options.overwrite_option
@options.device_options
def heatmap(
    image: Path,
    output: Path | None,
    model: str | None,
    min_size: float | None,
    network: str | None,
    classes: str | None,
    overwrite: bool,
    device: str,
    threads: int | None,
    **settings: Any,
) -> None:
    """Draw where in IMAGE an object is, and print the peak, the best tiles and every tile's score as JSON."""
    if bool(network) != bool(classes) or (network and (model or min_size)):
        raise click.UsageError("give --model, or both --network and --classes")
    output = output or Path(f"{image.stem}-heatmap.png")
    refuse_inputs([output], [Input(str(image), None)])
    options.check_new(overwrite, output)
    pixels = images.read(image)
    if network:
        scorer: Any = ImageNetScorer(network, classes, {"auto": None, "numpy": "cpu"}.get(device, device), threads)
    else:
        scorer = Detector.load(model or "person")
    with options.usage_errors(), Bars() as bars:
        scorer = scorer if network else scorer.replace(min_size=min_size, device=device, threads=threads)
        result = heatmaps.heatmap(pixels, scorer, progress=bars, **settings)
    images.write(output, result.draw())
    record = {"source": str(image), "width": pixels.shape[1], "height": pixels.shape[0], "peak": result.peak}
    scores, every = (values.astype(float).round(5).tolist() for values in (result.scores, result.tile_scores))
    click.echo(json.dumps(record | {"boxes": result.xyxy.tolist(), "scores": scores, "tile_scores": every}))
    click.echo(f"Saved {output}.", err=True)
