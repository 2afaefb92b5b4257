"""Two jobs that want one file: all is kept, or the second is refused."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from PIL import Image

import gpuhog
from gpuhog import Detector, Index
from gpuhog.io import claims
from tests.support import noise, run_cli

IMAGES = [noise((40, 40), seed) for seed in range(30)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n, pixels in enumerate(IMAGES):
        Path("abc"[n % 3]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(f"{'abc'[n % 3]}/{n}.png")


def elsewhere(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def test_commands_that_add_at_once_keep_every_image():
    command = [sys.executable, "-m", "gpuhog", "index", "-o", "i", "--add", "--device", "numpy"]
    with claims.claimed(Path("i")):  # until both have started
        jobs = [subprocess.Popen([*command, name], stderr=subprocess.PIPE) for name in "ab"]
        assert all(b"Waiting" in job.stderr.readline() for job in jobs)
    for job in jobs:
        job.communicate()
    assert [job.returncode for job in jobs] == [0, 0]
    assert len(Index.load("i")) == 20
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b", "c", "i"]


@pytest.mark.parametrize("save_to", [None, "i"])
def test_threads_that_add_to_one_index_keep_every_image(save_to):
    index = Index()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: index.add(name, save_to=save_to), "abcabc"))
    assert len(index) == 30
    assert len(set(index.sources)) == 30
    assert len(pickle.loads(pickle.dumps(index))) == 30


def test_an_index_whose_file_has_changed_undoes_nothing():
    Index().add("a", save_to="i")
    first, second, third = (Index.load("i") for _ in range(3))
    first.add("b", save_to="i")
    second.add("c", save_to="i")
    third.add(IMAGES[:1])
    with pytest.raises(OSError, match="another job has changed i"):
        third.save("i")
    assert len(Index.load("i")) == 30
    assert len(second) == 30
    assert len(third) == 11


@pytest.mark.parametrize(
    "command",
    [
        "detect a -o r.jsonl --resume",
        "detect a -o r.csv --overwrite",
        "detect a -o r.json",
        "detect a --counts r.csv",
        "features a -o r.npy --overwrite",
        "index a -o r.index --overwrite",
        "heatmap a/0.png -o r.png",
    ],
)
def test_a_second_job_is_refused(command):
    path = Path(command.split()[3])
    with claims.claimed(path):
        assert "another job" in elsewhere(lambda: run_cli(*command.split(), status=1)).stderr
    assert not path.exists()


def test_a_running_job_keeps_its_results():
    def intrude(_):
        with pytest.raises(OSError, match="another job"):
            elsewhere(lambda: gpuhog.detect_files("b", "r.jsonl", overwrite=True))

    gpuhog.detect_files("a", "r.jsonl", on_record=intrude)
    assert len(Path("r.jsonl").read_text().splitlines()) == 10


def refuse(*_):
    raise PermissionError(13, "Access is denied")


@pytest.fixture
def windows(monkeypatch):
    """Forbids replacing a file that this process has mapped, and moving any aside."""
    if not hasattr(psutil.Process, "memory_maps"):
        pytest.skip("this system does not list a process's maps")

    def replace(source, target):
        if str(Path(target).resolve()) in [each.path for each in psutil.Process().memory_maps()]:
            refuse()
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(Path, "rename", refuse)


def test_no_file_is_mapped_while_it_is_replaced(windows):
    run_cli("index", "a", "-o", "i")
    run_cli("index", "b", "-o", "i", "--add")
    index = Index.load("i")
    index.search(IMAGES[0])
    index.add(IMAGES[:2])
    index.save("i")
    index.add("c", save_to="i")
    assert len(Index.load("i")) == 32
    Detector.load("person").save("model")
    Detector.load("model").save("model")


def test_an_index_outlives_a_refused_replacement(monkeypatch):
    Index().add("a", save_to="i")
    index, other = Index.load("i"), Index.load("i")
    index.add(IMAGES[1:2])
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(Path, "rename", refuse)
    with pytest.raises(PermissionError):
        index.add("b", save_to="i")
    assert len(index) == 11
    assert len(other) == 10
    assert index.search(IMAGES[3]).sources[0] == "a/3.png"
