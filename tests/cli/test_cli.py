"""The command line."""

import json
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
import skimage.color
import skimage.feature
from PIL import Image

from gpuhog import HOG, Detector, detect_files
from gpuhog.backends.cpu import CpuBackend
from gpuhog.cli import main
from gpuhog.cli.messages import with_flags
from tests.conftest import has_gpu
from tests.support import assert_close, json_lines, street
from tests.support import run_cli as run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, people in [("a/one.png", [(120, 40, 170)]), ("a/sub/none, é.JPG", []), ("b/one.png", [(220, 40, 170)])]:
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(street(people)).save(name)


def records(*arguments, status=0):
    return json_lines(run("detect", *arguments, status=status).stdout)


def test_records_equal_the_librarys_detections(device):
    [record] = records("./a/one.png", "--device", device, "--threshold", "-0.9", "--scale-step", "1.2")
    found = Detector.load("person", device).detect(street(), -0.9, scale_step=1.2)
    assert list(record) == ["source", "width", "height", "boxes", "scores", "labels"]
    assert record["source"] == "./a/one.png"
    assert record["width"] == 320
    assert record["height"] == 240
    assert record["labels"] == found.labels
    assert_close(np.float32(record["boxes"]), found.xyxy, 0)
    assert_close(np.float32(record["scores"]), found.scores, 0)


def test_folders_and_bad_files():
    Path("a/broken.jpg").write_text("no picture")
    Image.fromarray(np.full((200, 200), np.nan, np.float32)).save("a/nan.tif")
    lines = records("b/one.png", "missing.jpg", "a", status=3)
    names = ["b/one.png", "missing.jpg", "a/broken.jpg", "a/nan.tif", "a/one.png", "a/sub/none, é.JPG"]
    assert [Path(line["source"]) for line in lines] == list(map(Path, names))
    assert [len(line["boxes"]) if "boxes" in line else list(line) for line in lines] == [
        1,
        *[["source", "error"]] * 3,
        1,
        0,
    ]


def test_each_page_has_a_record_and_a_picture():
    Image.fromarray(street([])).save("two.tif", save_all=True, append_images=[Image.fromarray(street())])
    assert [(line["frame"], len(line["boxes"])) for line in records("two.tif", "--draw", "out")] == [(0, 0), (1, 1)]
    assert len(list(Path("out").iterdir())) == 2


def test_drawings_do_not_collide():
    lines = records("a", "b", "--draw", "out")
    assert sorted(path.as_posix() for path in Path("out").rglob("*.*")) == [
        "out/one-2.png",
        "out/one.png",
        "out/sub/none, é.JPG",
    ]
    for name, line in [("out/one.png", lines[0]), ("out/one-2.png", lines[2])]:
        x1, y1, _, y2 = line["boxes"][0]
        assert Image.open(name).getpixel((int(x1) + 1, (y1 + y2) // 2)) == (0, 230, 90)


def test_drawings_inside_an_input_folder_are_no_inputs():
    assert records("a", "--draw", "a/out") == records("a", "--draw", "a/out", "--overwrite")


def test_nothing_is_overwritten_unasked():
    expected = records("a", "--draw", "out")
    Path("found.jsonl").write_text("earlier")
    assert "--overwrite" in run("detect", "a", "--draw", "out", status=1).stderr
    assert "--overwrite" in run("detect", "a", "-o", "found.jsonl", status=1).stderr
    assert "is an input" in run("detect", "a", "--draw", "a", "--overwrite", status=1).stderr
    assert "is an input" in run("detect", "found.jsonl", "-o", "found.jsonl", "--overwrite", status=1).stderr
    assert Path("found.jsonl").read_text() == "earlier"
    assert records("a", "-o", "found.jsonl", "--overwrite") == []
    assert [json.loads(line) for line in Path("found.jsonl").read_text().splitlines()] == expected


@pytest.mark.parametrize(
    "options", [("--stride", "0"), ("--device", "tpu"), ("--max-size", "20"), ("--threshold", "nan"), ("-o", "a.png")]
)
def test_wrong_usage(options):
    assert run("detect", "a", *options, status=2).stdout == ""


def test_failures_are_one_line():
    Path("empty").mkdir()
    message = 'Error: there are no image files in empty; videos are named one by one, or as "FOLDER/*"\n'
    assert run("detect", "empty", status=1).stderr == message
    assert "built-in" in run("detect", "a", "--model", "nobody", status=1).stderr
    assert run("detect", "a", "--device", "cuda:99", status=1).stderr.count("\n") == 1


def test_demo():
    assert "skimage.data.astronaut" in (report := run("demo").stdout)
    assert report.count("face at x") == 1
    assert Image.open("gpuhog-demo.png").size == (512, 512)
    report = run("demo", "a/one.png", "--device", "cpu", "--threads", "1").stdout
    assert all(part in report for part in ("cpu (1 thread)", " ms ", "person at x", "gpuhog-demo-2.png"))


def test_demo_without_scikit_image(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    assert 'pip install ".[demo]"' in run("demo", status=1).stderr


def statuses(report):
    return {line.split()[0]: line.split()[1] for line in report.splitlines()[1:]}


def test_features(device):
    Path("a/empty.png").touch()
    run("features", "a", "b", "-o", "out.npy", "--size", "240x320", "--grey", "--device", device, status=3)
    sources = [json.loads(line)["source"] for line in Path("out.sources.jsonl").read_text().splitlines()]
    assert sources == ["a/one.png", "a/sub/none, é.JPG", "b/one.png"]
    expected = [skimage.feature.hog(skimage.color.rgb2gray(np.asarray(Image.open(name)))) for name in sources]
    assert_close(np.load("out.npy"), expected, 1e-5)
    assert "--overwrite" in run("features", "b", "-o", "out.npy", status=1).stderr


def test_features_of_resized_images():
    run("features", "b", "-o", "out.npy", "--descriptor", "dalal-triggs", "--size", "64X32", "--cell", "4", "--signed")
    crop = Image.open("b/one.png").resize((32, 64), Image.Resampling.BILINEAR)
    assert_close(np.load("out.npy"), HOG.dalal_triggs((64, 32), cell=4, signed=True).describe([crop]), 0)
    for wrong in (["--size", "big"], ["--size", "5"], ["--signed"], ["-o", "out.csv"]):
        run("features", "b", "-o", "other.npy", *wrong, status=2)


def test_check():
    found = statuses(run("check").stdout)
    assert found["numpy"] == "ok"
    assert found["cpu"] == "ok"
    assert found["cuda"] == ("ok" if has_gpu() else "missing")
    assert statuses(run("check", "--device", "cuda:99", status=1).stdout) == {"cuda:99": "missing"}


def test_check_compares_a_gpu(emulator):
    assert statuses(run("check", "--device", "cuda").stdout)["cuda"] == "ok"


def test_check_fails_on_nan(monkeypatch):
    describe = CpuBackend.describe
    monkeypatch.setattr(CpuBackend, "describe", lambda *arguments: describe(*arguments) * np.nan)
    assert statuses(run("check", status=1).stdout)["cpu"] == "FAILED"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_loads_no_heavy_library():
    code = "import sys, gpuhog.cli; gpuhog.cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"numba", "cupy", "sklearn", "scipy", "torch", "av", "distributed", "matplotlib"} & set(
        python(code).stdout.split()
    )


def test_without_numba_it_is_slow_but_works():
    result = python("import sys; sys.modules['numba'] = None; import gpuhog.cli; gpuhog.cli.main(['detect', 'b'])")
    assert len(json.loads(result.stdout)["boxes"]) == 1
    assert "slow numpy back end" in result.stderr


def test_messages_name_arguments_in_python_and_flags_on_the_command_line():
    Path("found.jsonl").touch()
    with pytest.raises(FileExistsError, match="add overwrite=True or resume=True"):
        detect_files("a", "found.jsonl")
    assert "add --overwrite or --resume" in run("detect", "a", "-o", "found.jsonl", status=1).stderr
    assert "--coco-ids is for" in run("detect", "a", "--coco-ids", "ids.json", status=2).stderr
    with click.Context(main.commands["detect"]):
        assert with_flags("try value_range=(0, 255), or value_range=") == "try --value-range 0 255, or --value-range"
        for untouched in ["model=a/threshold=/b.jpg is empty", "set `tilts`", "run `gpuhog detect`"]:
            assert with_flags(untouched) == untouched


@pytest.mark.parametrize("command", ["detect", "features -o f.npy", "index -o i"])
def test_what_a_folder_does_not_give_is_counted(command):
    for name in ("a/clip.mp4", "a/sub/film.MOV", "a/raw.cr2", "a/Thumbs.db", "a/.DS_Store"):
        Path(name).touch()
    with pytest.warns(UserWarning, match="videos in them were passed over: 2"):
        report = run(*command.split(), "a").stderr
    assert "Passed over: 2 videos (.mov, .mp4) and 1 other file (.cr2);" in report


def test_no_value_of_an_option_is_passed_over():
    assert "'face' and 'person'" in run("detect", "a", "--model", "face", "--model=person", status=2).stderr
    assert "takes one value" in run("index", "a", "-o", "i", "--output", "j", status=2).stderr
    for name in "ab":
        Path(f"{name}.txt").write_text(name)
    assert records("--list", "a.txt", "--list", "b.txt", "--threads", "1", "--threads", "1") == records("a", "b")


@pytest.mark.parametrize("name", ["convert", "demo", "detect", "features", "heatmap", "index", "search"])
def test_every_command_that_reads_pixels_takes_their_range(name):
    assert "--value-range" in run(name, "--help").stdout


def test_a_value_range_reaches_the_pixels():
    grey = np.asarray(Image.open("a/one.png").convert("L"))
    Image.fromarray(grey).save("bytes.png")
    Image.fromarray(grey.astype(np.float32) + 900).save("floats.tif")
    ranged = "floats.tif", "--value-range", "900", "1155"
    first, second = (json.loads(run("heatmap", *given).stdout) for given in (["bytes.png"], ranged))
    assert first["tile_scores"] == second["tile_scores"]
    assert Path("bytes-heatmap.png").read_bytes() == Path("floats-heatmap.png").read_bytes()
    assert run("demo", "bytes.png").stdout.splitlines()[3:-1] == run("demo", *ranged).stdout.splitlines()[3:-1]
