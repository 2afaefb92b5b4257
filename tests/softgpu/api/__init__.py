"""The C functions of NVIDIA's Runtime, Driver, cuBLAS and video APIs that the wheels call, written from the manuals.

A function's annotations are its C signature. It may leave out the last arguments, if it has no use for them.
"""
