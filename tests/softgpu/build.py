"""Builds C++ as a library, once for each text."""

import hashlib
import os
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent / "build"


def library(source, *options):
    """The path of the library."""
    command = [os.environ.get("CXX", "g++"), "-std=c++17", "-shared", "-fPIC", "-pipe", "-x", "c++", "-", *options]
    path = FOLDER / f"{hashlib.sha256(f'{source}{command}'.encode()).hexdigest()[:20]}.so"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", unfinished], input=source, text=True, check=True)
        unfinished.replace(path)
    return str(path)
