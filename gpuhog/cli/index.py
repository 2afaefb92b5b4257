"""`gpuhog index`."""

import sys
from pathlib import Path

import click

from gpuhog.cli import options
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.features.pixels import ValueRange
from gpuhog.io import outputs
from gpuhog.io.inputs import list_inputs
from gpuhog.retrieval import Index
from gpuhog.retrieval.signature import PRESETS


@click.command()
@options.input_options
@click.option("-o", "--output", required=True, type=options.FILE, help="The index file, such as photos.index.")
@click.option("--preset", "--descriptor", type=click.Choice(list(PRESETS)), help="The descriptor.  [default: compact]")
@click.option("--add", "--append", is_flag=True, help="Add to the index, passing over unchanged files that it has.")
@options.range_option
@options.overwrite_option
@options.device_options
def index(
    inputs: tuple[str, ...],
    lists: tuple[str, ...],
    frame_step: int,
    output: Path,
    preset: str | None,
    add: bool,
    value_range: ValueRange | None,
    overwrite: bool,
    device: str,
    threads: int | None,
) -> None:
    """Describe a collection of images, for `gpuhog search`. The exit status is 3 if some could not be read."""
    with options.usage_errors():
        collection = Index(preset or "compact", device, threads, value_range=value_range)
        if add and overwrite:
            raise ValueError("--add keeps the index, and --overwrite replaces it: choose one")
    listing = list_inputs(options.named_inputs(inputs, lists))
    outputs.refuse_inputs([output], listing.files)
    outputs.make_parent(output)
    with outputs.claimed(output, wait=add), Bars() as bars:
        if add and output.exists():
            collection = Index.load(output, device, threads, value_range=value_range)
            if preset and collection.signature != PRESETS[preset].with_range(collection.signature.hog.value_range):
                raise ValueError(f"{output} has another descriptor than {preset}: leave --preset out")
        elif not overwrite:
            outputs.refuse_existing(output, "add to it with --add, or replace it with --overwrite")
        summary = collection.add(listing, save_to=output, frame_step=frame_step, progress=bars, on_record=bars.record)
    click.echo(f"{summary}\n{output} holds {len(collection):,} image{'s' * (len(collection) != 1)}.", err=True)
    sys.exit(SOME_FAILED if summary.failures else 0)
