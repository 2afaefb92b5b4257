"""The `cuda` back end: the host side of the kernels in kernels/."""
