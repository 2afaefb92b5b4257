"""Runs PTX, as NVIDIA's ISA manual describes it, by turning it into C++ for this machine."""
