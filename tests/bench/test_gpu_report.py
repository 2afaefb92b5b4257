"""The report for a machine with a GPU, with the emulator or the software GPU, and none of the optional packages."""

import os
import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest

from benchmarks import gpu_interfaces, gpu_report
from gpuhog.backends import lending, svm
from tests.conftest import OPTIONAL
from tests.emulator.cuml import LinearSVC
from tests.paths import ROOT

BARE_MACHINE = f"""
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {OPTIONAL} else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
sys.path.insert(0, {str(ROOT)!r})
"""

EMULATOR = """
from gpuhog.backends.cuda import runtime
from tests.emulator.runtime import EmulatedRuntime
runtime.open_runtime = lambda number: EmulatedRuntime()
"""

SOFTWARE_GPU = """
from tests.softgpu.install import install
install()
"""

SANITIZER = '#!/bin/sh\nshift 3\nexec "$@"\n'
"""compute-sanitizer needs a real GPU. This drops its options, and runs the program that it was given."""


def run_bare(folder, gpu, *arguments):
    """Every Python that the command starts reads sitecustomize.py first."""
    (folder / "sitecustomize.py").write_text(BARE_MACHINE + gpu, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(folder), "CI": "", "GPUHOG_DLIB_FRONTAL": ""}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


def test_importing_needs_only_packages_that_any_scientific_python_has():
    script = "import sys; old = set(sys.modules); import gpuhog.cli, gpuhog.bench; print(*set(sys.modules) - old)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    packages = {name.split(".")[0] for name in modules} & set(packages_distributions())
    assert "numpy" in packages
    needed = {"PIL", "click", "colorama", "filelock", "gpuhog", "numpy", "safetensors", "tqdm", "yaml"}
    assert packages <= needed | {"charset_normalizer", "defusedxml"}  # NumPy and Pillow load these if they can


def test_the_device_tests_are_collected_without_optional_packages(emulator, tmp_path):
    result = run_bare(tmp_path, EMULATOR, "pytest", "--collect-only", "-q", "-m", "gpu", "-p", "no:cacheprovider")
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr
    for name in ("backends", "cuda", "cuda_features", "retrieval", "search", "skimage_parity"):
        assert f"/test_{name}.py::" in result.stdout


@pytest.mark.gpu
def test_the_whole_report(softgpu, tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").write_text(SANITIZER, encoding="utf-8")
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    result = run_bare(tmp_path, SOFTWARE_GPU, "benchmarks.gpu_report", "--tiny", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert result.returncode == 0, report
    rows = [line for line in report.splitlines() if line.startswith("|")]
    for interface in ("detect, opencv", "detect_many, dlib", "describe", "windows", "hog", "JPEG files", "Index"):
        assert any(row.startswith(f"| {interface}") and "%" in row for row in rows), interface
    assert [row.split()[1] for row in rows if "skipped" in row] == ["gpu-decode", "cuml"]
    assert all(text in report for text in ("Software GPU", "score_windows", "fused_descriptors"))
    assert re.findall(r"^## .*: (.*), \d+ s$", report, re.MULTILINE) == ["passed"] * 5


@pytest.fixture
def run_group(emulator, capsys):
    def run(group):
        status = gpu_interfaces.main(gpu_interfaces.TINY, [group])
        return status, capsys.readouterr().out

    return run


@pytest.mark.thorough
@pytest.mark.parametrize(("fails", "row"), [(False, "decoded on the GPU |"), ("to start", "| gpu-decode | FAILED")])
def test_the_row_of_nvimagecodec_with_a_stand_in(emulator, run_group, monkeypatch, fails, row):
    from tests.emulator.nvidia import ImageCodec

    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", ImageCodec(emulator, fails))
    monkeypatch.setattr(lending, "_idle", {})
    status, table = run_group("gpu-decode")
    assert status == bool(fails), table
    assert row in table, table


@pytest.mark.gpu
def test_the_row_of_cuml_with_a_stand_in(softgpu, capsys, monkeypatch):
    monkeypatch.setattr(svm, "cuml_svm", lambda: LinearSVC)
    status, table = gpu_interfaces.main(gpu_interfaces.TINY, ["cuml"]), capsys.readouterr().out
    assert status == 0, table
    assert "| cuML's SVM" in table, table


@pytest.mark.skipif(os.name != "posix", reason="the report ends groups of processes")
def test_a_step_that_runs_out_of_time_keeps_its_output():
    step = gpu_report.Step("", ["sh", "-c", "echo begun; sleep 60 & wait"], 0)
    assert gpu_report.run(step, 1) == ("OUT OF TIME", "begun\n")
