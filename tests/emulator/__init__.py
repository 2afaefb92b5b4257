"""Runs the real .cu files, driven by the real host code, on the CPU. docs/development/cuda.md says what it can show."""
