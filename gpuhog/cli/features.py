"""`gpuhog features`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from gpuhog.backends import choose, usable_threads
from gpuhog.batch import list_inputs
from gpuhog.batch.files import describe_files
from gpuhog.cli.options import SIZE, device_options, usage_errors
from gpuhog.features import HOG
from gpuhog.geometry.skimage import NORMS
from gpuhog.io import atomic, matrix


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .npy file.")
@click.option("--descriptor", type=click.Choice(["skimage", "dalal-triggs"]), default="skimage", show_default=True)
@click.option("--size", type=SIZE, default="128x64", show_default=True, help="Images are stretched to this size.")
@click.option("--grey/--colour", "--gray/--color", help="Turn images grey first.  [default: colour]")
@click.option("--orientations", "--bins", "bins", type=int, default=9, show_default=True)
@click.option("--cell", type=SIZE, default="8", show_default=True, help="Pixels in a cell.")
@click.option("--block", type=SIZE, help="Cells in a block.  [default: 3 for skimage, 2 for dalal-triggs]")
@click.option("--block-norm", type=click.Choice(NORMS[:-1]), default="L2-Hys", show_default=True, help="For skimage.")
@click.option("--sqrt/--no-sqrt", default=None, help="Take square roots first.  [default: only for dalal-triggs]")
@click.option("--signed", is_flag=True, help="Bins over 360 degrees, for dalal-triggs.")
@click.option("--value-range", type=(float, float), metavar="BLACK WHITE", help="Pixel values, for unusual files.")
@click.option("--overwrite", is_flag=True, help="Replace earlier results. Inputs are never replaced.")
@device_options
def features(
    inputs: tuple[str, ...], output: Path, overwrite: bool, device: str, threads: int | None, **parameters: Any
) -> None:
    """Write a matrix with a row of features for each image, and beside it the list of the rows' sources.

    The exit status is 3 if some inputs could not be read. They have no row.
    """
    with usage_errors():
        hog = _hog(**parameters)
        if output.suffix.lower() != ".npy":
            raise ValueError(f"the result is a NumPy file: name it {output.stem}.npy")
    files, listing = list_inputs(inputs), output.with_suffix(".sources.jsonl")
    if not files:
        raise ValueError(f"there are no image files in {', '.join(inputs)}")
    for path in (output, listing):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists: choose another name, or add --overwrite")
    backend, failures = choose(device, threads, small_job=True), 0
    with atomic.writing(listing) as sources, matrix.writing(output, hog.length) as append:
        for where, row in describe_files(hog, backend, (file.source for file in files), usable_threads(threads)):
            if row is None:
                failures += 1
                click.echo(f"{where['source']!r}: {where['error']}", err=True)
            else:
                append(row)
                sources.write(json.dumps(where).encode() + b"\n")
    sys.exit(3 if failures else 0)


def _hog(
    descriptor: str,
    size: Any,
    bins: int,
    cell: Any,
    block: Any,
    block_norm: str,
    sqrt: Any,
    signed: bool,
    **common: Any,
) -> HOG:
    if descriptor == "skimage":
        if signed:
            raise ValueError("--signed needs --descriptor dalal-triggs")
        return HOG.skimage(size, bins, cell, block or 3, block_norm, transform_sqrt=bool(sqrt), **common)
    if block_norm != "L2-Hys":
        raise ValueError("--block-norm needs --descriptor skimage")
    pixels = (block[0] * cell[0], block[1] * cell[1]) if block else None
    return HOG.dalal_triggs(size, cell=cell, block=pixels, bins=bins, signed=signed, gamma=sqrt is not False, **common)
