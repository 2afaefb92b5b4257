"""Detection and features over many files."""

from gpuhog.batch.features import describe_files
from gpuhog.batch.job import convert, detect_files, iter_records
from gpuhog.batch.summary import Summary
