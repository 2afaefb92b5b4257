"""The `numpy` back end: slow, plain, and the measure of the others."""

from gpuhog.backends.reference.backend import ReferenceBackend
