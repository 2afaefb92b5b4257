"""nvImageCodec in its CPU mode, PyNvVideoCodec on the software GPU, and both as stand-ins on the emulator."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuhog
import gpuhog.backends.nvdec
from gpuhog.backends import choose, lending
from gpuhog.backends.cuda import device, pinned
from gpuhog.backends.cuda.backend import CudaBackend
from gpuhog.io.frames import open_frames
from gpuhog.io.images.plain import PlainFile
from gpuhog.io.video import splitting
from tests.emulator import nvidia
from tests.films import KINDS, write_film
from tests.support import assert_close, random_detector, street

SCENE = street([(30, 5, 50)], (64, 80))
SMALL = gpuhog.HOG.dalal_triggs((32, 32))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lending, "_idle", {})


@pytest.fixture
def photos():
    """Nine that a GPU takes, and four that it does not."""
    Path("photos").mkdir()
    picture = Image.fromarray(SCENE)
    for orientation in range(1, 9):
        picture.getexif()[274] = orientation
        picture.save(f"photos/{orientation}.jpg", exif=picture.getexif())
    for name, mode in [("grey.jpg", "L"), ("cmyk.jpg", "CMYK"), ("other.png", "RGB")]:
        Image.fromarray(SCENE).convert(mode).save(f"photos/{name}")
    Path("photos/4-cut.jpg").write_bytes(Path("photos/1.jpg").read_bytes()[:-100])
    Path("photos/4-empty.jpg").touch()


def records(inputs, device, hog=SMALL, **options):
    detector = random_detector(hog, device=device, threshold=-9, scale_step=1.5)
    found = list(gpuhog.iter_records(inputs, detector, **options))
    assert any(record.get("boxes") for record in found)
    return found


def files_for_the_cpu(monkeypatch):
    names, pixels = set(), PlainFile.pixels
    monkeypatch.setattr(PlainFile, "pixels", lambda file, *rest: names.add(Path(file.path).name) or pixels(file, *rest))
    return names


def test_nvimagecodecs_cpu_mode(photos, monkeypatch):
    pytest.importorskip("nvidia.nvimgcodec")
    expected, left = records("photos", "cpu"), files_for_the_cpu(monkeypatch)
    assert records("photos", "cpu", gpu_decode=True) == expected
    assert left == {"4-cut.jpg", "other.png"}


@pytest.mark.parametrize("hog", [SMALL, gpuhog.HOG.skimage((32, 32), grey=True)], ids=["bytes", "reals"])
def test_batches_of_jpegs_stay_on_the_emulator(photos, emulator, monkeypatch, hog):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", codec := nvidia.ImageCodec(emulator))
    expected, left = records("photos", "cuda", hog), files_for_the_cpu(monkeypatch)
    for _ in range(2):
        found = records("photos", "cuda", hog, gpu_decode=True)
        assert [record.keys() for record in found] == [record.keys() for record in expected]
        for record, wanted in zip(found, expected, strict=True):
            assert record.get("boxes") == wanted.get("boxes")
            assert np.allclose(record.get("scores", []), wanted.get("scores", []), atol=1e-3)
    assert left == {"4-cut.jpg", "other.png"}
    assert codec.decoders == 1
    assert codec.batches == [9, 9]


@pytest.mark.parametrize("name", ["turned.jpg", "grey.jpg", "clear.png"])
def test_the_cpu_decodes_into_the_emulators_pinned_memory(emulator, monkeypatch, name):
    monkeypatch.setattr(device, "FEW_BYTES", 0)
    picture = Image.fromarray(SCENE).convert({"grey.jpg": "L", "clear.png": "RGBA"}.get(name, "RGB"))
    picture.getexif()[274] = 6
    picture.save(name, exif=picture.getexif() if name == "turned.jpg" else b"")
    homes, search = [], CudaBackend.search

    def noting(backend, jobs, query):
        homes.extend(pinned.home_of(job.image) for job in jobs)
        return search(backend, jobs, query)

    monkeypatch.setattr(CudaBackend, "search", noting)
    [found], [expected] = records(name, "cuda"), records(name, "numpy")
    assert homes == ["pinned"]
    assert_close(found["scores"], expected["scores"], 1e-3)


def test_a_batch_that_the_emulator_refuses_goes_to_the_cpu(photos, emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", nvidia.ImageCodec(emulator, fails=True))
    assert records("photos", "cuda", gpu_decode=True) == records("photos", "cuda")


def test_the_cpu_takes_over_from_a_jpeg_decoder_that_cannot_start(photos, emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", codec := nvidia.ImageCodec(emulator, fails="to start"))
    expected = records("photos", "cuda")
    with pytest.warns(RuntimeWarning, match="JPEG files are decoded on the CPU: no nvJPEG$"):
        assert records("photos", "cuda", gpu_decode=True) == expected
    assert records("photos", "cuda", gpu_decode=True) == expected
    assert codec.decoders == 1, "it was tried again"


def test_pyav_takes_over_from_a_video_decoder_that_cannot_start(nvdec):
    def refuse(**options):
        raise RuntimeError("this GPU has no decoder")

    nvdec.CreateDecoder = refuse
    with pytest.warns(RuntimeWarning, match="video is decoded on the CPU: this GPU has no decoder"):
        assert frames_on_the_device(write_film("a.mp4")) == 0


@pytest.fixture
def nvdec(emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", nvidia.ImageCodec(emulator))
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", codec := nvidia.VideoCodec(emulator))
    gpuhog.backends.nvdec._library.cache_clear()
    yield codec
    gpuhog.backends.nvdec._library.cache_clear()


def frames_on_the_device(name):
    """How many there were. All are held to the end, and must then be PyAV's, errors included."""
    backend = choose("cuda", 1)

    def seen(frame):
        try:
            return frame.place(), frame.size, backend.device.to_host(frame.square_pixels()).tobytes()
        except ValueError as error:
            return str(error)

    frames = list(open_frames(name, gpu=gpuhog.backends.nvdec.decoder(backend)))
    assert list(map(seen, frames)) == list(map(seen, open_frames(name)))
    return sum(frame.on_device for frame in frames)


@pytest.mark.parametrize("name", KINDS)
def test_video_is_decoded_on_the_emulator(nvdec, name):
    assert frames_on_the_device(write_film(name, *KINDS[name])) == (0 if name.startswith("mpeg") else 45)


@pytest.mark.parametrize(
    ("options", "on_device"),
    [
        ({"rotation": 90}, 45),
        ({"start": -7, "uneven": False}, 38),
        ({"sample_aspect_ratio": 2}, 0),
        ({"pix_fmt": "yuv420p10le"}, 0),
        ({"pix_fmt": "yuvj420p"}, 0),
    ],
    ids=str,
)
def test_the_emulator_gets_only_what_it_decodes_faithfully(nvdec, options, on_device):
    assert frames_on_the_device(write_film("a.mp4", **options)) == on_device


def test_pyav_takes_over_from_the_emulator(nvdec):
    def failing(number, pixels):
        if number == 20:
            raise RuntimeError("the engine is lost")
        return pixels

    content = Path(write_film("a.mkv")).read_bytes()
    Path("cut.mkv").write_bytes(content[:-600])
    assert frames_on_the_device("cut.mkv") > 20
    for alter, on_device in [
        (lambda number, pixels: pixels[..., ::-1], 0),
        (lambda number, pixels: None if number == 20 else pixels, 20),
        (lambda number, pixels: None if number == 44 else pixels, 44),
        (lambda number, pixels: pixels[:32] if number == 20 else pixels, 20),
    ]:
        nvdec.alter = alter
        assert frames_on_the_device("a.mkv") == on_device
    nvdec.alter = failing
    with pytest.warns(RuntimeWarning, match="on the CPU: the engine is lost"):
        assert frames_on_the_device("a.mkv") == 20


def test_without_the_extra_the_emulator_leaves_video_to_pyav(nvdec, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    with pytest.warns(RuntimeWarning, match="gpu-video"):
        assert frames_on_the_device(write_film("a.mp4")) == 0


@pytest.mark.parametrize(("threads", "sessions"), [(1, 1), (2, 5)])
def test_a_job_searches_video_on_the_emulator_whole_or_in_parts(nvdec, monkeypatch, threads, sessions):
    monkeypatch.setattr(splitting, "_FEWEST_FRAMES", 6)
    name = write_film("a.mp4", *KINDS["open-gop.mp4"], rotation=90)
    expected = records(name, "cuda", frame_step=7, threads=1)
    assert records(name, "cuda", frame_step=7, threads=threads, gpu_decode=True) == expected
    assert nvdec.sessions == sessions
    assert nvdec.frames >= 45


@pytest.fixture
def pynvvideocodec(softgpu, monkeypatch):
    """The real library, whose frames there have no true pixels."""
    monkeypatch.setattr("gpuhog.io.video.gpu_decoding._MOST_DIFFERENCE", 255)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "number"), [("b-frames.mp4", 0), ("open-gop.mkv", 1), ("vp9.webm", 1)])
def test_the_real_library_gives_each_frame_on_the_chosen_gpu(pynvvideocodec, name, number):
    decoder = gpuhog.backends.nvdec.decoder(choose(f"cuda:{number}", 1))
    frames = list(open_frames(write_film(name, *KINDS[name]), gpu=decoder))
    assert [frame.place() for frame in frames] == [frame.place() for frame in open_frames(name)]
    assert all(frame.on_device for frame in frames)
    assert {(frame.decode().device.id, frame.decode().shape) for frame in frames} == {(number, (64, 80, 3))}


@pytest.mark.gpu
def test_pyav_decodes_if_the_real_library_cannot_make_a_decoder(pynvvideocodec, monkeypatch):
    monkeypatch.setattr("tests.softgpu.api.decoder.can_be_created", False)
    with pytest.warns(RuntimeWarning, match="video is decoded on the CPU"):
        assert frames_on_the_device(write_film("a.mp4")) == 0
