"""Scoring and copying on the CPU, for every descriptor whose windows share a lattice of blocks."""

from gpuhog.backends.cpu.lattice.tasks import describe, scan
