"""A real Dask cluster, on the loopback address only."""

import contextlib
import gc
import os
import signal
import time
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster
from PIL import Image

import gpuhog
from gpuhog.batch import cluster
from gpuhog.batch.files import SourceFile
from gpuhog.io.video import splitting
from tests.dlib_support import random_stored, saved
from tests.films import KINDS, write_film
from tests.support import json_lines, random_detector, run_cli, street, write_video

# Dask waits for ever for a worker that does not come back, and so may its closing.
pytestmark = pytest.mark.timeout(300, method="thread")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    local |= {"worker_dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    local |= {"death_timeout": 120}  # or a worker that never starts would be awaited for ever
    settings = {
        "distributed.deploy.lost-worker-timeout": "1h",  # a busy machine restarts a worker slowly
        "distributed.worker.profile.enabled": False,  # it walks the stacks of running threads, which is not always safe
    }
    gc.collect()  # so that Dask's one event loop does not have to close what earlier tests left
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as running,
        Client(running) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def photos(tmp_path, client):
    with contextlib.chdir(tmp_path):  # after the workers started, so they are somewhere else
        Path("photos").mkdir()
        for n in range(200):
            Image.fromarray(street([(40 + n % 40, 20, 110)], (150, 120))).save(f"photos/{n:03}.jpg")
        Path("photos/050.jpg").write_text("no picture")
        yield


def test_a_lost_worker_changes_nothing(client):
    processes = client.run(os.getpid)

    def kill(record):
        if record["source"].endswith("020.jpg"):
            os.kill(min(processes.values()), getattr(signal, "SIGKILL", signal.SIGTERM))

    detector = gpuhog.Detector.load("person", "cpu")
    summary = gpuhog.detect_files("photos", "r.jsonl", detector, client=client, on_record=kill)
    assert summary.images == 199
    assert summary.failures == 1
    assert json_lines(Path("r.jsonl").read_text()) == list(gpuhog.iter_records("photos", detector))
    client.wait_for_workers(2, timeout=120)
    assert client.run(os.getpid) != processes


def test_the_command_resumes_on_a_cluster(client):
    write_video("clip.mp4", [street()] * 5)
    job = "detect", "clip.mp4", "photos", "-o", "r.jsonl", "--resume", "--device", "cpu"
    run_cli(*job, status=3)
    whole = Path("r.jsonl").read_bytes()
    Path("r.jsonl").write_bytes(whole[:400])
    assert "2 workers" in run_cli(*job, "--scheduler", client.scheduler.address, status=3).stderr
    assert Path("r.jsonl").read_bytes() == whole


def test_a_file_of_dlibs_runs_on_a_cluster(client):
    model, photos = saved("random.svm", random_stored((80, 80))), ["photos/000.jpg", "photos/001.jpg"]
    job = "detect", *photos, "--model", model, "--device", "numpy"
    records = json_lines(run_cli(*job, "--scheduler", client.scheduler.address).stdout)
    assert records[0]["boxes"]
    assert records == json_lines(run_cli(*job).stdout)


@pytest.mark.parametrize(("step", "lost_bytes"), [(1, 0), (7, 0), (7, 300)])
def test_a_long_video_is_shared_out(client, monkeypatch, step, lost_bytes):
    monkeypatch.setattr(splitting, "_FEWEST_FRAMES", 6)
    film = Path(write_film("a.mp4", *KINDS["open-gop.mp4"], muxing={"movflags": "faststart"}))
    film.write_bytes(film.read_bytes()[: -lost_bytes or None])
    inputs = ["photos/000.jpg", "a.mp4", "a.mp4", "photos/001.jpg"]
    detector = random_detector(gpuhog.HOG.dalal_triggs((32, 32)), device="cpu", threshold=-9)
    shared_out = gpuhog.iter_records(inputs, detector, client=client, frame_step=step)
    assert list(shared_out) == list(gpuhog.iter_records(inputs, detector, frame_step=step, threads=1))
    tasks = cluster._tasks([*map(SourceFile, inputs)], threads=2)
    assert sum(task.part is not None for _, task in tasks) >= 4


@pytest.mark.parametrize(
    ("lists", "ranks"), [([None] * 3, [0, 1, 2]), (["0,1,2", "1,2,0", "2,0,1"], [0, 0, 0])], ids=["dask", "dask-cuda"]
)
def test_workers_do_not_share_a_gpu(monkeypatch, lists, ranks):
    seats = {f"tcp://here:{n}": ("here", visible) for n, visible in enumerate(lists)} | {"tcp://far:1": ("far", None)}
    for n, (visible, rank) in enumerate(zip(lists, ranks, strict=True)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
        if visible is None:
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        assert cluster.rank_of(f"tcp://here:{n}", seats) == rank


def test_workers_are_asked_which_gpus_they_see(client):
    threads, seats = cluster._workers(client, "auto", {})
    assert seats == dict.fromkeys(threads, ("127.0.0.1", os.getenv("CUDA_VISIBLE_DEVICES")))


def test_ctrl_c_stops_a_job_and_the_cluster_drops_its_tasks(client):
    def interrupt(record):
        if record["source"].endswith("020.jpg"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gpuhog.detect_files("photos", "r.jsonl", client=client, on_record=interrupt)
    gc.collect()
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        time.sleep(0.01)
    assert gpuhog.detect_files("photos", "r.jsonl", client=client, resume=True).skipped_files == 21
