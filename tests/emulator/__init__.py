"""Runs the real .cu files, driven by the real host code, on the CPU. docs/development.md says what it can show."""
