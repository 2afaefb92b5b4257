"""`gpuhog index`."""

import sys
from pathlib import Path

import click

from gpuhog.batch.inputs import list_inputs
from gpuhog.batch.pictures import refuse_inputs
from gpuhog.cli import options
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.retrieval import Index
from gpuhog.retrieval.signature import PRESETS


@click.command()
@options.input_options
@click.option("-o", "--output", required=True, type=options.FILE, help="The index file, such as photos.index.")
@click.option("--preset", "--descriptor", type=click.Choice(list(PRESETS)), help="The descriptor.  [default: compact]")
@click.option("--add", "--append", is_flag=True, help="Add to the index, passing over files that it has.")
@options.overwrite_option
@options.device_options
def index(
    inputs: tuple[str, ...],
    listing: str | None,
    frame_step: int,
    output: Path,
    preset: str | None,
    add: bool,
    overwrite: bool,
    device: str,
    threads: int | None,
) -> None:
    """Describe a collection of images, for `gpuhog search`. The exit status is 3 if some could not be read."""
    with options.usage_errors():
        collection = Index(preset or "compact", device, threads)
        if add and overwrite:
            raise ValueError("--add keeps the index, and --overwrite replaces it: choose one")
    files = list_inputs(options.named_inputs(inputs, listing))
    refuse_inputs([output], files)
    if output.exists() and not overwrite:
        if not add:
            raise FileExistsError(f"{output} exists: add to it with --add, or replace it with --overwrite")
        collection = Index.load(output, device, threads)
        if preset and collection.signature != PRESETS[preset]:
            raise ValueError(f"{output} has another descriptor than {preset}: leave --preset out")
    output.parent.mkdir(parents=True, exist_ok=True)
    with Bars() as bars:
        names = [each.source for each in files]
        summary = collection.add(names, save_to=output, frame_step=frame_step, progress=bars, on_record=bars.record)
    click.echo(f"{summary}\n{output} holds {len(collection):,} image{'s' * (len(collection) != 1)}.", err=True)
    sys.exit(SOME_FAILED if summary.failures else 0)
