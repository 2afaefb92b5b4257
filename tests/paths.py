"""The checkout, and the files that earlier releases wrote."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored"
