"""scikit-image's descriptor on the CPU: its work as tasks for a pool."""

from gpuhog.backends.cpu.skimage.tasks import describe, detect

__all__ = ["describe", "detect"]
