"""Felzenszwalb's descriptor on the CPU, from pixels to blocks."""
