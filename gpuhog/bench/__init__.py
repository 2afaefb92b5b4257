"""`gpuhog bench`: every usable back end against every installed peer. docs/performance.md gives the method."""

from gpuhog.bench.report import Report, heading, run
from gpuhog.bench.stage import Stage
