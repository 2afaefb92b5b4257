"""scikit-image's descriptor on the CPU."""

from gpuhog.backends.cpu.skimage.tasks import describe, scan
