"""Ctrl-C and SIGTERM at many moments: the call or command stops, and what it leaves is whole.

Moments are counted in function calls, or follow something that the job has done, so that no test depends on a clock.
"""

import csv
import gc
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import chdir, contextmanager, suppress
from inspect import CO_GENERATOR
from pathlib import Path

import av
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.naive_bayes import GaussianNB

import gpuhog
from gpuhog import HOG, Detector, Index, stopping
from gpuhog.backends.cpu import caching
from gpuhog.backends.garbage import uncollected
from gpuhog.cli import main
from gpuhog.io import claims
from gpuhog.pool import Pool
from gpuhog.streaming import ordered_map
from tests.support import STALL, json_lines, noise, photo, random_detector, run_cli, shapes_scene, write_video

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows cannot send a process these signals")

SMALL = HOG.dalal_triggs(32)
DETECTOR = random_detector(SMALL, scale_step=2, threshold=-0.2, device="cpu", threads=2)
SCENES = [shapes_scene(seed, size=(64, 96), heights=(32, 40)) for seed in range(6)]
PACKAGE = str(Path(gpuhog.__file__).parent)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("inputs")):
        Path("in").mkdir()
        rows = ["image,x1,y1,x2,y2,label"]
        for n, scene in enumerate(SCENES):
            Image.fromarray(scene.image).save(f"in/{n}.png")
            rows += [f"in/{n}.png,{','.join(map(str, box))},ring" for box in scene.boxes]
        Path("labels.csv").write_text("\n".join(rows))
        write_video("clip.ts", [noise((48, 48, 3), n) for n in range(12)], rate=25, codec="mpeg2video")
        DETECTOR.save("model")
        gpuhog.detect_files("in", "done.jsonl", DETECTOR)
        Index("compact").add("in", save_to="index")
        return Path.cwd()


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@contextmanager
def ctrl_c_at(moment):
    """As gpuhog enters its Nth function on this thread. Gives a list, which then holds how many it has entered."""
    entered = [0]

    def count(frame, event, _):
        # Resuming a generator does not count, since one that is being collected can pass no exception on.
        if (
            event == "call"
            and not frame.f_code.co_flags & CO_GENERATOR
            and frame.f_code.co_filename.startswith(PACKAGE)
        ):
            entered[0] += 1
            if entered[0] == moment:
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(count)
    try:
        with uncollected():  # Python drops a signal that comes in a finaliser of what earlier calls left
            yield entered
    finally:
        sys.setprofile(None)


def command(line):
    def run():
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        if result.exit_code:
            assert result.stderr.endswith("Stopped.\n"), result.stderr
            raise KeyboardInterrupt

    return run


def with_classifier():
    fitted = GaussianNB().fit(SMALL.describe(noise((8, 32, 32))), np.arange(8) % 2)
    return Detector.from_estimator(fitted, SMALL, scale_step=2).detect(photo())


CALLS = {
    "detect": lambda: DETECTOR.detect(photo(size=(400, 400))),
    "detect on numpy": lambda: DETECTOR.replace(device="numpy").detect(SCENES[0].image),
    "detect_many": lambda: list(DETECTOR.detect_many([photo(size=(400, 400))] * 4)),
    "classifier": with_classifier,
    "describe": lambda: SMALL.describe(noise((900, 32, 32)), "cpu", 2),
    "heatmap": lambda: gpuhog.heatmap(photo(), DETECTOR),
    "evaluate": lambda: gpuhog.evaluate(SCENES, DETECTOR),
    "train": lambda: gpuhog.train(SCENES[:3], hog=SMALL, C=0.1, regression=False, threads=2).save("out/model"),
    "iter_records": lambda: list(gpuhog.iter_records(["in", "clip.ts"], DETECTOR)),
    "detect_files": lambda: gpuhog.detect_files(["clip.ts", "in"], "out/r.jsonl", DETECTOR, draw="out/drawn"),
    "Index.add": lambda: Index("compact", threads=2).add("in", save_to="out/index"),
    "find_duplicates": lambda: gpuhog.find_duplicates("in", threads=2),
    **{
        f"gpuhog {line}": command(line)
        for line in [
            "detect in clip.ts --model model -o out/r.jsonl --counts out/n.csv --crops out/crops --threads 2",
            "detect in --model model -o out/r.json --threads 1",
            "convert done.jsonl -o out/r.csv --annotations out/set.json",
            "features in -o out/f.npy --size 32 --descriptor dalal-triggs --threads 2",
            "index in -o out/index --preset compact",
            "search index in/0.png in/1.png",
            "duplicates in",
            "evaluate labels.csv --model model",
            "heatmap in/0.png --model model -o out/heat.png",
        ]
    },
}
THOROUGH_CALLS = {"gpuhog train": command("train labels.csv -o out/model --window 32 -C 0.1 --no-second-stage")}


def assert_whole(folder):
    """Every file can be read to its end, nothing hidden is left, and a job's files agree with one another."""
    assert not [path.name for path in folder.rglob(".gpuhog-*") if path.suffix != ".json"]
    rows = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        match path.suffix or path.name:
            case ".jsonl" | ".job":
                rows[path.name] = len(json_lines(path.read_text()))
            case ".json":
                json.loads(path.read_text())
            case ".csv":
                table = list(csv.reader(path.read_text().splitlines()))
                assert len({len(row) for row in table}) <= 1, f"{path} has part of a row"
                rows[path.name] = len(table[1:])
            case ".png":
                Image.open(path).load()
            case ".mp4":
                with av.open(path) as container:
                    assert len(list(container.decode(video=0))) == 12
            case ".npy":
                rows[path.name] = len(np.load(path))
            case "index":
                assert len(Index.load(path)) == len(SCENES)
            case "model":
                Detector.load(path)
    if "r.jsonl" in rows:
        assert rows.get("n.csv", rows["r.jsonl"]) == rows["r.jsonl"], "the counts and the records differ"
    assert rows.get("f.npy") == rows.get("f.sources.jsonl"), "the matrix and its sources differ"


def interrupt_often(call, times):
    def attempt(moment):
        shutil.rmtree("out", ignore_errors=True)
        if Path("out").exists():  # Windows keeps a mapped index, which the last traceback still holds
            gc.collect()
            shutil.rmtree("out")
        Path("out").mkdir()
        with ctrl_c_at(moment) as entered:
            try:
                call()
            except KeyboardInterrupt:
                return None
        assert entered[0] < moment, f"Ctrl-C at call {moment} was lost"
        return entered[0]

    attempt(np.inf)  # which fills the caches
    calls, stops = attempt(np.inf), 0
    for moment in np.unique(np.linspace(calls / 20, calls, times).astype(int) + 1):
        stops += attempt(moment) is None
        assert_whole(Path("out"))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert stops, "it was never interrupted"
    gc.collect()
    for thread in threading.enumerate():
        if thread.name.startswith("gpuhog-stream"):
            thread.join(60)  # a pipeline that is dropped waits for its calls, and its threads then end by themselves
            assert not thread.is_alive()


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_at_some_moments(name):
    interrupt_often(CALLS[name], 2 if name == "train" else 8)


@pytest.mark.thorough
@pytest.mark.parametrize("name", CALLS | THOROUGH_CALLS)
def test_ctrl_c_at_many_moments(name):
    interrupt_often((CALLS | THOROUGH_CALLS)[name], 6 if "train" in name else 30)


def test_a_job_that_was_interrupted_anywhere_resumes():
    def job():
        return gpuhog.detect_files(["clip.ts", "in"], "r.jsonl", DETECTOR, resume=True, counts="n.csv")

    for moment in range(1, 10**5, 37):
        with ctrl_c_at(moment), suppress(KeyboardInterrupt):
            job()
            break
    assert json_lines(Path("r.jsonl").read_text()) == list(gpuhog.iter_records(["clip.ts", "in"], DETECTOR))
    assert len(Path("n.csv").read_text().splitlines()) == 1 + 12 + len(SCENES)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_inside_a_kernel(threads):
    """A timer's thread gets its turn as a kernel releases the GIL, so that is where most of these arrive."""
    detector, image = DETECTOR.replace(threads=threads), photo(size=(400, 400))
    expected = detector.detect(image).scores
    for delay in np.linspace(0.001, 0.01, 30):
        timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with uncollected(), pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(10**4):
                detector.detect(image)
    assert np.array_equal(detector.detect(image).scores, expected)


def test_kernels_return_their_arrays_without_running_python():
    """A Ctrl-C that came during the kernel would be raised there, and Numba would return a tuple with a null in it."""
    calls = [
        *map(CALLS.get, ["detect", "classifier", "describe"]),
        lambda: Detector.load("face", "cpu").detect(photo()),
    ]
    entered = set()
    for call in calls:
        call()
        sys.setprofile(lambda frame, *_: entered.add(frame.f_code.co_name))
        try:
            call()
        finally:
            sys.setprofile(None)
    assert "_call" in entered
    assert "_numba_unpickle" not in entered


@pytest.mark.parametrize("where", ["here", "on a pipeline's thread", "on a helper of that"])
def test_ctrl_c_does_not_wait_for_the_compiler(where, monkeypatch):
    has_stopped, both_run = threading.Event(), threading.Barrier(2)

    def compile_for_ever(*_, **__):
        signal.raise_signal(signal.SIGINT)
        has_stopped.wait()

    def compile_kernel(_=None):
        caching.compile_kernel.__wrapped__(len, ())

    def only_the_helper_compiles(_):
        both_run.wait()
        if not threading.current_thread().name.startswith("gpuhog-stream"):
            compile_kernel()

    monkeypatch.setattr(caching, "_compiled", compile_for_ever)
    calls = {
        "here": compile_kernel,
        "on a pipeline's thread": lambda: list(ordered_map(compile_kernel, [0], 2)),
        "on a helper of that": lambda: list(ordered_map(lambda _: Pool(2).map(only_the_helper_compiles, "ab"), [0], 2)),
    }
    with pytest.raises(KeyboardInterrupt):
        calls[where]()
    has_stopped.set()


SHARED_WORK = {
    "pool": lambda: Pool(2).map(time.sleep, [0.001] * 4),
    "ordered_map": lambda: list(ordered_map(time.sleep, [0.001] * 6, 2)),
}


@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("name", SHARED_WORK)
def test_ctrl_c_after_any_native_call_leaves_no_lock_held(name):
    """Python looks for a signal there also inside the standard library, which may just have taken a lock."""

    def interrupt(frame, event, _):
        if event == "c_return" and next(returns) == moment:
            signal.raise_signal(signal.SIGINT)

    work = SHARED_WORK[name]
    expected = work()
    for moment in itertools.count():
        returns = itertools.count()
        with suppress(KeyboardInterrupt), stopping.on_signals():
            sys.setprofile(interrupt)
            try:
                work()
            finally:
                sys.setprofile(None)
        assert work() == expected, moment
        if next(returns) <= moment:
            break
    assert moment > 5, "it was hardly interrupted"


@posix_only
def test_ctrl_c_while_a_file_is_claimed_leaves_no_marker():
    def interrupt(frame, event, _):
        if event == "c_return" and any(Path("out").iterdir()):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    Path("out").mkdir()
    with claims.claimed(Path("first")):  # which imports what it needs
        pass
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt), claims.claimed(Path("out/second")):
            pass
    finally:
        sys.setprofile(None)
    assert list(Path("out").iterdir()) == []


def test_a_helpers_error_reaches_the_caller():
    both_run = threading.Barrier(2)

    def only_the_helper_fails(_):
        both_run.wait()
        if threading.current_thread() is not threading.main_thread():
            raise ValueError("from the helper")

    with pytest.raises(ValueError, match="from the helper"):
        Pool(2).map(only_the_helper_fails, "ab")


def test_a_signal_that_was_swallowed_or_turned_into_an_error_still_stops():
    with pytest.raises(KeyboardInterrupt), stopping.on_signals():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        DETECTOR.detect(photo())
    with pytest.raises(KeyboardInterrupt), stopping.on_signals():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        raise ImportError


def test_a_signal_in_a_finaliser_stops_without_a_traceback(monkeypatch):
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    with pytest.raises(KeyboardInterrupt), stopping.on_signals():
        Interrupted()
        stopping.check()
    assert KeyboardInterrupt not in [each.exc_type for each in reported]


def start(*arguments):
    """A process, once it has counted two frames. Unless it names the clip, that comes on a pipe which stays open."""
    default_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program = [sys.executable, "-c", f"{default_ctrl_c}; {arguments[0]}", *arguments[1:]]
    environment = os.environ | {"PYTHONPATH": str(Path(PACKAGE).parent)}
    process = subprocess.Popen(program, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment, bufsize=0)
    while not Path("out/n.csv").exists() or len(Path("out/n.csv").read_text().splitlines()) < 3:
        assert process.poll() is None, process.stderr.read()
        if "clip.ts" not in arguments:
            process.stdin.write(Path("clip.ts").read_bytes())
        time.sleep(0.01)
    return process


MAIN = "from gpuhog.cli import main; main()"
JOB = "--model model --device numpy --counts out/n.csv --threshold -9"
WATCHERS = {
    "command": [MAIN, *f"detect --stream - -o out/r.json {JOB}".split()],
    "library": [
        "import gpuhog, sys; gpuhog.detect_files(gpuhog.Stream(sys.stdin.buffer), 'out/r.json', 'model', "
        "counts='out/n.csv', device='numpy', threshold=-9)"
    ],
}


@posix_only
@pytest.mark.parametrize("watcher", WATCHERS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_streams_results_are_complete_up_to_the_signal(watcher, number):
    with start(*WATCHERS[watcher]) as process:
        process.send_signal(number)
        assert process.wait() == (0 if number == signal.SIGINT else -number)
        assert b"Traceback" not in process.stderr.read()
    assert_whole(Path("out"))
    frames = {each["frame"] for each in json.loads(Path("out/r.json").read_text())}
    assert frames == set(range(len(Path("out/n.csv").read_text().splitlines()) - 1))


@posix_only
@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_command_ends_by_its_signal_and_the_next_run_leaves_nothing_hidden(number):
    job = f"detect clip.ts -o out/r.json --draw out/drawn --overwrite {JOB}".split()
    stall = f"import gpuhog.cli.progress as p; p.Bars.record = lambda _, r: r['frame'] and {STALL}"
    with start(f"{stall}; {MAIN}", *job) as process:
        process.send_signal(signal.Signals[number])
        assert process.wait() == -signal.Signals[number]
        assert process.stderr.read().split() == ([b"Stopped."] if number == "SIGINT" else [])
    assert bool(list(Path("out").rglob(".*"))) == (number == "SIGKILL")
    run_cli(*job)
    assert not list(Path("out").rglob(".*"))


def test_a_hold_inside_another_lets_the_outer_one_finish():
    steps = []
    with pytest.raises(KeyboardInterrupt), stopping.on_signals(), stopping.held():
        with stopping.held():
            signal.raise_signal(signal.SIGINT)
        steps.append("finished")
    assert steps == ["finished"]
