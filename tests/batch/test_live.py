"""Cameras and streams, played by files, pipes and servers on the loopback address."""

import gc
import io
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import gpuhog
from gpuhog import Camera, Stream, stopping
from gpuhog.detection import Search
from gpuhog.io.video import live
from tests.support import assert_close, json_lines, run_cli, street, write_video


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_video("clip.ts", [street([(100 + 9 * n, 40, 170)]) for n in range(6)], rate=25, codec="mpeg2video")
    return np.array(list(gpuhog.read_frames("clip.ts")))


@pytest.fixture
def server(clip, tmp_path):
    """Its host and port, and the paths that it was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{httpd.server_port}", asked
        httpd.shutdown()


@contextmanager
def sending(content):
    """A TCP server that sends this and then keeps silent."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        done = threading.Event()

        def serve():
            with listener.accept()[0] as connection:
                connection.sendall(content)
                done.wait()

        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        done.set()


def test_reading_a_file(clip):
    assert clip.shape == (6, 240, 320, 3)
    assert_close(list(gpuhog.read_frames(Path("clip.ts"), frame_step=4)), clip[::4], 0)
    with pytest.raises(ValueError, match=r"gone\.mp4"):
        next(gpuhog.read_frames("gone.mp4"))


def test_a_stream_gives_the_files_records_without_its_secrets(server):
    host, _ = server
    result = run_cli(
        "detect", "--stream", f"http://me:hush@{host}/clip.ts?token=hush", "--frame-step", 2, "-o", "a.jsonl"
    )
    records, expected = json_lines(Path("a.jsonl").read_text()), list(gpuhog.iter_records("clip.ts", frame_step=2))
    assert records == [record | {"source": f"http://{host}/..."} for record in expected]
    assert all(record["boxes"] for record in records)
    assert "hush" not in result.output + Path("a.jsonl.job").read_text()

    missing = f"http://me:hush@{host}/gone.ts"
    assert "hush" not in run_cli("detect", "--stream", missing, status=3).output
    with pytest.raises(ValueError, match="404") as caught:
        next(gpuhog.read_frames(Stream(missing)))
    assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("RTSP://me:hush@host:554/main", "rtsp://host:554/main"),
        ("rtsp://me:hu@sh@[::1]/Streaming/Channels/101?token=hush", "rtsp://[::1]/Streaming/Channels/101"),
        ("http://host/user=me_password=hush_channel=1.sdp", "http://host/..."),
        ("rtmp://host/live/hush", "rtmp://host/live/..."),
        ("rtsps://host/main;hush", "rtsps://host/..."),
        ("rtsps://host/123456#hush", "rtsps://host/..."),
        ("srt://host:9000?passphrase=hush", "srt://host:9000"),
        ("rtsp://me:12/hush@host/main", "rtsp://..."),
        ("http://host/password=a@hush.sdp", "http://..."),
        ("http://me:hush", "http://..."),
    ],
)
def test_names_hold_no_secrets(address, name):
    assert repr(Stream(address)) == f"<Stream '{name}'>"


MISPLACED = [
    "rtsp://me:hush@127.0.0.1:1/main",
    "http://127.0.0.1:1/user=me_password=hush_channel=1.mp4",
    "ftp://127.0.0.1:1/a.jpg?token=hush",
    "rtsp:/me:hush@127.0.0.1:1/main",
    "me:hush@127.0.0.1:1/main",
    "127.0.0.1:1/hush",
    "rtspsrc location=rtsp://me:hush@127.0.0.1:1/main ! appsink",
]


@pytest.mark.parametrize("address", MISPLACED)
@pytest.mark.parametrize("kind", [str, Path])
def test_a_misplaced_address_is_in_no_traceback(address, kind):
    detector = gpuhog.Detector.load("pedestrian", device="numpy")
    for call in (
        Camera,
        gpuhog.Detector.load,
        gpuhog.read_annotations,
        detector.detect,
        detector.detect_many,
        lambda source: detector.replace(mask=source),
        lambda source: next(gpuhog.read_frames(source)),
        lambda source: next(gpuhog.read_frames(Stream(Path(source)))),
    ):
        with pytest.raises((ValueError, FileNotFoundError)) as caught:
            call(kind(address))
        assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("address", MISPLACED)
def test_a_misplaced_address_is_in_no_output(address, tmp_path, monkeypatch, recwarn):
    (tmp_path / "list.txt").write_text(address)
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    said = run_cli("detect", address, "--list", "../list.txt", "-o", "a.jsonl", "--counts", "a.csv", status=3).output
    assert any("no address is opened" in str(each.message) for each in recwarn)
    said += run_cli("detect", "--camera", address, status=2).output
    said += run_cli("detect", "--stream", address, "--stream", "-", status=2).output
    if "://" in address:
        said += run_cli("detect", "--stream", "-", f"--model={address}", status=1).output
        said += run_cli("check", address, status=2).output + run_cli(address, status=2).output
    assert "hush" not in said + "".join(f"{path} {path.read_text()}" for path in Path().iterdir())


def test_a_folder_may_be_called_after_a_host(clip):
    Path("192.0.2.7").mkdir()
    shutil.copy("clip.ts", "192.0.2.7")
    assert next(gpuhog.iter_records("192.0.2.7/*.ts"))["source"] == "192.0.2.7/clip.ts"


@pytest.fixture
def tls_server(clip, tmp_path, monkeypatch):
    """Starts one with a certificate for a name, and gives its host and port, and what it was sent."""
    if os.name == "nt":
        pytest.skip("on Windows, FFmpeg leaves certificates to the system, whose store a test must not change")
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make certificates")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    Path("trusted.pem").touch()
    servers = []

    def start(name="IP:127.0.0.1", trusted=True):
        received, pem = [], f"{len(servers)}.pem"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
        names = ["-subj", f"/CN={pem}", "-addext", f"subjectAltName={name}"]
        subprocess.run([*request.split(), *names, "-out", pem], check=True, capture_output=True)
        if trusted:
            Path("trusted.pem").write_text(Path("trusted.pem").read_text() + Path(pem).read_text())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem, "key.pem")

        class Handler(SimpleHTTPRequestHandler):
            def handle(self):
                with suppress(OSError):
                    if start := self.rfile.peek(1):
                        received.append(start)
                    if start.startswith(b"GET"):
                        super().handle()

            def log_message(self, *_):
                pass

        httpd = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
        httpd.socket = context.wrap_socket(httpd.socket, server_side=True)
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        servers.append(httpd)
        return f"127.0.0.1:{httpd.server_port}", received

    yield start
    for httpd in servers:
        httpd.shutdown()
        httpd.server_close()


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
@pytest.mark.parametrize("fault", [{"trusted": False}, {"name": "DNS:camera.invalid"}])
def test_nothing_is_sent_to_a_server_with_a_wrong_certificate(tls_server, scheme, fault):
    host, received = tls_server(**fault)
    address = f"{scheme}://me:hush@{host}/live/gone"
    assert "--insecure" in run_cli("detect", "--stream", address, status=3).stderr
    assert received == []
    run_cli("detect", "--stream", address, "--insecure", status=3)
    assert received


def test_a_right_certificate_is_accepted_and_each_segments_is_checked(tls_server, clip):
    (good, _), (bad, received) = tls_server(), tls_server(trusted=False)
    for name, entry in {"good.m3u8": "clip.ts", "bad.m3u8": f"https://{bad}/clip.ts"}.items():
        Path(name).write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{entry}\n#EXT-X-ENDLIST\n")
    for name in ("clip.ts", "good.m3u8"):
        assert_close(list(gpuhog.read_frames(Stream(f"https://{good}/{name}"))), clip, 0)
    with pytest.raises(ValueError, match="cannot be opened"):
        next(gpuhog.read_frames(Stream(f"https://{good}/bad.m3u8")))
    assert received == []
    assert_close(list(gpuhog.read_frames(Stream(f"https://{bad}/clip.ts", ca_file="1.pem"))), clip, 0)


def test_only_what_is_named_as_a_stream_is_opened_as_one(server):
    host, asked = server
    address = f"http://{host}/clip.ts"
    Path("list.txt").write_text(address)
    Path("playlist.ts").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n")
    Path("piped.m3u8").write_text(Path("playlist.ts").read_text())
    assert len(json_lines(run_cli("detect", address, "playlist.ts", "--list", "list.txt", status=3).stdout)) == 3
    for source in (address, Stream("piped.m3u8")):
        with pytest.raises(ValueError):
            next(gpuhog.read_frames(source))
    assert asked == []


def test_a_servers_playlist_cannot_name_a_local_file(server):
    for name, entry in {"remote.m3u8": "clip.ts", "local.m3u8": Path("clip.ts").resolve().as_uri()}.items():
        Path(name).write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{entry}\n#EXT-X-ENDLIST\n")
    assert len(list(gpuhog.read_frames(Stream(f"http://{server[0]}/remote.m3u8")))) == 6
    with pytest.raises(ValueError, match="cannot be opened"):
        next(gpuhog.read_frames(Stream(f"http://{server[0]}/local.m3u8")))
    with pytest.raises(ValueError, match="begins with"):
        Stream("file:///clip.ts")


def test_a_server_that_falls_silent(clip):
    with sending(b"") as address, pytest.raises(ValueError, match="cannot be opened"):
        next(gpuhog.read_frames(Stream(address, timeout=0.2)))
    with sending(Path("clip.ts").read_bytes()) as address:
        *frames, last = gpuhog.iter_records(Stream(address, timeout=3, analyzeduration=1, probesize=5000))
    assert frames
    assert "broke off" in last["error"]


def test_a_playlists_missing_segments_are_passed_over_without_their_addresses(server, clip, capfd):
    entries = "".join(f"#EXTINF:1,\n{name}.ts\n" for name in ("clip", "gone", "lost", "clip"))
    Path("a.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{entries}#EXT-X-ENDLIST\n")
    assert len(list(gpuhog.read_frames(Stream(f"http://me:hush@{server[0]}/a.m3u8")))) == 2 * len(clip)
    assert "hush" not in capfd.readouterr().err


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_while_waiting_for_a_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connections = []

        def interrupt():
            connections.append(listener.accept()[0])
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            next(gpuhog.read_frames(Stream(f"tcp://127.0.0.1:{listener.getsockname()[1]}", timeout=600)))
        connections[0].close()


def test_standard_input(clip):
    command = [sys.executable, "-m", "gpuhog", "detect", "--stream", "-"]
    done = subprocess.run(command, input=Path("clip.ts").read_bytes(), capture_output=True, check=True)
    assert [record["frame"] for record in json_lines(done.stdout.decode())] == list(range(6))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(clip):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[Path("clip.ts").read_bytes()], daemon=True).start()
    assert_close(list(gpuhog.read_frames(Stream("pipe"))), clip, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's driver")
def test_a_camera(clip, monkeypatch):
    assert Camera(2)._device == "/dev/video2"
    assert "cannot be opened" in run_cli("detect", "--camera", "clip.ts", status=3).output  # a file is no camera
    monkeypatch.setitem(live._CAMERA_DRIVERS, "linux", "mpegts")
    assert_close(list(gpuhog.read_frames(Camera("clip.ts"))), clip, 0)
    assert json_lines(run_cli("detect", "--camera", "clip.ts").stdout)[5]["source"] == "camera clip.ts"


def test_ctrl_c_leaves_whole_files(clip):
    def interrupt(record):
        if record["frame"] == 2:
            raise KeyboardInterrupt

    summary = gpuhog.detect_files(Stream("clip.ts"), "found.json", counts="counts.csv", on_record=interrupt)
    assert summary.images == len(Path("counts.csv").read_text().splitlines()) - 1 == 3
    assert {box["frame"] for box in json.loads(Path("found.json").read_text())} == {0, 1, 2}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("moment", ["waiting", "searching"])
def test_ctrl_c_keeps_the_frames_that_wait_for_their_batch(clip, monkeypatch, moment, threads):
    class Stalling(Stream):
        def frames(self):
            yield from super().frames()
            if moment == "waiting":
                signal.raise_signal(signal.SIGINT)
                pytest.fail("the wait went on")

    def interrupted_run(search, jobs):
        signal.raise_signal(signal.SIGINT)
        return run(search, jobs)

    run, expected = Search.run, list(gpuhog.iter_records(Stream("clip.ts"), frame_step=2))
    monkeypatch.setattr(stopping, "_GRACE_SECONDS", 600)
    if moment == "searching":
        monkeypatch.setattr(Search, "run", interrupted_run)
    gpuhog.detect_files(Stalling("clip.ts"), "a.jsonl", frame_step=2, threads=threads)
    records = json_lines(Path("a.jsonl").read_text())
    assert records
    assert records == (expected if moment == "waiting" else expected[: len(records)])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_on_a_stalled_pipe_keeps_what_it_gave(clip, monkeypatch):
    content = io.BytesIO(Path("clip.ts").read_bytes() * 3)

    class Pipe:
        def read(self, size):
            return content.read(size) or signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(stopping, "_GRACE_SECONDS", 600)
    gpuhog.detect_files(Stream(Pipe(), analyzeduration=1, probesize=5000), "a.jsonl", frame_step=10)
    gc.collect()
    assert [record["frame"] for record in json_lines(Path("a.jsonl").read_text())] == [0, 10]


def test_ctrl_c_waits_for_frames_no_longer_than_the_grace(clip, monkeypatch):
    has_stopped = threading.Event()

    def run_for_ever(*_):
        signal.raise_signal(signal.SIGINT)
        stopping.aside(has_stopped.wait)

    monkeypatch.setattr(stopping, "_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(Search, "run", run_for_ever)
    assert gpuhog.detect_files(Stream("clip.ts"), "a.jsonl", threads=1).images == 0
    has_stopped.set()


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (SystemExit, SystemExit), (OSError, ValueError)]
)
def test_a_fault_while_waiting_for_a_pipe_is_passed_on(clip, whole, fault, raised):
    parts = [Path("clip.ts").read_bytes()] * whole

    class Pipe:
        def read(self, size):
            if not any(parts):
                raise fault
            some, parts[0] = parts[0][:size], parts[0][size:]
            return some

    with pytest.raises(raised):
        list(gpuhog.read_frames(Stream(Pipe())))


@pytest.mark.parametrize("reads_before", [0, 3, 40])
def test_ctrl_c_that_came_while_ffmpeg_worked_on_a_pipe(clip, capfd, reads_before):
    """Python raises it as it enters the next read, before the first line of that."""
    content, reads = io.BytesIO(Path("clip.ts").read_bytes() * 20), []

    class Pipe:
        def read(self, size):
            reads.append(sys._getframe(1).f_code)
            return content.read(min(size, 1000))

    def interrupt(frame, event, _):
        if event == "call" and len(reads) > reads_before and frame.f_code is reads[0]:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(gpuhog.read_frames(Stream(Pipe(), analyzeduration=1, probesize=5000)))
    finally:
        sys.setprofile(None)
    assert len(reads) == reads_before + 1
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["clip.ts"], 2, "choose one"),
        (["--camera", "clip.ts"], 2, "choose one"),
        (["--draw", "drawn"], 1, "--draw and --crops"),
        (["--resume", "-o", "a.jsonl"], 1, "cannot be resumed"),
    ],
)
def test_what_live_frames_do_not_allow(clip, options, status, message):
    assert message in run_cli("detect", "--stream", "clip.ts", *options, status=status).output
