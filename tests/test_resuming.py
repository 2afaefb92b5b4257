"""What a resumed job does again, and what it refuses."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import gpuhog
from gpuhog.io import video
from gpuhog.io.formats import UnreadableImageError
from tests.support import json_lines, run_cli, street, write_video

ONE = street([(60, 20, 110)], (150, 120))
JOB = "-o", "r.jsonl", "--resume"

pytestmark = pytest.mark.filterwarnings("ignore:folders give only images")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/1.jpg", "a/2.jpg", "disk/3.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(ONE).save(name)
    write_video("disk/clip.mp4", [ONE] * 2)


def results():
    return sorted(json_lines(Path("r.jsonl").read_text()), key=lambda record: record["source"])


@pytest.mark.parametrize("inputs", [["disk/3.jpg", "disk/clip.mp4"], ["disk"], ["disk/*"]])
def test_files_that_were_out_of_reach_are_tried_again(inputs):
    job = "detect", "a/1.jpg", *inputs, "a/2.jpg", *JOB, "--counts", "n.csv"
    Path("disk").rename("away")
    run_cli(*job, status=3)
    failed = Path("r.jsonl").read_bytes()
    run_cli(*job, status=3)
    assert Path("r.jsonl").read_bytes() == failed
    Path("away").rename("disk")
    assert "Files done already: 2." in run_cli(*job).stderr
    assert results() == list(gpuhog.iter_records(["a", *inputs]))
    assert len(Path("n.csv").read_text().splitlines()) == 1 + len(results())


def test_a_damaged_file_is_tried_again_once_it_has_changed():
    whole = {name: Path(name).read_bytes() for name in ("a/1.jpg", "disk/clip.mp4")}
    for name, content in whole.items():
        Path(name).write_bytes(content[:900])
    assert gpuhog.detect_files(["disk/clip.mp4", "a"], "r.jsonl").failures == 2
    assert gpuhog.detect_files(["disk/clip.mp4", "a"], "r.jsonl", resume=True).skipped_files == 3
    for name, content in whole.items():
        Path(name).write_bytes(content)
    summary = gpuhog.detect_files(["disk/clip.mp4", "a"], "r.jsonl", resume=True)
    assert (summary.images, summary.failures) == (3, 0)
    assert results() == list(gpuhog.iter_records(["a", "disk/clip.mp4"]))


@pytest.mark.parametrize("changed", [["a", "--threshold", "9"], ["a", "--value-range", "0", "99"], ["disk"]])
def test_overwriting_starts_afresh_only_if_the_job_is_another(changed):
    run_cli("detect", "a", *JOB)
    assert "Files done already: 2." in run_cli("detect", "a", *JOB, "--overwrite").stderr
    run_cli("detect", "gone", *JOB, "--overwrite", status=1)
    assert len(results()) == 2
    run_cli("detect", *changed, *JOB, status=1)
    run_cli("detect", *changed, *JOB, "--overwrite")
    assert results() == json_lines(run_cli("detect", *changed).stdout)


def test_pictures_that_are_asked_for_later_are_made_for_all():
    run_cli("detect", "disk/clip.mp4", "a/1.jpg", *JOB)
    run_cli("detect", "disk/clip.mp4", "a", *JOB, "--draw", "drawn", "--crops", "crops")
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["1.jpg", "2.jpg", "clip.mp4.mp4"]
    assert len(list(Path("crops").iterdir())) == 4


def test_a_job_of_format_1_resumes():
    run_cli("detect", "a/1.jpg", *JOB)
    note = json.loads(Path("r.jsonl.job").read_text())
    del note["value_range"]
    Path("r.jsonl.job").write_text(json.dumps(note))
    assert gpuhog.detect_files("a", "r.jsonl", resume=True).images == 1


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("r.jsonl", "width", "120"),
        ("r.jsonl", "labels", [["person"]]),
        ("r.jsonl", "scores", [True]),
        ("r.jsonl", "boxes", [[9, 9, 1, 1]]),
        ("r.jsonl", "frame", -1),
        ("r.jsonl", "time", "noon"),
        ("r.jsonl", "error", {}),
        ("r.jsonl.job", "threshold", "low"),
        ("r.jsonl.job", "frame_step", 0),
        ("r.jsonl.job", "folders", [1]),
        ("r.jsonl.job", "outputs", 7),
        ("r.jsonl.job", "labels", "person"),
    ],
)
def test_a_mistyped_field_is_named(name, field, value):
    run_cli("detect", "a/1.jpg", *JOB)
    Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | {field: value}) + "\n")
    for command in (["detect", "a", *JOB], ["convert", "r.jsonl", "-o", "r.csv"]):
        message = run_cli(*command, status=1).stderr
        assert (name in message, f'"{field}" must be' in message) == (True, True)


def test_converting_draws_with_the_jobs_value_range():
    shutil.rmtree("disk")
    run_cli("detect", "a", *JOB, "--value-range", "0", "128", "--draw", "first")
    run_cli("convert", "r.jsonl", "--draw", "same")
    run_cli("convert", "r.jsonl", "--draw", "other", "--value-range", "0", "255")
    first, same, other = (Path(name, "1.jpg").read_bytes() for name in ("first", "same", "other"))
    assert first == same != other


def test_records_that_went_through_a_table_read_the_same():
    run_cli("detect", "a", "gone.jpg", "disk/clip.mp4", *JOB, status=3)
    records = json_lines(Path("r.jsonl").read_text())
    columns = sorted({name for record in records for name in record})
    lines = [json.dumps({name: record.get(name) for name in columns}) for record in records]
    Path("table.jsonl").write_text("\n".join(json.dumps(json.loads(line, parse_int=float)) for line in lines))
    assert run_cli("convert", "table.jsonl").stdout == Path("r.jsonl").read_text()


def test_a_video_whose_disk_failed_midway_is_read_again(monkeypatch):
    def failing(source):
        yield next(read_frames(source))
        raise UnreadableImageError(os.strerror(errno.EIO))

    jobs, read_frames = [["detect", "disk/*", *JOB], ["index", "disk/*", "-o", "i", "--add"]], video.read_frames
    with monkeypatch.context() as patch:
        patch.setattr(video, "read_frames", failing)
        for job in jobs:
            run_cli(*job, status=3)
    for job in jobs:
        run_cli(*job)
    assert (results(), len(gpuhog.Index.load("i"))) == (list(gpuhog.iter_records("disk/*")), 3)
