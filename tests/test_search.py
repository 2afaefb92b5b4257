"""The whole search on each back end against the reference, and what a batch costs a GPU."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhog import HOG, Detector, read_annotations
from gpuhog.backends import Job, choose
from gpuhog.backends.cuda import backend as cuda_backend
from gpuhog.backends.cuda.batches import Room
from gpuhog.backends.reference import search as steps
from gpuhog.geometry import plan_pyramid
from tests.support import (
    assert_close,
    assert_same_detections,
    assert_similar_detections,
    noise,
    photo,
    random_detector,
    refined_detector,
    street,
)

SMALL = HOG.dalal_triggs((24, 16), cell=4)
MIXED = [photo("coffee", (70, 90)), photo("astronaut", (61, 47)), noise((9, 9, 3)), photo("chelsea", (50, 141))]
SCAN = ["pack_pixels", "fused_blocks", "score_windows", "place_hits"]
LOOK = ["place_regions", "fused_blocks", "apply_layer"]


def selected_by_the_reference(detector, image):
    """From the back end's own hits, so that the result must be equal to the last bit."""
    search = detector._search()
    [found] = search.scan([search.prepare(image)], detector.settings.threshold)
    return steps.select(found, detector._model.query, image.shape[:2])


@settings(max_examples=12)
@given(
    st.tuples(st.integers(20, 110), st.integers(12, 110)),
    st.sampled_from([0, 0.25, 0.5, 0.75, 1]),
    st.sampled_from([0, 0.2]),
    st.integers(1, 3),
    st.sampled_from([1, 2, 256]),
)
def test_suppression_equals_the_reference(tuned_device, size, overlap, prefer_larger, templates, levels):
    """Flat and periodic images make scores tie, and whole strides make overlaps equal their limit."""
    image = np.tile(noise((8, 8, 3), levels=max(levels, 2)) * (levels > 1), (14, 14, 1))[: size[0], : size[1]]
    image = photo(size=size) if levels == 256 else image
    changes = {"overlap": overlap, "prefer_larger": prefer_larger, "refine": False, "threshold": -0.2}
    detector = refined_detector(SMALL, tuned_device, templates).replace(**changes)
    found, expected = detector.detect(image), selected_by_the_reference(detector, image)
    assert_close(found.xyxy, expected.boxes, 0)
    assert_close(found.scores, expected.scores, 0)
    assert found.labels == [detector._model.labels[n] for n in expected.templates]


WIDER = HOG.dalal_triggs((20, 24), cell=4, bins=6, signed=True).descriptor
NETWORK = {"aligns": False, "regression_sees_units": True, "follows_box": True, "sees_place": True, "units": 40}
SECOND_STAGES = {
    "plain": (SMALL, {}),
    "regression alone": (SMALL, {"units": 0}),
    "three templates": (SMALL, {"templates": 3, "units": 37}),
    "grey": (replace(SMALL, grey=True), {"colour_grid": (1, 2)}),
    "every input": (SMALL, {"descriptor": WIDER, "context": (1.2, 1.5), "sees_place": True, "colour_grid": (3, 2)}),
    "boxes": (SMALL, {"templates": 3, "follows_box": True, "votes": True, "context": (1.3, 1.1), "sees_place": True}),
    "one look": (SMALL, {"aligns": False, "scan_weight": 0.2, "size_prior": 0.3, "least_candidates": 9, "units": 150}),
    "convolutions": (
        SMALL,
        NETWORK | {"templates": 3, "convolutions": [(1, False, 32), (2, True, 64), (1, False, 32)]},
    ),
    "odd grids": (SMALL, {"descriptor": WIDER, "convolutions": [(2, False, 32), (1, True, 96)], "colour_grid": (2, 2)}),
    "wide grid": (
        SMALL,
        NETWORK | {"descriptor": HOG.felzenszwalb((8, 72), cell=4).descriptor, "convolutions": [(1, True, 32)]},
    ),
    "no convolution": (SMALL, NETWORK),
    "units alone": (HOG.skimage((24, 16), 6, 4, 2), NETWORK),
    "staged": (SMALL, {"descriptor": HOG.dalal_triggs((24, 16), cell=4, bins=30).descriptor}),
    "scikit-image": (HOG.skimage((24, 16), 6, 4, 2), {"sees_place": True}),
}


@pytest.mark.parametrize("name", SECOND_STAGES)
def test_second_stages_equal_the_reference(tuned_device, name):
    hog, fields = SECOND_STAGES[name]
    found, expected = (refined_detector(hog, device, **fields).detect(MIXED[0]) for device in (tuned_device, "numpy"))
    assert_similar_detections(found, expected)


def test_large_regions_come_from_reduced_images(tuned_device):
    image, fields = photo(size=(449, 387)), {"scale_step": 1.9, "colour_grid": (2, 2)}
    detectors = (refined_detector(HOG.dalal_triggs(4, cell=2), device, **fields) for device in (tuned_device, "numpy"))
    assert_similar_detections(*(each.detect(image, -9, 40, overlap=1) for each in detectors))


def test_the_second_stage_is_bounded(device):
    detector = refined_detector(SMALL, device, least_candidates=7).replace(overlap=1, threshold=-np.inf)
    assert len(detector.detect(MIXED[0])) == 7
    windows = detector._search().prepare(photo()).plan.window_count
    assert len(detector.detect(photo())) == windows // 128 > 7


def test_results_do_not_depend_on_the_batch(tuned_device):
    detector = refined_detector(SMALL, tuned_device, 3)
    alone = [detector.detect(image) for image in MIXED]
    for threads, order in [(1, [0, 1, 2, 3]), (3, [3, 3, 0, 2, 1, 0, 1])]:
        together = detector.replace(threads=threads).detect_many([MIXED[n] for n in order])
        for found, n in zip(together, order, strict=True):
            assert_same_detections(found, alone[n])


@pytest.mark.parametrize("order", [0, 1])
def test_results_do_not_depend_on_the_order_of_threads(emulator, order):
    detector = refined_detector(SMALL, "cuda", 3)
    expected = list(detector.detect_many(MIXED))
    emulator.order = order
    for found, wanted in zip(detector.detect_many(MIXED), expected, strict=True):
        assert_same_detections(found, wanted)


def test_one_bad_image_costs_a_batch_no_other(device):
    search, good = refined_detector(SMALL, device)._search(), MIXED[0] / 255
    first, bad, last = search.outcomes([search.prepare(image) for image in (good, good * 255, good)])
    assert "0..1" in str(bad)
    assert_same_detections(first, last)
    assert len(first)


def costs(emulator, work):
    emulator.launches, emulator.uploads, emulator.downloads, emulator.waits = [], [], 0, 0
    results = list(work())
    counts = len(emulator.uploads), emulator.downloads, emulator.waits
    return SimpleNamespace(results=results, launches=emulator.launches, counts=counts, uploaded=sum(emulator.uploads))


@pytest.mark.parametrize(
    ("fields", "looks"),
    [
        ({}, []),
        ({}, [*LOOK, "align_candidates", *LOOK]),
        (NETWORK | {"convolutions": [(2, True, 32)]}, ["place_regions", "fused_blocks", "convolve", "apply_layer"]),
    ],
    ids=["scan", "two looks", "convolution"],
)
def test_a_batch_is_one_upload_a_fixed_run_of_launches_one_download_and_one_wait(emulator, fields, looks):
    detector = refined_detector(SMALL, "cuda", 3, **fields).replace(refine=bool(looks), threshold=-0.1)
    second_stage = ["shortlist_candidates", *looks, "finish_candidates"] if looks else []
    list(detector.detect_many(MIXED))  # uploads the weights, and finds how much room such images need
    for images in ([np.zeros((40, 40, 3), np.uint8)], MIXED[:1], MIXED * 3):
        cost = costs(emulator, lambda images=images: detector.detect_many(images))
        assert cost.launches == [*SCAN, *second_stage, "select_boxes"]
        assert cost.counts == (1, 1, 1)
    assert len(cost.results[0])


@pytest.mark.parametrize("as_given", [list, iter], ids=["list", "generator"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_frames_on_the_device_bring_only_their_addresses(emulator, dtype, as_given):
    detector = refined_detector(replace(SMALL, grey=True), "cuda")
    frames = [photo(name, (60, 80)) for name in ("coffee", "chelsea", "astronaut")]
    expected = list(detector.detect_many(frames))
    with emulator.active():
        on_device = [emulator.upload((frame / (1 if dtype == np.uint8 else 255)).astype(dtype)) for frame in frames]
    list(detector.detect_many(on_device))
    cost = costs(emulator, lambda: detector.detect_many(as_given(on_device[::-1])))
    assert cost.counts == (1, 1, 1)
    assert cost.uploaded < 100 * len(frames)
    for found, wanted in zip(cost.results, expected[::-1], strict=True):
        assert_same_detections(found, wanted)


def test_a_batch_waits_for_the_stream_that_fills_its_frames(emulator):
    detector = random_detector(SMALL, device="cuda")
    frames = [MIXED[0], MIXED[0][::-1].copy()]

    def camera(buffer):
        for frame in frames:
            emulator.copy_in(buffer, frame)  # queued, and never waited for
            yield buffer

    with emulator.active(), emulator.active(emulator.new_stream()):
        results = list(detector.detect_many(camera(emulator.empty(frames[0].shape, np.uint8))))
    for found, frame in zip(results, frames, strict=True):
        assert_same_detections(found, detector.detect(frame))


@pytest.mark.parametrize("full", ["hits", "candidates", "boxes"])
def test_a_full_list_is_grown(gpu, monkeypatch, full):
    """Every window is a hit in the first case, although the threshold does not tell."""
    options = {"overlap": 1, "threshold": -1e9 if full == "hits" else 0.2}
    expected = list(refined_detector(SMALL, "cuda").detect_many(MIXED, **options))
    room = replace(Room(hits=1 << 20, boxes=1 << 20), **{full: 2})
    monkeypatch.setattr(cuda_backend, "Room", lambda: room)
    for found, wanted in zip(refined_detector(SMALL, "cuda").detect_many(MIXED, **options), expected, strict=True):
        assert_same_detections(found, wanted)
    assert getattr(room, full) > 2
    assert_similar_detections(expected[0], refined_detector(SMALL, "numpy").detect(MIXED[0], **options))


def test_a_full_list_of_raw_hits_is_grown(gpu):
    search = random_detector(SMALL, device="cuda")._search()
    job = search.prepare(MIXED[0])
    [hits] = search.backend.scan([job], search.model.templates, -1e9)
    assert_close(hits.windows, np.arange(job.plan.window_count), 0)
    assert search.backend._rooms[search.model.templates].hits >= job.plan.window_count


@pytest.mark.parametrize("overlap", [0.1, 1])
def test_a_hundred_thousand_hits(tuned_device, overlap):
    hog, image = HOG.dalal_triggs(16, cell=16, block=16, bins=4), photo("camera", (340, 340))
    options = {"stride": 1, "max_size": 16, "padding": 0, "threshold": -1e9, "overlap": overlap}
    detector = random_detector(hog, device=tuned_device, **options)
    found, expected = detector.detect(image), selected_by_the_reference(detector, image)
    assert len(found) == 325 * 325 if overlap == 1 else 300 < len(found) < 1000
    assert_close(found.xyxy, expected.boxes, 0)


def test_a_second_stage_is_split_to_fit_the_memory(emulator):
    detector = refined_detector(SMALL, "cuda")
    expected = detector.detect(MIXED[0])
    choose("cuda", 1).device.release_memory()
    emulator.capacity = emulator.used + 600_000
    cost = costs(emulator, lambda: [detector.detect(MIXED[0])])
    assert_same_detections(cost.results[0], expected)
    assert cost.launches.count("finish_candidates") > 2
    assert cost.counts == (1, 1, 1)


def test_an_unknown_descriptor_is_refused(device):
    class Novel(type(SMALL.descriptor)):
        name = "novel"

    plan = plan_pyramid(Novel(**vars(SMALL.descriptor)), MIXED[0].shape[:2], (4, 4))
    with pytest.raises(ValueError, match="no descriptor 'novel'"):
        choose(device, 1).describe(MIXED[0][None], plan)
    with pytest.raises(ValueError, match="no descriptor 'novel'"):
        choose(device, 1).scan([Job(MIXED[0], plan)], random_detector(SMALL)._model.templates, 0)


def test_a_built_in_model_in_a_batch(tuned_device):
    images = [street(size=(200, 180), people=[(90, 20, 150)]), street(size=(150, 120), people=[(60, 10, 130)])]
    for found, image in zip(Detector.load("person", tuned_device).detect_many(images), images, strict=True):
        assert_similar_detections(found, Detector.load("person", "numpy").detect(image))


@pytest.mark.parametrize(("name", "folder"), [("person", "people"), ("face", "faces")])
def test_real_scenes(data, tuned_device, name, folder):
    images = sorted(
        (each.pixels() for each in read_annotations(data / folder / "scenes/annotations.json")), key=np.size
    )
    for found, image in zip(Detector.load(name, tuned_device).detect_many(images[:3]), images, strict=False):
        assert_similar_detections(found, Detector.load(name, "numpy").detect(image))
