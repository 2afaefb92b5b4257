"""The command line. Data goes to standard output; progress and messages go to standard error."""

from gpuhog.cli.commands import main
