"""An installed copy works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from gpuhog.backends.cuda import sources
from tests.paths import ROOT
from tests.support import street

pytestmark = pytest.mark.thorough
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_copy(tmp_path, way):
    site, requirement = tmp_path / "site", f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        [requirement] = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, requirement], check=True)
    assert sorted(path.name for path in (site / "gpuhog/kernels").iterdir()) == sorted(
        path.name for path in sources.FOLDER.iterdir()
    )
    assert not (site / "kernels").exists()

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        environment.pop("NUMBA_CACHE_DIR", None)
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)

    Image.fromarray(street()).save(tmp_path / "street.png")
    first, second = (run(shutil.which("gpuhog", path=site / "bin"), "detect", "street.png") for _ in range(2))
    assert json.loads(first.stdout)["labels"] == ["person"]
    assert "Compiling" in first.stderr
    assert second.stdout == first.stdout
    [summary] = second.stderr.splitlines()
    assert summary.startswith("1 image, 1 box, 0 failures")
    folder = run(sys.executable, "-c", "from gpuhog.backends.cuda import sources; print(sources.FOLDER)").stdout
    assert Path(folder.strip()) == site / "gpuhog/kernels"
