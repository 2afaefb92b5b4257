"""The Dalal-Triggs descriptor on the CPU, from pixels to blocks."""
