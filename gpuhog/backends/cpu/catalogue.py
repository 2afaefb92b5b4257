"""Every kernel, for compiling them before they are needed. Grey and colour images take the same ones."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gpuhog.backends.cpu import chain, extremes, grey, opencv_resize, sources
from gpuhog.backends.cpu.lattice import entry as lattice_entry
from gpuhog.backends.cpu.lattice.variants import constants_of
from gpuhog.backends.cpu.search import second_stage, steps
from gpuhog.backends.cpu.skimage import entry as skimage_entry
from gpuhog.backends.layers import Layer
from gpuhog.backends.refiners import BoxRegression, Proposals
from gpuhog.geometry import Descriptor, Lattice

Step = Callable[[], object]

_REALS = [np.dtype(each) for each in (np.uint8, np.float32, np.float64)]


def rounds(descriptors: Sequence[Descriptor]) -> list[list[Step]]:
    """Steps that other processes can take, given one of each descriptor that has a lattice.

    Those of one round compile no kernel twice, once the earlier rounds are done. The longest come first.
    """
    lattices = [Lattice(each, each.block_stride) for each in descriptors]
    chains = [Lattice(each, each.block_stride, chained=True) for each in descriptors if each.name == "felzenszwalb"]
    independent: list[Step] = [
        *(partial(constants_of, each, False) for each in lattices),  # which loads the linked function
        *(partial(skimage_entry.cells_kernel, each) for each in _REALS),
        *(partial(skimage_entry.resample_kernel, each) for each in [*_REALS, np.dtype(np.uint16)]),
        skimage_entry.describe_kernel,
        skimage_entry.score_kernel,
        skimage_entry.decided_kernel,
        *(partial(steps.kernel, each) for each in steps.SIGNATURES),
        chain.chain_kernel,
        sources.reduce_kernel,
        opencv_resize.kernel,
        grey.kernel,
        *(partial(extremes.kernel, size) for size in (4, 8)),
    ]
    linking: list[Step] = [
        *(partial(_second_stage, each) for each in descriptors),
        *(partial(lattice_entry.scan_kernel, each) for each in lattices + chains),
        *(partial(lattice_entry.scan_kernel, each, True) for each in chains),
        *(partial(lattice_entry.lone_kernel, each) for each in lattices),
        *(partial(lattice_entry.describe_kernel, each) for each in lattices),
    ]
    return [independent, linking]


def _second_stage(descriptor: Descriptor) -> None:
    """All refiners of a descriptor take one kernel."""
    layer = Layer.checked(np.zeros((4, descriptor.length)), np.zeros(4), descriptor.length)
    second_stage.prepared(BoxRegression(Proposals(descriptor, 0, (1, 1), 0, 1, 1), layer))
