"""Detection over many files."""

from gpuhog.batch.job import convert, detect_files, iter_records
from gpuhog.batch.summary import Summary

__all__ = ["Summary", "convert", "detect_files", "iter_records"]
