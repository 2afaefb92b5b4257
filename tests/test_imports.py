"""`import gpuhog` loads each part on first use."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gpuhog


def test_type_checkers_see_the_names_that_programs_get():
    tree = ast.parse(Path(gpuhog.__file__).read_text(encoding="utf-8"))
    [for_checkers] = (node for node in tree.body if isinstance(node, ast.If))
    declared = {}
    exec(compile(ast.Module(for_checkers.body, []), "declarations", "exec"), {}, declared)
    assert set(declared) == {*gpuhog.__all__, "dlib", "sklearn"}
    assert declared == {name: getattr(gpuhog, name) for name in declared}


def test_an_unknown_name_is_refused():
    with pytest.raises(AttributeError, match="no attribute 'hogs'"):
        _ = gpuhog.hogs


def test_describing_an_array_loads_no_other_part():
    script = """
import sys, gpuhog
assert "numpy" not in sys.modules and {*gpuhog.__all__} <= {*dir(gpuhog)}
import numpy
gpuhog.hog(numpy.zeros((24, 24)), device="numpy")
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "gpuhog.features" in loaded
    assert not loaded & {"PIL", "yaml", "gpuhog.io", "gpuhog.detection", "gpuhog.backends.cuda.backend"}
