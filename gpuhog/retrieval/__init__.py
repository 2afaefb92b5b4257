"""Finding similar images."""

from gpuhog.retrieval.index import Index

__all__ = ["Index"]
