"""What a resumed job does again, and what it refuses."""

import errno
import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gpuhog
from gpuhog.io import inputs, video
from gpuhog.io.formats import UnreadableImageError
from tests.paths import STORED
from tests.support import json_lines, noise, run_cli, street, write_video

ONE = street([(60, 20, 110)], (150, 120))
JOB = "-o", "r.jsonl", "--resume"
BY_TIME_OF_CHANGE = pytest.mark.skipif(os.name == "nt", reason="Windows's stat has no status-change time")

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


@pytest.mark.parametrize("names", [["disk/3.jpg", "disk/clip.mp4"], ["disk"], ["disk/*"]])
def test_files_that_were_out_of_reach_are_tried_again(names):
    job = "detect", "a/1.jpg", *names, "a/2.jpg", *JOB, "--counts", "n.csv"
    Path("disk").rename("away")
    run_cli(*job, status=3)
    failed = Path("r.jsonl").read_bytes()
    run_cli(*job, status=3)
    assert Path("r.jsonl").read_bytes() == failed
    Path("away").rename("disk")
    assert "Files done already: 2." in run_cli(*job).stderr
    assert results() == list(gpuhog.iter_records(["a", *names]))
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
    assert summary.images == 3
    assert summary.failures == 0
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


def test_pictures_that_one_run_was_not_asked_for_are_made_later():
    for arguments in (["a/1.jpg", "--draw", "drawn"], ["a"], ["a", "--draw", "drawn"]):
        run_cli("detect", *arguments, *JOB)
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["1.jpg", "2.jpg"]


def replace_photo(path, pixels):
    """By one that was taken earlier, as a copy that keeps its time."""
    before = Path(path).stat()
    Image.fromarray(pixels).save(path)
    started = max(each.stat().st_ctime_ns for each in Path().glob("*.job"))
    while os.name != "nt" and Path(path).stat().st_ctime_ns <= started:
        Path(path).touch()  # the file system's clock is coarse
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["a/1.jpg", pytest.param("a/3.bmp", marks=BY_TIME_OF_CHANGE)])  # a BMP keeps its size
def test_a_replaced_photo_is_searched_again(name):
    Image.fromarray(ONE).save("a/3.bmp")
    job = "detect", "a", *JOB, "--counts", "n.csv", "--crops", "crops"
    run_cli(*job)
    replace_photo(name, np.zeros_like(ONE))
    run_cli("detect", "a/2.jpg", *JOB)  # a run that does not see it must not vouch for it
    assert "Files done already: 2." in run_cli(*job).stderr
    assert results() == list(gpuhog.iter_records("a"))
    assert sorted(Path("n.csv").read_text().count(f",{count},") for count in (0, 1)) == [1, 2]
    assert len(list(Path("crops").iterdir())) == 2, "the crop of the old photo stayed"
    assert "Files done already: 3." in run_cli(*job).stderr


def test_a_replaced_photo_gets_no_old_boxes():
    run_cli("detect", "a", *JOB)
    replace_photo("a/1.jpg", np.zeros_like(ONE))
    for output in ("--draw", "--crops", "--annotations"):
        assert "1.jpg has changed" in run_cli("convert", "r.jsonl", output, "new", status=1).stderr


def test_a_video_that_was_replaced_midway_starts_again():
    run_cli("detect", "disk/clip.mp4", *JOB)
    write_video("disk/clip.mp4", [np.zeros_like(ONE)] * 3)
    run_cli("detect", "./disk/clip.mp4", *JOB)
    assert results() == list(gpuhog.iter_records("./disk/clip.mp4"))


def test_files_that_were_moved_together_or_are_away_keep_their_records():
    run_cli("detect", "a", *JOB)
    Path("a").rename("away")
    assert gpuhog.detect_files(["a/1.jpg", "a/2.jpg"], "r.jsonl", resume=True).skipped_files == 2
    shutil.copytree("away", "a")
    assert gpuhog.detect_files("a", "r.jsonl", resume=True).skipped_files == 2


@pytest.fixture(params=[("first", 1), ("second", 2)], ids=["first", "second"])
def stored_job(request):
    """As each of the first two releases left it after two photos of three. Gives a function that resumes it."""
    name, version = request.param
    model = STORED / f"face-format-{version}.safetensors"
    shutil.copytree(STORED / "jobs/photos", "photos", copy_function=shutil.copyfile)
    for suffix in ("jsonl", "jsonl.job"):
        shutil.copyfile(STORED / f"jobs/{name}.{suffix}", f"r.{suffix}")
    return partial(gpuhog.detect_files, "photos", "r.jsonl", model, min_size=36, device="numpy", resume=True)


def test_a_job_of_an_earlier_built_in_model_says_that_the_model_changed(stored_job):
    before = Path("r.jsonl").read_text()
    with pytest.raises(ValueError, match=r"another model, of 'face' \(a built-in model can change"):
        gpuhog.detect_files("photos", "r.jsonl", "face", min_size=36, resume=True)
    assert Path("r.jsonl").read_text() == before


def test_a_stored_job_opens_and_resumes(stored_job):
    before = Path("r.jsonl").read_text()
    assert run_cli("convert", "r.jsonl").stdout == before
    assert stored_job().images == 1
    assert stored_job().images == 0
    assert Path("r.jsonl").read_text().startswith(before)


@pytest.mark.parametrize("before_the_last_run", [pytest.param(False, marks=BY_TIME_OF_CHANGE), True])
def test_a_stored_job_notices_a_replaced_photo(stored_job, before_the_last_run):
    replace_photo("photos/1.jpg", np.zeros((50 if before_the_last_run else 96, 96), np.uint8))
    if before_the_last_run:
        Path("r.jsonl.job").touch()
    assert stored_job().skipped_files == 1
    assert [len(record["boxes"]) for record in results()] == [0, 1, 1]


def test_an_index_without_stamps_describes_its_files_again(monkeypatch):
    shutil.copytree(STORED / "jobs/photos", "photos", copy_function=shutil.copyfile)
    index = gpuhog.Index.load(STORED / "jobs/first.index")
    for module in ("io.inputs", "retrieval.index"):
        monkeypatch.setattr(f"gpuhog.{module}.full_path", lambda source: f"/tmp/photos/{Path(source).name}")  # as then
    monkeypatch.setattr("gpuhog.retrieval.index.stamp", lambda path: inputs.stamp(Path("photos", Path(path).name)))
    Image.fromarray(ONE).save("photos/1.jpg")
    assert index.add("photos").images == 3
    assert index.add("photos").images == 0
    assert len(index) == 3
    assert index.search("photos/1.jpg").distances[0] < 1e-3


def test_a_refusal_names_the_model_or_else_every_setting():
    for suffix in ("jsonl", "jsonl.job"):
        shutil.copyfile(STORED / f"jobs/first.{suffix}", f"r.{suffix}")
    with pytest.raises(ValueError, match="another model, of 'face'"):
        gpuhog.detect_files("a", "r.jsonl", "face", resume=True)
    with pytest.raises(ValueError, match=r"with threshold 0.05, not 1.0; min_size 36.0, not 50"):
        gpuhog.detect_files("a", "r.jsonl", STORED / "face-format-1.safetensors", threshold=1, min_size=50, resume=True)


def test_a_job_with_another_classifier_runs_and_resumes():
    hog, labels = gpuhog.HOG.dalal_triggs(), np.arange(8) % 2

    def detector(seed, *steps):
        classifier = make_pipeline(*steps, GaussianNB()).fit(hog.describe(noise((8, 128, 64), seed)), labels)
        return gpuhog.Detector.from_estimator(classifier, hog)

    assert gpuhog.detect_files("a/1.jpg", "r.jsonl", detector(0)).images == 1
    assert gpuhog.detect_files("a", "r.jsonl", detector(0), resume=True).skipped_files == 1
    with pytest.raises(ValueError, match="another model"):
        gpuhog.detect_files("a", "r.jsonl", detector(1), resume=True)
    assert gpuhog.detect_files("a", "other.jsonl", detector(0, FunctionTransformer(lambda rows: rows))).images == 2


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
        ("r.jsonl.job", "stamps", {"a/1.jpg": 7}),
        ("r.jsonl.job", "labels", "person"),
    ],
)
def test_a_mistyped_field_is_named(name, field, value):
    run_cli("detect", "a/1.jpg", *JOB)
    Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | {field: value}) + "\n")
    for command in (["detect", "a", *JOB], ["convert", "r.jsonl", "-o", "r.csv"]):
        message = run_cli(*command, status=1).stderr
        assert name in message
        assert f'"{field}" must be' in message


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
    assert results() == list(gpuhog.iter_records("disk/*"))
    assert len(gpuhog.Index.load("i")) == 3
