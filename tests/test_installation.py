"""The release's files hold what they should, and each works in a fresh environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from gpuhog import __version__
from gpuhog.backends.cuda import sources
from tests.paths import ROOT
from tests.support import street

pytestmark = pytest.mark.thorough
UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the sdist, so it lacks whatever that does."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--out-dir", folder, ROOT], check=True)
    return {
        "wheel": folder / f"gpuhog-{__version__}-py3-none-any.whl",
        "sdist": folder / f"gpuhog-{__version__}.tar.gz",
    }


def tracked(*folders):
    return set(subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).splitlines())


def test_twine_accepts_both(built):
    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", *built.values()], check=True)


def test_the_wheel_holds_the_package_and_its_kernels(built):
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = set(wheel.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == tracked("gpuhog") | {f"gpuhog/{name}" for name in tracked("kernels")}
    assert any(name.endswith("/LICENSE") for name in metadata)


def test_the_sdist_holds_the_checkout_without_its_ci(built):
    with tarfile.open(built["sdist"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names == tracked() - tracked(".ci", ".github", ".gitattributes") | {"PKG-INFO"}


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_installed_copy(tmp_path, built, way):
    """With no extra, so that a core dependency which is not declared would be missed."""
    home, requirement = tmp_path / "venv", built.get(way, f"git+{ROOT.as_uri()}")
    subprocess.run([*UV, "venv", "--python", sys.executable, home], check=True)
    subprocess.run([*UV, "pip", "install", "--python", home, requirement], check=True)

    def run(program, *arguments):
        command = shutil.which(program, path=home / ("Scripts" if os.name == "nt" else "bin")), *arguments
        environment = {
            name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "PYTHONPATH")
        }
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    Image.fromarray(street()).save(tmp_path / "street.png")
    first, second = run("gpuhog", "detect", "street.png"), run("gpuhog", "detect", "street.png", "--draw", "drawn")
    assert json.loads(first.stdout)["labels"] == ["person"]
    assert "Compiling" in first.stderr
    assert second.stdout == first.stdout
    [summary] = second.stderr.splitlines()
    assert summary.startswith("1 image, 1 box, 0 failures")
    assert (tmp_path / "drawn/street.png").is_file()
    assert run("gpuhog", "--version").stdout.split()[-1] == __version__

    folder = Path(run("python", "-c", "from gpuhog.backends.cuda import sources; print(sources.FOLDER)").stdout.strip())
    assert folder.is_relative_to(home)
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in sources.FOLDER.iterdir())
