"""Finding similar images."""

from gpuhog.retrieval.duplicates import Duplicates, find_duplicates
from gpuhog.retrieval.index import Index
