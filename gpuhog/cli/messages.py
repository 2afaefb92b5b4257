"""The library's messages in the words of the command line."""

import re

import click

_ARGUMENT = re.compile(
    r"""
    (?<!\S) (`?) (?P<name>\w+) = (?P<value> True | \([^()]*\) | (?=[\s`,;:]|$) ) \1  # resume=True, value_range=(0, 255)
    | (?<!\S) ` (?P<quoted>\w+) `                                                    # `backgrounds`
    """,
    re.VERBOSE,
)


def with_flags(message: object) -> str:
    """Where a message names an argument, and the running command has an option of that name, its flag is put in."""
    context = click.get_current_context(silent=True)
    parameters = context.command.params if context else []
    flags = {flag for each in parameters for flag in each.opts}

    def translated(argument: re.Match[str]) -> str:
        flag = "--" + (argument["name"] or argument["quoted"]).replace("_", "-")
        if flag not in flags:
            return argument[0]
        values = [] if argument["value"] in (None, "True") else re.findall(r"[^\s(),]+", argument["value"])
        return " ".join([flag, *values])

    return _ARGUMENT.sub(translated, str(message))
