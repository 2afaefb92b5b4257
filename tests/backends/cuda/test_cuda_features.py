"""Features on the cuda back end: the fused kernel, replayed launches, and the way to and from main memory."""

import numpy as np
import pytest

from gpuhog import HOG
from gpuhog.backends import choose
from gpuhog.backends.cuda import describing, device, pinned, transfers
from gpuhog.backends.cuda.skimage import byte_edges
from gpuhog.detection import search_of
from gpuhog.geometry.skimage import orientation_bins
from tests.support import assert_close, assert_same_detections, noise, photo, random_detector, upload

LAYOUTS = {
    "dense": lambda images: images,
    "planes": lambda images: np.ascontiguousarray(images.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
    "flipped": lambda images: images[::-1, ::-1, :, ::-1],
    "gaps": lambda images: np.repeat(images, 2, axis=2)[:, :, ::2],
}


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (transfers, describing):
        monkeypatch.setattr(module, "CHUNK_BYTES", 20_000)
    for module in (transfers, device):
        monkeypatch.setattr(module, "FEW_BYTES", 1000)


@pytest.mark.parametrize(
    ("hog", "channels", "dtype"),
    [
        (HOG.skimage(), 1, np.uint8),
        (HOG.skimage((32, 32), 8, 4, 2, "L1-sqrt"), 3, np.uint8),
        (HOG.skimage((101, 150), 12, (5, 7), (2, 3), "L2"), 3, np.uint8),  # cut both ways
        (HOG.skimage((80, 24), 33, (4, 6), 1, "L1"), 2, np.uint16),  # cut, with several parts in a tile
        (HOG.skimage((30, 29), transform_sqrt=True), 3, np.float32),
        (HOG.skimage((30, 29)), 1, np.float64),
    ],
    ids=range(6),
)
def test_crops_and_whole_images_take_one_launch(gpu, hog, channels, dtype):
    images = (noise((4, *hog.window, channels)) * (1 if dtype == np.uint8 else 201.7)).astype(dtype)
    images[1] //= 64  # flat stretches, and ties
    assert_close(gpu.download(hog.describe(upload(gpu, images))), hog.describe(images, "numpy"), 1e-5)
    assert set(getattr(gpu, "launches", [])) <= {"fused_descriptors"}


@pytest.mark.parametrize("bins", range(3, 25))
def test_comparing_slopes_gives_every_8_bit_gradient_its_bin(bins):
    """As skimage_gradient.cuh does it, with a reciprocal that is 2 ulp off either way."""
    down, across = np.float32(np.mgrid[-255:256, -255:256])[:, np.arange(511) != 255]
    for error in np.float32([1 - 2.4e-7, 1 + 2.4e-7]):
        slopes = across * (error / down) - np.float32(2e-6)
        from_level = sum(np.abs(slopes) < edge for edge in np.float32(byte_edges(bins)))
        found = np.where(slopes < 0, bins - 1 - from_level, from_level)
        assert not byte_edges(bins) or np.array_equal(found, orientation_bins(down, across, bins))
    assert byte_edges(bins) or bins not in (4, 6, 8, 9, 12, 16, 18)


@pytest.mark.parametrize("hog", [HOG.skimage((30, 29)), HOG.dalal_triggs(32)], ids=["skimage", "dalal_triggs"])
def test_calls_on_the_device_are_replayed_with_no_upload_or_wait(emulator, hog):
    batches = [noise((5, *hog.window, 3), seed) for seed in range(3)]
    on_device = [upload(emulator, batch) for batch in batches]
    features = [hog.describe(on_device[0])]
    uploads, waits = len(emulator.uploads), emulator.waits
    features += [hog.describe(batch) for batch in on_device[1:]]
    assert len(emulator.uploads) == uploads
    assert emulator.waits == waits
    for found, batch in zip(features, batches, strict=True):
        assert_close(emulator.download(found), hog.describe(batch, "numpy"), 1e-4)


@pytest.mark.parametrize("place", [(0, 0), (29, 3), (3, 28), (29, 28), (15, 15)])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "NaN"), (-1e20, "limit")])
def test_a_bad_float_is_found_even_where_no_cell_lies(gpu, place, value, message):
    hog, crops = HOG.skimage((30, 29)), noise((7, 30, 29)) / 255
    sound = upload(gpu, crops.copy())
    crops[(5, *place)] = value
    for images in (crops, upload(gpu, crops)):
        with pytest.raises(ValueError, match=message):
            hog.describe(images, "cuda")
    with pytest.raises(ValueError, match=message):
        hog.windows(crops[5], device="cuda", padding=1)
    assert np.isfinite(gpu.download(hog.describe(sound))).all()


def test_a_search_of_floats_waits_once_and_loses_only_the_bad_image(emulator):
    search = search_of(random_detector(HOG.skimage((30, 29)), device="cuda", threshold=0, scale_step=2))
    images = np.stack([photo("camera", (70, 61)) / 255] * 3)
    sound = upload(emulator, images.copy())
    expected = search.run([search.prepare(image) for image in sound])
    waits = emulator.waits
    search.run([search.prepare(image) for image in sound])
    assert emulator.waits == waits + 1

    images[1, -1, -1] = np.nan
    first, bad, last = search.outcomes([search.prepare(image) for image in upload(emulator, images)])
    assert "NaN" in str(bad)
    assert len(first)
    assert_same_detections(first, expected[0])
    assert_same_detections(last, expected[2])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("hog", [HOG.skimage((30, 29)), HOG.dalal_triggs(32)], ids=["skimage", "dalal_triggs"])
def test_main_memory_goes_in_chunks(gpu, small_chunks, hog, layout):
    crops, image = (LAYOUTS[layout](noise(shape)) for shape in [(23, *hog.window, 3), (1, 90, 85, 3)])
    assert_close(hog.describe(crops, "cuda"), hog.describe(crops, "numpy"), 1e-4)
    assert_close(hog.windows(image[0], device="cuda"), hog.windows(image[0], device="numpy"), 1e-4)
    assert max(getattr(gpu, "uploads", [0])) <= 20_000 or hog.descriptor.name == "skimage"  # which has a large table


def test_a_fault_in_one_chunk_leaves_the_ring_usable(gpu, small_chunks):
    hog, crops = HOG.dalal_triggs(32), noise((9, 32, 32)) / 255
    expected = hog.describe(crops, "cuda")
    with pytest.raises(ValueError, match=r"0\.\.1"):
        hog.describe(crops * np.where(np.arange(9) == 4, 255, 1)[:, None, None], "cuda")
    assert_close(hog.describe(crops, "cuda"), expected, 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_generators_frames_are_copied_once(gpu, small_chunks, layout):
    frames = noise((3, 60, 70, 3))
    detector = random_detector(HOG.dalal_triggs(32), device="cuda", threshold=-9, scale_step=2)
    buffer = LAYOUTS[layout](np.zeros_like(frames))[0]

    def refilled():
        for frame in frames:
            buffer[...] = frame
            yield buffer

    for found, frame in zip(detector.detect_many(refilled()), frames, strict=True):
        assert_same_detections(found, detector.detect(frame))
        assert len(found)
    assert_same_detections(detector.detect(buffer), detector.detect(frames[-1]))
    copy = choose("cuda", 1).device.copy(buffer)
    assert pinned.home_of(search_of(detector).prepare(copy[::-1, :, 0]).image) == "pinned"
