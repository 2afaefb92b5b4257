"""The `gpuhog` command, which holds all the others."""

import copy
import gc
import logging
import sys
import warnings
from itertools import pairwise
from typing import Any

import click
from PIL import Image

from gpuhog import __version__, stopping
from gpuhog.cli import windows
from gpuhog.cli.bench import bench
from gpuhog.cli.check import check
from gpuhog.cli.compile import compile_kernels
from gpuhog.cli.convert import convert
from gpuhog.cli.demo import demo
from gpuhog.cli.detect import detect
from gpuhog.cli.duplicates import duplicates
from gpuhog.cli.evaluate import evaluate
from gpuhog.cli.export import export
from gpuhog.cli.features import features
from gpuhog.cli.heatmap import heatmap
from gpuhog.cli.index import index
from gpuhog.cli.messages import with_flags
from gpuhog.cli.search import search
from gpuhog.cli.train import train
from gpuhog.errors import DeviceError, MissingDependencyError
from gpuhog.io.addresses import without_secrets

_INTERRUPTED = 130
"""The exit status that shells give a program which Ctrl-C ended."""

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""Importing Numba and compiling kernels make millions of lasting objects, which Python would search again and again."""


def _with_plain_errors(command: click.Command) -> click.Command:
    """Errors that a user can mend become one line and exit status 1."""
    run = command.callback
    assert run

    def callback(**arguments: Any) -> None:
        try:
            run(**arguments)
        except BrokenPipeError:
            raise  # click ends quietly
        except MemoryError as error:
            raise click.ClickException(f"out of memory ({error}): use a larger --min-size or --stride") from error
        except (ValueError, OSError, DeviceError, MissingDependencyError) as error:
            raise click.ClickException(with_flags(error)) from error

    command.callback = callback
    return command


class _CommandGroup(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As a program. An uncaught `KeyboardInterrupt` ends it in the way that also stops a shell's loop."""
        if sys.platform == "win32":
            windows.mend_streams()
            if not arguments:
                options.setdefault("args", windows.arguments())
        _configure_process()
        try:
            return super().__call__(*arguments, **options)
        except SystemExit as end:
            gc.freeze()  # or Python would search all of Numba's objects for garbage as it ends
            if end.code != _INTERRUPTED:
                raise
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with stopping.on_signals():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
            sys.exit(_INTERRUPTED)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, _without_stray_secrets(args))
        if command:
            _refuse_repeats(click.Context(command, ctx, name), arguments)
        return name, command, arguments


def _without_stray_secrets(arguments: list[str]) -> list[str]:
    """An address in the wrong place would be quoted in a message, or be taken for the name of an output."""
    safe = []
    for previous, argument in pairwise(["", *arguments]):
        flag, equals, value = argument.partition("=") if argument.startswith("--") else ("", "", argument)
        is_stray = "://" in value and (flag or previous) not in ("--camera", "--stream", "--scheduler", "--label")
        safe.append(flag + equals + without_secrets(value) if is_stray else argument)
    return safe


def _refuse_repeats(context: click.Context, arguments: list[str]) -> None:
    """Of several values for an option that takes one, click would keep the last without a word."""
    options = [copy.copy(each) for each in context.command.params if isinstance(each, click.Option)]
    single = [each for each in options if not (each.multiple or each.is_flag)]
    for option in single:
        option.multiple = True
    try:
        given, _, _ = click.Command(None, params=[*options]).make_parser(context).parse_args([*arguments])
    except click.UsageError:
        return  # the command's own parser will say so
    for option in single:
        if len(values := dict.fromkeys(given.get(str(option.name), ()))) > 1:
            both = " and ".join(repr(without_secrets(str(value))) for value in values)
            raise click.UsageError(f"{option.opts[0]} takes one value, and was given {both}: choose one", context)


class _Notices(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(record.getMessage())


def _configure_process() -> None:
    """Settings that outlast a command, and so are made only when it is the whole program."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    notices = logging.StreamHandler()
    notices.setFormatter(_Notices())
    logging.basicConfig(handlers=[notices])
    logging.captureWarnings(True)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}"
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # large photos are expected here


_COMMANDS = [
    bench,
    check,
    compile_kernels,
    convert,
    demo,
    detect,
    duplicates,
    evaluate,
    export,
    features,
    heatmap,
    index,
    search,
    train,
]


@click.group(
    cls=_CommandGroup,
    commands=[*map(_with_plain_errors, _COMMANDS)],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """HOG features and sliding-window detection, on a GPU or any CPU."""
