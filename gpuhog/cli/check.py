"""`gpuhog check`."""

import platform
import sys

import click
import numpy as np

from gpuhog import __version__
from gpuhog.backends import DEVICES, check_device, choose
from gpuhog.backends.selftest import compare_with_reference
from gpuhog.cli.options import device_options, usage_errors
from gpuhog.errors import DeviceError


@click.command()
@device_options
def check(device: str, threads: int | None) -> None:
    """List the back ends, and compare each usable one with the reference.

    The exit status is 1 if one gives wrong results, or if the one named by --device is missing.
    """
    with usage_errors():
        check_device(device, threads)
    click.echo(
        f"gpuhog {__version__}, Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}"
    )
    failed = False
    for name in DEVICES if device == "auto" else [device]:
        status, detail = _examine(name, threads)
        click.echo(f"{name:<11}{status:<9}{detail}")
        failed |= status == "FAILED" or (status == "missing" and name == device)
    if device == "auto":
        click.echo(f'"auto" uses {choose(device, threads).name}')
    sys.exit(int(failed))


def _examine(device: str, threads: int | None) -> tuple[str, str]:
    try:
        backend = choose(device, threads)
    except DeviceError as error:
        return "missing", str(error)
    if device == "numpy":
        return "ok", "the reference"
    try:
        features, scores = compare_with_reference(backend)
    except Exception as error:  # whatever goes wrong is what the user came to see
        return "FAILED", str(error)
    return "ok", f"{backend.name}: features within {features:.0e} of the reference, scores within {scores:.0e}"
