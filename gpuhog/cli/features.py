"""`gpuhog features`."""

import sys
from pathlib import Path
from typing import Any

import click

from gpuhog.backends import check_device
from gpuhog.batch import describe_files
from gpuhog.cli import options
from gpuhog.cli.options import SIZE
from gpuhog.cli.progress import SOME_FAILED, Bars
from gpuhog.features import HOG
from gpuhog.geometry.skimage import NORMS

_DESCRIPTORS = ["skimage", "dalal-triggs", "felzenszwalb"]


@click.command()
@options.input_options
@click.option("-o", "--output", required=True, type=options.FILE, help="A .npy file.")
@click.option(
    "--descriptor", type=click.Choice(_DESCRIPTORS), default="skimage", show_default=True, help="Which HOG to compute."
)
@click.option("--size", type=SIZE, default="128x64", show_default=True, help="Images are stretched to this size.")
@click.option("--grey/--colour", "--gray/--color", help="Turn images grey first.  [default: colour]")
@click.option(
    "--orientations", "--bins", "bins", type=int, default=9, show_default=True, help="The number of orientation bins."
)
@click.option("--cell", type=SIZE, default="8", show_default=True, help="Pixels in a cell.")
@click.option("--block", type=SIZE, help="Cells in a block.  [default: 3 for skimage, 2 for dalal-triggs]")
@click.option(
    "--block-norm",
    type=click.Choice(NORMS[:-1]),
    default="L2-Hys",
    show_default=True,
    help="How blocks are normalised, for skimage.",
)
@click.option("--sqrt/--no-sqrt", default=None, help="Take square roots first.  [default: only for dalal-triggs]")
@click.option("--per-channel", is_flag=True, help="The features of red, green and blue in turn, for skimage.")
@click.option("--signed", is_flag=True, help="Bins over 360 degrees, for dalal-triggs.")
@options.range_option
@options.overwrite_option
@options.device_options
def features(
    inputs: tuple[str, ...],
    lists: tuple[str, ...],
    frame_step: int,
    output: Path,
    overwrite: bool,
    device: str,
    threads: int | None,
    **parameters: Any,
) -> None:
    """Write a matrix with a row of features for each image, and beside it the list of the rows' sources.

    The exit status is 3 if some inputs could not be read. They have no row.
    """
    with options.usage_errors():
        check_device(device, threads)
        hog = _hog(**parameters)
        if output.suffix.lower() != ".npy":
            raise ValueError(f"the result is a NumPy file: name it {output.stem}.npy")
    names = options.named_inputs(inputs, lists)
    with Bars() as bars:
        summary = describe_files(
            names,
            output,
            hog,
            frame_step=frame_step,
            overwrite=overwrite,
            device=device,
            threads=threads,
            progress=bars,
            on_record=bars.record,
        )
    click.echo(summary, err=True)
    sys.exit(SOME_FAILED if summary.failures else 0)


def _hog(
    descriptor: str,
    size: Any,
    bins: int,
    cell: Any,
    block: Any,
    block_norm: str,
    sqrt: Any,
    signed: bool,
    per_channel: bool,
    **common: Any,
) -> HOG:
    if descriptor == "skimage":
        if signed:
            raise ValueError("--signed needs --descriptor dalal-triggs")
        options = {"transform_sqrt": bool(sqrt), "per_channel": per_channel, **common}
        return HOG.skimage(size, bins, cell, block or 3, block_norm, **options)
    if per_channel:
        raise ValueError("--per-channel needs --descriptor skimage")
    if block_norm != "L2-Hys":
        raise ValueError("--block-norm needs --descriptor skimage")
    if descriptor == "felzenszwalb":
        if bins != 9 or block or sqrt or signed:
            raise ValueError("--descriptor felzenszwalb has its own bins and blocks: give only --size and --cell")
        return HOG.felzenszwalb(size, cell, **common)
    pixels = (block[0] * cell[0], block[1] * cell[1]) if block else None
    return HOG.dalal_triggs(size, cell=cell, block=pixels, bins=bins, signed=signed, gamma=sqrt is not False, **common)
