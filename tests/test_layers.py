"""Imports run down the list of layers, never up."""

import ast
import re
from pathlib import Path

import gpuhog
from gpuhog.cli import main

LAYERS = [
    {"__init__", "__main__", "cli"},
    {"batch", "bench", "dlib", "evaluation", "heatmaps", "opencv", "retrieval", "sklearn", "training"},
    {"detection"},
    {"features"},
    {"streaming"},
    {"backends"},
    {"io", "charts", "plots", "models"},
    {"geometry", "bands", "blas", "boxes", "caches", "errors", "pool", "stopping"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}".split(".") for alias in node.names)


def test_imports():
    root = Path(gpuhog.__file__).parent
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        for package, *inner in imported(path):
            assert package not in ("numba", "llvmlite", "cupy", "cuml") or part == "backends", path
            assert package != "gpuhog" or DEPTH.get(inner[0], 0) >= DEPTH[part], path


def test_only_the_command_line_names_flags():
    """Other programs' flags, such as pip's, do not count."""
    flags = {
        flag
        for command in main.commands.values()
        for parameter in command.params
        for flag in [*parameter.opts, *parameter.secondary_opts]
        if flag.startswith("--")
    }
    root = Path(gpuhog.__file__).parent
    for path in set(root.rglob("*.py")) - set(root.glob("cli/*.py")):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        assert not flags.intersection(re.findall(r"--[a-z][a-z-]*", " ".join(texts))), path
