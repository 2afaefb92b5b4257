"""Reading a data set for `train` or `evaluate`."""

from pathlib import Path

import click

from gpuhog.cli.messages import with_flags
from gpuhog.io.annotations import Example, read_dataset
from gpuhog.io.annotations.catalogue import Purpose


def read_and_report(annotations: Path, images: Path | None, split: str | None, purpose: Purpose) -> list[Example]:
    """Says what was read before the work starts, so that a wrong subset or a lost label costs no time."""
    dataset = read_dataset(annotations, images, split, purpose)
    click.echo(with_flags(dataset.summary()), err=True)
    return dataset.examples
