"""Jobs over many files: inputs, outputs and faults."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from PIL import Image

import gpuhog
from gpuhog.backends.garbage import uncollected
from gpuhog.io.inputs import parse_list
from tests.support import STALL, iou, json_lines, run_cli, street, write_video

ONE, NONE = street([(60, 20, 110)], (150, 120)), street([], (150, 120))
COMMAND = [sys.executable, "-m", "gpuhog", "detect"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in [("a/one.jpg", ONE), ("a/sub/none.png", NONE), ("b/one.jpg", ONE)]:
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(name)
    Path("b/=bad.jpg").touch()
    write_video("clip.mp4", [ONE, NONE] * 3)


def detect(*arguments, **options):
    return json_lines(run_cli("detect", *arguments, **options).stdout)


def rows(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8").splitlines()))


def test_patterns_lists_and_standard_input():
    expected = detect("a/one.jpg", "a/sub/none.png")
    Path("list.txt").write_bytes(b'\xef\xbb\xbf"a/one.jpg"\r\n\r\na/sub \r\n')
    assert detect("a/**/*") == detect("a/*") == detect("--list", "list.txt") == expected
    assert detect("-", input="a/one.jpg\na/sub/none.png\n") == list(gpuhog.iter_records("a")) == expected
    assert list(detect("a/*.gif", status=3)[0]) == ["source", "error"]
    shutil.copy("a/one.jpg", "[1].jpg")
    assert len(detect("[1].jpg")[0]["boxes"]) == 1
    assert parse_list(b"a\nb\0c\0") == ["a\nb", "c"]


def test_video():
    records = detect("clip.mp4")
    assert [(each["frame"], each["time"], len(each["boxes"])) for each in records] == [
        (n, n / 10, 1 - n % 2) for n in range(6)
    ]
    assert detect("clip.mp4", "--frame-step", "4", "--draw", "out") == records[::4]
    with av.open("out/clip.mp4.mp4") as drawn:
        frames = [frame.to_ndarray(format="rgb24") for frame in drawn.decode()]
        assert len(frames) == 2
        assert drawn.streams[0].average_rate == 2.5
    assert (frames[0][..., 1].astype(int) - frames[0][..., 0]).max() > 100


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4"])
def test_a_video_that_is_cut_short_says_so(suffix):
    whole = Path(f"whole.{suffix}")
    write_video(whole, [np.roll(ONE, n, 1) for n in range(40)], **{"movflags": "faststart"} if suffix == "mp4" else {})
    Path(f"cut.{suffix}").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    assert len(detect(whole, "--frame-step", "10")) == 4
    *frames, last = detect(f"cut.{suffix}", "--frame-step", "5", status=3)
    assert len(frames) > 1
    assert list(last) == ["source", "error"]


def test_tables():
    os.chdir("b")
    run_cli("detect", "=bad.jpg", "../a", "-o", "boxes.csv", "--counts", "counts.csv", status=3)
    assert [(row["source"], row["count"], row["error"]) for row in rows("counts.csv")] == [
        ("'=bad.jpg", "", "the file is empty"),
        ("../a/one.jpg", "1", ""),
        ("../a/sub/none.png", "0", ""),
    ]
    assert [row["label"] for row in rows("boxes.csv")] == ["", "person", ""]
    assert [float(rows("boxes.csv")[1][name]) for name in ("x1", "y1", "x2", "y2")] == detect("one.jpg")[0]["boxes"][0]


def test_coco_results():
    images = [
        {"id": 70, "file_name": "a/one.jpg"},
        {"id": 9, "file_name": "b/one.jpg"},
        {"id": 5, "file_name": "none.png"},
    ]
    Path("ids.json").write_text(json.dumps({"images": images, "categories": [{"id": 4, "name": "Person"}]}))
    shutil.copy("a/one.jpg", "000139.jpg")
    for inputs, expected in [
        (["a", "b/one.jpg"], [(1, 1), (3, 1)]),
        (["a", "b/one.jpg", "--coco-ids", "ids.json"], [(70, 4), (9, 4)]),
        (["000139.jpg"], [(139, 1)]),
        (["a/sub"], []),
    ]:
        run_cli("detect", *inputs, "-o", "out.json", "--overwrite")
        results = json.loads(Path("out.json").read_text())
        assert [(each["image_id"], each["category_id"]) for each in results] == expected
        assert all(each["bbox"][2] < 60 < each["bbox"][3] for each in results)


def test_convert_equals_detecting_again():
    inputs, outputs = ["a", "b/one.jpg", "clip.mp4"], ["-o", "{}.csv", "--counts", "{}-counts.csv", "--crops", "{}"]
    run_cli("detect", *inputs, "--threshold", "-1", "-o", "low.jsonl")
    run_cli("detect", *inputs, "--threshold", "0", *(word.format("direct") for word in outputs))
    run_cli("convert", "low.jsonl", "--threshold", "0", *(word.format("later") for word in outputs))
    assert rows("later.csv") == rows("direct.csv")
    assert rows("later-counts.csv") == rows("direct-counts.csv")
    crops = [sorted(path.read_bytes() for path in Path(name).rglob("*.png")) for name in ("direct", "later")]
    assert len(crops[0]) == 5
    assert crops[0] == crops[1]
    assert "detect again" in run_cli("convert", "low.jsonl", "--threshold", "-2", status=1).stderr
    assert "is an input" in run_cli("convert", "low.jsonl", "-o", "low.jsonl", "--overwrite", status=1).stderr
    assert "--overwrite" in run_cli("convert", "low.jsonl", "--crops", "later", status=1).stderr


@pytest.mark.parametrize("extra", [[], ["--draw", "out"]])
def test_resuming_from_any_byte(extra):
    job = (
        "detect",
        "a",
        "clip.mp4",
        "b",
        "a/one.jpg",
        "clip.mp4",
        "-o",
        "r.jsonl",
        "--counts",
        "n.csv",
        "--resume",
        *extra,
    )
    run_cli(*job, status=3)
    whole, counts = Path("r.jsonl").read_bytes(), rows("n.csv")
    ends = np.flatnonzero(np.frombuffer(whole, np.uint8) == 10) + 1
    for cut in [0, 5, *ends[:: 3 if extra else 1], *(ends[::4] - 1)]:
        Path("r.jsonl").write_bytes(whole[:cut])
        run_cli(*job, status=3)
        assert Path("r.jsonl").read_bytes() == whole, cut
        assert rows("n.csv") == counts, cut
        if extra:
            with av.open("out/clip.mp4.mp4") as drawn:
                assert drawn.streams[0].frames == 6


def test_a_job_that_draws_leaves_no_video_open():
    with uncollected():
        gpuhog.detect_files(["a", "b", "clip.mp4"], draw="out")
        assert [each.path for each in psutil.Process().open_files() if Path.cwd() in Path(each.path).parents] == []


def test_resuming_takes_new_files_and_refuses_other_changes():
    run_cli("detect", "a/sub", "-o", "r.jsonl")
    before = Path("r.jsonl").read_text()
    for change, message in [
        (["a", "--threshold", "0.9"], "threshold"),
        (["a", "--model", "face"], "started with"),
        (["a", "--frame-step", "2"], "frame_step 1, not 2"),
        (["b"], "other inputs"),
    ]:
        assert message in run_cli("detect", *change, "-o", "r.jsonl", "--resume", status=1).stderr
    assert Path("r.jsonl").read_text() == before
    assert gpuhog.detect_files("a", "r.jsonl", resume=True).images == 1
    assert json_lines(Path("r.jsonl").read_text()) == detect("a")[::-1]
    Path("r.jsonl.job").unlink()
    assert "is missing" in run_cli("detect", "a", "-o", "r.jsonl", "--resume", status=1).stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals and a limit on file sizes")
def test_kills_and_a_full_disk_lose_nothing():
    def after(setup):  # preexec_fn can hang in a process that has threads
        return [sys.executable, "-c", f"import resource, signal, gpuhog.cli; {setup}; gpuhog.cli.main()", *job[3:]]

    Path("list.txt").write_text("a/one.jpg\na/sub/none.png\n" * 600)
    job, path = [*COMMAND, "--list", "list.txt", "--device", "cpu", "-o", "r.jsonl", "--resume"], Path("r.jsonl")
    expected = detect("a", "--device", "cpu") * 600
    full = subprocess.run(after("resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"), capture_output=True)
    assert full.returncode == 1
    assert path.stat().st_size == 3000
    assert b"Traceback" not in full.stderr
    stoppable = (  # it stalls in the end, so that it cannot finish while a busy machine keeps this test waiting
        "import itertools; signal.signal(signal.SIGINT, signal.default_int_handler); done = itertools.count(); "
        f"gpuhog.cli.progress.Bars.record = lambda *_: next(done) == 250 and {STALL}"
    )
    for stop in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        size = path.stat().st_size
        with subprocess.Popen(after(stoppable)) as process:
            while path.stat().st_size < size + 2000 and process.poll() is None:
                pass
            process.send_signal(stop)
        assert process.returncode == -stop
    subprocess.run(job, check=True)
    assert json_lines(path.read_text()) == expected


FORK_IN_A_VIDEO = """
import os, gpuhog
for record in gpuhog.iter_records("long.mp4", device="cpu", threads=2):
    if record["frame"] == 20 and not os.fork():
        os._exit(0)
os.wait()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_program_can_fork_while_a_video_is_read():
    write_video("long.mp4", [street()] * 40)
    subprocess.run([sys.executable, "-c", FORK_IN_A_VIDEO], check=True, timeout=120)


def test_a_closed_pipe_ends_quietly():
    job = [*COMMAND, "--device", "numpy", *["a"] * 2000]  # cpu might have to say that it compiles
    with subprocess.Popen(job, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("orientation", [1, 6])
def test_reduced_decoding(orientation):
    picture = Image.fromarray(np.rot90(street([(300, 100, 500)], (701, 903)), orientation == 6))
    picture.getexif()[274] = orientation
    picture.save("big.jpg", exif=picture.getexif())
    full, fast = (detect("big.jpg", "--min-size", "400", *extra)[0] for extra in ([], ["--fast-decode"]))
    assert fast["width"] == 903
    assert fast["height"] == 701
    assert len(fast["boxes"]) == 1
    assert fast != full
    assert iou(fast["boxes"][0], full["boxes"][0]) > 0.85
    assert detect("a", "--fast-decode") == detect("a")


def test_limits_are_an_error_record():
    for options in (["--min-size", "1.01"], ["--scale-step", "1.00001"]):
        Image.new("L", (900, 900)).save("big.png")
        assert "limit" in detect("big.png", *options, status=3)[0]["error"]


def test_a_missing_extra_stops_the_job_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    result = run_cli("detect", "a", "clip.mp4", status=1)
    assert result.stdout == ""
    assert ".[video]" in result.stderr


def test_the_summary():
    assert all(part in run_cli("detect", "a").stderr for part in ("2 images, 1 box", "images a second", "decoding"))


def test_resuming_replaces_only_what_is_the_jobs_own():
    job = "-o", "r.jsonl", "--draw", "out", "--resume"
    run_cli("detect", "b/one.jpg", *job)
    first = Path("out/one.jpg").read_bytes()
    Image.fromarray(NONE).save("a/one.jpg")
    Path("mine.csv").write_text("mine")
    assert "exists" in run_cli("detect", "b/one.jpg", *job, "--counts", "mine.csv", status=1).stderr
    run_cli("detect", "a/one.jpg", "./b/one.jpg", *job)
    assert [each["source"] for each in json_lines(Path("r.jsonl").read_text())] == ["b/one.jpg", "a/one.jpg"]
    assert Path("out/one.jpg").read_bytes() == first
    assert Path("out/one-2.jpg").exists()
    assert Path("mine.csv").read_text() == "mine"


def test_a_video_resumes_under_another_spelling():
    write_video("long.mp4", [street()] * 4)
    job = "-o", "r.jsonl", "--crops", "out", "--resume"
    run_cli("detect", "long.mp4", *job)
    whole = Path("r.jsonl").read_text()
    Path("r.jsonl").write_text("".join(whole.splitlines(keepends=True)[:2]))
    Path("out/long.mp4_frame3_1.png").unlink()
    run_cli("detect", "./long.mp4", *job)
    assert Path("r.jsonl").read_text() == whole
    assert Path("out/long.mp4_frame3_1.png").exists()


def test_a_second_writer_stops_the_job():
    def intrude(_):
        with Path("r.jsonl").open("a") as file:
            file.write("\n")

    with pytest.raises(OSError, match="another job"):
        gpuhog.detect_files("a", "r.jsonl", on_record=intrude, threads=1)


def test_overwriting_leaves_no_stale_crops():
    shutil.copy("a/one.jpg", f"a/{'long' * 62}.jpg")
    run_cli("detect", "a", "--crops", "out")
    assert len(list(Path("out").iterdir())) == 2
    run_cli("detect", "a", "--crops", "out", "--threshold", "9", "--overwrite")
    assert list(Path("out").iterdir()) == []


def test_a_damaged_frame_is_passed_over():
    with av.open("clip.avi", "w") as container:
        stream = container.add_stream("mjpeg", 10, width=120, height=150, pix_fmt="yuvj420p")
        for n in range(9):
            for packet in stream.encode(av.VideoFrame.from_ndarray(ONE, format="rgb24")):
                packet.update(bytes(packet.size) if n == 4 else bytes(packet))
                container.mux(packet)
    *frames, last = detect("clip.avi", status=3)
    assert len(frames) == 8
    assert last["error"] == "damaged frames were passed over: 1"


def test_a_video_whose_title_is_in_another_encoding():
    write_video("titled.avi", [street()] * 2)
    content = Path("titled.avi").read_bytes()
    assert b"Lavf" in content
    Path("titled.avi").write_bytes(content.replace(b"Lavf", b"\xe9\xff\xfcf"))
    assert [record["frame"] for record in detect("titled.avi")] == [0, 1]
