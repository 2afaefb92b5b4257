"""What one system writes serves on another, and what Windows does its own way does no harm."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gpuhog
from gpuhog import Index
from gpuhog.io import atomic, inputs
from gpuhog.io.annotations.writing import DatasetWriter, Item
from tests.paths import STORED
from tests.support import json_lines, run_cli

PHOTOS = ["photos/1.jpg", "photos/sub/2.jpg", "photos/sub/3.jpg"]
FACES = "--model", STORED / "face-format-2.safetensors", "--min-size", 36, "--device", "numpy"
COMMAND = [sys.executable, "-m", "gpuhog"]

windows_only = pytest.mark.skipif(os.name != "nt", reason="tests what only Windows does")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    (tmp_path / "here/photos/sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    for name in PHOTOS:
        shutil.copyfile(STORED / "jobs/photos" / Path(name).name, name)
        os.utime(name, ns=(0, 1_700_000_000_123_456_789))


def sources(results):
    return [record["source"] for record in json_lines(run_cli("convert", results).stdout)]


def move_away(monkeypatch, tick_ns):
    """Copy the folder to a disk that keeps coarser times, and go on there."""
    here, there = Path.cwd(), Path.cwd().with_name("there")
    shutil.copytree(here, there)
    for file in there.rglob("*.*"):
        os.utime(file, ns=(0, file.stat().st_mtime_ns // tick_ns * tick_ns))
    monkeypatch.chdir(there)
    shutil.rmtree(here)


@pytest.mark.parametrize("given", ["photos", "photos/", "photos/**/*.jpg", "photos/*"])
def test_records_and_indexes_have_only_slashes(given):
    own_spelling = given.replace("/", os.sep)
    run_cli("detect", own_spelling, *FACES, "-o", "r.jsonl", "--draw", "drawn")
    assert [record["source"] for record in json_lines(Path("r.jsonl").read_text())] == PHOTOS
    assert "\\" not in Path("r.jsonl.job").read_text()
    run_cli("index", own_spelling, "-o", "i", "--device", "numpy")
    assert b"\\" not in Index.load("i").store.collection.text


@pytest.mark.parametrize("tick_ns", [100, 10**9], ids=["NTFS", "tar"])
def test_a_job_goes_on_elsewhere_with_all_its_outputs(monkeypatch, tick_ns):
    outputs = "-o", "out/r.jsonl", "--resume", "--draw", "drawn", "--counts", "out/n.csv"
    Path(PHOTOS[2]).rename("later.jpg")
    run_cli("detect", "photos", *FACES, *outputs)
    move_away(monkeypatch, tick_ns)
    Path("later.jpg").rename(PHOTOS[2])
    assert "Files done already: 2." in run_cli("detect", "photos", *FACES, *outputs).stderr
    assert sources("out/r.jsonl") == PHOTOS
    assert len(list(Path("drawn").rglob("*.jpg"))) == len(Path("out/n.csv").read_text().splitlines()) - 1 == 3


def test_another_systems_third_time_does_not_count():
    """Windows's is that of a file's creation."""
    job = "detect", PHOTOS[0], *FACES, "-o", "r.jsonl", "--resume"
    run_cli(*job)
    note = json.loads(Path("r.jsonl.job").read_text())
    note["stamps"][PHOTOS[0]][2] = 1
    for system, is_done in [({"nt": "posix", "posix": "nt"}[os.name], True), (os.name, False)]:
        Path("r.jsonl.job").write_text(json.dumps(note | {"system": system}))
        assert ("Files done already: 1." in run_cli(*job).stderr) == is_done, system


@given(st.integers(10**18, 2 * 10**18), st.sampled_from([1, 100, 10**7, 10**9]), st.integers(1, 100))
def test_a_coarser_copy_is_the_same_version_and_a_later_edit_is_not(time, tick, seconds):
    cut = time // tick * tick
    assert inputs.same_version([5, time], [5, cut])
    assert inputs.same_version([5, cut], [5, time])
    assert not inputs.same_version([5, time], [6, cut])
    assert not inputs.same_version([5, cut], [5, cut + seconds * 10**9])


@pytest.mark.parametrize("tick_ns", [100, 10**9], ids=["NTFS", "tar"])
def test_an_index_that_has_moved_holds_each_image_once(monkeypatch, tick_ns):
    Index("compact", "numpy").add("photos", save_to="i")
    move_away(monkeypatch, tick_ns)
    run_cli("index", "photos", "-o", "i", "--add", "--device", "numpy")
    assert Index.load("i").sources == PHOTOS


def test_a_job_that_the_last_release_wrote_on_windows_resumes():
    for suffix in ("jsonl", "jsonl.job"):
        shutil.copyfile(STORED / f"jobs/windows.{suffix}", f"r.{suffix}")
    run_cli("convert", "r.jsonl", "--draw", "drawn", "--annotations", "set.json")
    assert Path("drawn/sub/2.jpg").exists()
    assert [len(example.boxes) for example in gpuhog.read_annotations("set.json")] == [1, 1]
    assert "Files done already: 2." in run_cli("detect", "photos", *FACES, "-o", "r.jsonl", "--resume").stderr
    assert sources("r.jsonl") == ["./photos/1.jpg", "./photos/sub/2.jpg", PHOTOS[2]]


def test_an_index_that_the_last_release_wrote_on_windows_opens_and_grows():
    index = Index.load(STORED / "jobs/windows.index", "numpy")
    assert index.search(PHOTOS[1]).sources == ["./photos/sub/2.jpg", "./photos/1.jpg"]
    for entry in index.store.collection.entries():
        os.utime(entry["source"], ns=(0, entry["stamp"][1]))
    index.add("photos")
    assert index.sources == PHOTOS
    assert index.evaluate().classes == 2


def test_a_list_from_windows_names_the_same_files():
    Path("list.txt").write_bytes(b"photos\\1.jpg\r\nphotos\\sub\r\n")
    run_cli("detect", "--list", "list.txt", *FACES, "-o", "r.jsonl")
    assert sources("r.jsonl") == PHOTOS


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names")
def test_a_backslash_in_a_name_stays_a_letter():
    name = "photos/sub\\2.jpg"  # beside photos/sub/2.jpg
    shutil.copyfile(PHOTOS[0], name)
    job = "detect", "photos", *FACES, "-o", "r.jsonl", "--resume"
    run_cli(*job)
    assert "Files done already: 4." in run_cli(*job).stderr
    run_cli("index", "photos", "-o", "i", "--device", "numpy")
    assert sources("r.jsonl") == Index.load("i").sources == [*PHOTOS, name]


def test_a_drives_recycle_bin_is_hidden():
    shutil.copytree("photos/sub", "photos/$RECYCLE.BIN")
    assert inputs.list_inputs("photos").sources == PHOTOS


def test_a_data_set_has_no_names_of_devices_and_no_carriage_returns():
    names = ["con.jpg", "AUX.tar.jpg", "com1.jpg", "console.jpg"]
    items = [Item(Path(name), (9, 9), np.array([[0.0, 0, 5, 5]]), ["a"], Image.new("L", (9, 9))) for name in names]
    DatasetWriter(Path("set"), ["a"], [], overwrite=False).write(items)
    assert {each.name for each in Path("set/images").iterdir()} == {"_con.jpg", "_AUX.tar.jpg", "_com1.jpg", names[3]}
    assert not any(b"\r" in each.read_bytes() for each in Path("set/labels").iterdir())


@pytest.fixture
def held_open(monkeypatch):
    """As on Windows, no file can be renamed over one that is in use."""

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    Path("held").write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", refuse)
    return refuse


def test_a_file_in_use_is_moved_aside(held_open):
    atomic.write_bytes(Path("held"), b"new")
    assert Path("held").read_bytes() == b"new"
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("stuck", "message"), [("", "close any program"), (".part", "denied")])
def test_a_file_that_cannot_be_moved_stays_as_it_was(held_open, monkeypatch, stuck, message):
    def rename(source, target):
        is_stuck = source.suffix == stuck and not source.parent.suffix
        return held_open() if is_stuck else os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(PermissionError, match=message):
        atomic.write_bytes(Path("held"), b"new")
    assert Path("held").read_bytes() == b"old"
    assert not list(Path().glob(".*"))


def test_another_program_can_add_to_an_index_that_is_open():
    name = "写真 é.index"
    Index("compact", "numpy").add(PHOTOS[0], save_to=name)
    reader = Index.load(name, "numpy")
    subprocess.run([*COMMAND, "index", "photos", "-o", name, "--add", "--device", "numpy"], check=True)
    assert reader.search(PHOTOS[0]).sources == PHOTOS[:1]
    reader.add("photos", save_to=name)
    assert reader.sources == PHOTOS
    assert not list(Path().glob(".*")), "an earlier version stayed after its last reader had gone"


@windows_only
def test_a_command_gets_its_patterns_whole_and_prints_any_letter():
    shutil.copyfile(PHOTOS[0], "写真[1].jpg")
    shutil.copyfile(PHOTOS[1], "写真1.jpg")
    home = os.environ | {"USERPROFILE": str(Path("photos").resolve())}
    command = [*COMMAND, "duplicates", "写真[1].jpg", "~\\1.jpg", "--device", "numpy"]
    printed = subprocess.run(command, env=home, capture_output=True, check=True).stdout.decode()
    assert "写真[1].jpg" in printed
    assert "photos/1.jpg" in printed


@windows_only
def test_letter_case_does_not_make_another_file():
    run_cli("detect", "photos", *FACES, "-o", "r.jsonl")
    assert "Files done already: 3." in run_cli("detect", "PHOTOS", *FACES, "-o", "r.jsonl", "--resume").stderr
    index = Index("compact", "numpy")
    assert [index.add(name).images for name in ("photos", "PHOTOS")] == [3, 0]
