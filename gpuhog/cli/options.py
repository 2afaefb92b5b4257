"""Options that several commands share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import click


def device_options(command: Callable[..., Any]) -> Callable[..., Any]:
    device = click.option("--device", default="auto", show_default=True, help="auto, numpy, cpu, cuda or cuda:N.")
    threads = click.option("--threads", type=click.IntRange(min=1), help="CPU threads.  [default: all cores]")
    return device(threads(command))


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Report a `ValueError` as wrong usage, with exit status 2."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from error
