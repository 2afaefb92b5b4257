"""Options that several commands share."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import click


def device_options(command: Callable[..., Any]) -> Callable[..., Any]:
    device = click.option(
        "--device", default="auto", show_default=True, help="auto, numpy, cpu, cuda, cuda:N or numba-cuda."
    )
    threads = click.option("--threads", type=click.IntRange(min=1), help="CPU threads.  [default: all cores]")
    return device(threads(command))


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Report a `ValueError` as wrong usage, with exit status 2."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from error


class _Size(click.ParamType):
    name = "HEIGHTxWIDTH"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if not (sides := re.fullmatch(r"\s*([0-9]+)\s*(?:[x,\s]\s*([0-9]+)\s*)?", str(value), re.IGNORECASE)):
            self.fail(f"{value!r} is no size: write 128x64, or 64 for a square", param, ctx)
        return int(sides[1]), int(sides[2] or sides[1])


SIZE = _Size()
