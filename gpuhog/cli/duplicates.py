"""`gpuhog duplicates`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from gpuhog import blas
from gpuhog.backends import check_device
from gpuhog.cli import options
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.features.pixels import checked_range
from gpuhog.io import images
from gpuhog.io.inputs import list_inputs
from gpuhog.io.outputs import refuse_inputs
from gpuhog.retrieval.collection import Entry
from gpuhog.retrieval.duplicates import find_duplicates
from gpuhog.retrieval.matches import name_of
from gpuhog.retrieval.originals import MAX_DISTANCE


@click.command()
@options.input_options
@click.option(
    "--max-distance",
    "--threshold",
    type=click.FloatRange(0, 1),
    default=MAX_DISTANCE,
    show_default=True,
    metavar="D",
    help="How much copies may differ. Higher finds more, and also images that are merely alike.",
)
@click.option("--turned", "--mirrored", is_flag=True, help="Also find copies that are mirrored or turned by quarters.")
@click.option("--sheet", type=options.PICTURE, help="Save a picture with a row for each group.")
@options.range_option
@options.json_option
@options.overwrite_option
@options.device_options
def duplicates(
    inputs: tuple[str, ...], lists: tuple[str, ...], sheet: Path | None, as_json: bool, overwrite: bool, **rest: Any
) -> None:
    """List the groups of images that are copies of one another, each with the one to keep first.

    Copies may be resized, compressed, brightened or cropped a little. Nothing is deleted. The exit status is 3 if some
    inputs could not be read.
    """
    with options.usage_errors():
        check_device(rest["device"], rest["threads"])
        checked_range(rest["value_range"])
    listing = list_inputs(options.named_inputs(inputs, lists))
    if sheet:
        refuse_inputs([sheet], listing.files)
        options.check_new(overwrite, sheet)
    with Bars() as bars, blas.limited(rest["threads"]):
        found = find_duplicates(listing, progress=bars, on_record=bars.record, **rest)
    for number, group in enumerate(found.groups, 1):
        click.echo(_as_json(group) if as_json else _as_text(number, group))
    if sheet:
        images.write(sheet, found.draw())
    click.echo(found.summary, err=True)
    click.echo(f"Groups: {len(found.groups):,}. Images in them: {sum(map(len, found.groups)):,}.", err=True)
    sys.exit(SOME_FAILED if found.summary.failures else 0)


def _as_json(group: list[Entry]) -> str:
    """A frame's source is no file's name, so that a script cannot delete a whole file for it."""
    sources = [entry["source"] + (f"#{entry['frame']}" if "frame" in entry else "") for entry in group]
    frames = {"frames": [entry.get("frame") for entry in group]} if any("frame" in entry for entry in group) else {}
    return json.dumps({"sources": sources, "distances": [round(entry["distance"], 4) for entry in group], **frames})


def _as_text(number: int, group: list[Entry]) -> str:
    lines = (f"  {entry['width']:>5} x {entry['height']:<5}  {name_of(entry)}" for entry in group)
    return "\n".join([f"Group {number}", *lines, ""])
