"""`gpuhog bench`: every usable back end against every installed peer. docs/performance.md gives the method."""

from gpuhog.bench.report import Report, heading, run

__all__ = ["Report", "heading", "run"]
