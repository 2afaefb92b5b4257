"""The notebook for a hosted GPU runs from top to bottom."""

import json
import os
import re
import subprocess

import pytest
from PIL import Image

from tests.paths import ROOT

NOTEBOOK = json.loads((ROOT / "docs/examples/hosted_gpu.ipynb").read_text(encoding="utf-8"))
CODE = {cell["id"]: "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"}


def run_cells(names, variables):
    for name in names:
        exec(compile(CODE[name], f"cell {name}", "exec"), variables)
    return variables


def test_without_gpuhog_it_asks_for_the_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"upload gpuhog\.zip"):
        run_cells(["settings", "install"], {})


@pytest.mark.thorough
@pytest.mark.parametrize("source", ["checkout", "archive"])
def test_the_cell_that_installs(tmp_path, monkeypatch, source):
    """pip finds and reads the project, but changes nothing."""
    monkeypatch.chdir(ROOT / "docs/examples" if source == "checkout" else tmp_path)
    subprocess.run(["git", "archive", "-o", tmp_path / "gpuhog (1).zip", "HEAD"], cwd=ROOT, check=True)
    report = tmp_path / "report.json"
    variables = run_cells(["settings"], {})
    run = variables["run"]
    variables["run"] = lambda *command: run(*command, "--dry-run", "--no-deps", "--report", str(report))
    run_cells(["install"], variables)
    [project] = json.loads(report.read_text(encoding="utf-8"))["install"]
    assert project["metadata"]["name"] == "gpuhog"
    assert set(project["requested_extras"]) <= set(project["metadata"]["provides_extra"])


@pytest.mark.gpu
def test_the_cells_after_that(cupy, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    variables = run_cells(["settings"], {})
    variables |= {"FRAME_SIZE": (160, 140), "FRAMES": 2, "CROPS": 10, "BENCH_OPTIONS": ["--quick"]}
    run_cells([name for name in CODE if name not in ("settings", "install")], variables)

    printed = capsys.readouterr().out
    assert re.search(r"^cuda +ok", printed, re.MULTILINE), printed
    assert "gpuhog cuda, on the device" in printed
    assert len(variables["faces"]) == 1
    assert len(variables["people"]) == 1
    assert isinstance(variables["features"], cupy.ndarray)
    assert variables["difference"] < 1e-5
    assert Image.open("gpuhog-bench.png").width == 900
