"""`gpuhog index`."""

import sys
from pathlib import Path
from typing import Any

import click

from gpuhog.backends import check_device
from gpuhog.cli import options
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.features.pixels import checked_range
from gpuhog.retrieval.job import index_files
from gpuhog.retrieval.signature import PRESETS


@click.command()
@options.input_options
@click.option("-o", "--output", required=True, type=options.FILE, help="The index file, such as photos.index.")
@click.option("--preset", "--descriptor", type=click.Choice(list(PRESETS)), help="The descriptor.  [default: general]")
@click.option(
    "--add", "--append", is_flag=True, help="Add to the index. Files that it has are skipped, unless they have changed."
)
@options.range_option
@options.overwrite_option
@options.device_options
def index(inputs: tuple[str, ...], lists: tuple[str, ...], output: Path, **rest: Any) -> None:
    """Describe a collection of images, for `gpuhog search`. The exit status is 3 if some could not be read."""
    with options.usage_errors():
        check_device(rest["device"], rest["threads"])
        checked_range(rest["value_range"])
        if rest["add"] and rest["overwrite"]:
            raise ValueError("--add keeps the index, and --overwrite replaces it: choose one")
    names = options.named_inputs(inputs, lists)
    with Bars() as bars:
        summary, count = index_files(names, output, progress=bars, on_record=bars.record, **rest)
    click.echo(f"{summary}\n{output} holds {count:,} {'image' if count == 1 else 'images'}.", err=True)
    sys.exit(SOME_FAILED if summary.failures else 0)
