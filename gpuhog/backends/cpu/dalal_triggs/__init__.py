"""The Dalal-Triggs descriptor on the CPU: its work as tasks for a pool."""

from gpuhog.backends.cpu.dalal_triggs.tasks import describe, detect

__all__ = ["describe", "detect"]
