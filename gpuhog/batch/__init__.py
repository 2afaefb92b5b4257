"""Detection over many files."""

from gpuhog.batch.drawings import Drawings
from gpuhog.batch.files import Outcome, detect_files
from gpuhog.batch.inputs import Input, list_inputs

__all__ = ["Drawings", "Input", "Outcome", "detect_files", "list_inputs"]
