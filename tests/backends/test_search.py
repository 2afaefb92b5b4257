"""The whole search on each back end against the reference, and what a batch costs a GPU."""

from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpuhog import HOG, Detector, read_annotations
from gpuhog.backends import Job, Layer, choose
from gpuhog.backends.common import steps
from gpuhog.backends.cuda import backend as cuda_backend
from gpuhog.backends.cuda.batches import Room
from gpuhog.detection import detector_of, search_of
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
SCAN = ["pack_pixels", "fused_blocks", "score_windows"]
CONTEST = ["rank_candidates", "merge_keys", "line_up_rivals", "suppress_rivals"]
LOOK = ["place_regions", "fused_blocks", "apply_layer"]


def selected_by_the_reference(detector, image):
    """From the back end's own hits, so that the result must be equal to the last bit."""
    search = search_of(detector)
    [found] = search.scan([search.prepare(image)], detector.settings.threshold)
    return steps.select(found, detector.model.query, image.shape[:2])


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
    assert found.labels == [detector.model.labels[n] for n in expected.templates]


WIDER = HOG.dalal_triggs((20, 24), cell=4, bins=6, signed=True).descriptor
SKIMAGE = HOG.skimage((24, 16), 6, 4, 2)
SECOND_STAGES = {
    "regression": (SMALL, {"units": 0, "templates": 3, "context": (1.3, 1.1)}),
    "regression of format 1": (SMALL, {"units": 0, "format_1": True}),
    "network of format 1": (SMALL, {"templates": 3, "units": 37, "format_1": True}),
    "grey": (replace(SMALL, grey=True), {"colour_grid": (1, 2)}),
    "every input": (SMALL, {"descriptor": WIDER, "context": (1.2, 1.5), "sees_place": True, "colour_grid": (3, 2)}),
    "many units": (SMALL, {"scan_weight": 0.2, "size_prior": 0.3, "least_candidates": 9, "units": 150}),
    "convolutions": (
        SMALL,
        {"templates": 3, "units": 40, "convolutions": [(1, False, 32), (2, True, 64), (1, False, 32)]},
    ),
    "odd grids": (SMALL, {"descriptor": WIDER, "convolutions": [(2, False, 32), (1, True, 96)], "colour_grid": (2, 2)}),
    "wide grid": (SMALL, {"descriptor": HOG.felzenszwalb((8, 72), cell=4).descriptor, "convolutions": [(1, True, 32)]}),
    "staged": (SMALL, {"descriptor": HOG.dalal_triggs((24, 16), cell=4, bins=30).descriptor}),
    "scikit-image's regression": (SKIMAGE, {"units": 0}),
    "a frame smaller than the image": (SMALL, {"sees_place": True, "usual_frame": (50, 70)}),
    "scikit-image's network": (SKIMAGE, {"sees_place": True, "units": 40}),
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


def scoring_all_alike(device, score):
    """The second stage gives each candidate that score, and no box suppresses another."""
    detector = refined_detector(SMALL, device, least_candidates=7, scan_weight=0.0)
    refiner = detector.model.refiner
    output = Layer(np.zeros_like(refiner.output.weights), np.float32([0, 0, 0, 0, score]))
    model = replace(detector.model, refiner=replace(refiner, output=output))
    return detector_of(model, device, None).replace(overlap=1, threshold=-np.inf)


def test_the_second_stage_is_bounded_while_it_finds_nothing(device):
    detector = scoring_all_alike(device, -0.5)
    assert len(detector.detect(MIXED[0])) == 7
    windows = search_of(detector).prepare(photo()).plan.window_count
    assert len(detector.detect(photo())) == windows // 128 > 7


def test_the_second_stage_goes_on_while_it_finds_new_objects(tuned_device):
    found, expected = (scoring_all_alike(device, 0.5).detect(MIXED[0]) for device in (tuned_device, "numpy"))
    assert len(expected) in (28, 56, 112, 224)
    assert_similar_detections(found, expected)


@pytest.mark.parametrize("settings", [{"min_size": 120, "max_size": 160}, {"min_size": 100, "stride": 8}], ids=str)
def test_a_narrower_search_loses_no_face_of_a_crowd(settings):
    crowd = np.tile(photo(size=(512, 512))[40:200, 145:305], (10, 10, 1))
    assert len(Detector.load("face", "cpu").detect(crowd, **settings)) == 100


def test_faces_packed_edge_to_edge_are_all_found(tuned_device):
    """They are more than the candidates that the second stage begins with."""
    face = np.asarray(Image.fromarray(photo(size=(512, 512))[50:190, 160:290]).resize((44, 48)))
    detector, crowd = Detector.load("face", tuned_device, stride=8, max_size=45), np.tile(face, (6, 8, 1))
    assert detector.model.refiner.proposals.first_candidates(detector.model.plan(crowd.shape[:2])) < 2 * 48
    assert len(detector.detect(crowd)) == 48


def test_hits_that_tie_in_their_thousands_make_the_same_shortlist(tuned_device):
    """The best hits then hold too few distinct ones, or are more than any quota."""
    flat, fields = np.full((90, 120, 3), 99, np.uint8), {"least_candidates": 2, "windows_per_candidate": 999}
    for image in (flat, np.tile(noise((2, 2, 3)), (45, 60, 1))):
        detectors = (refined_detector(SMALL, device, **fields) for device in (tuned_device, "numpy"))
        assert_similar_detections(*(each.detect(image, -np.inf, stride=2, max_size=24) for each in detectors))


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
    search, good = search_of(refined_detector(SMALL, device)), MIXED[0] / 255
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
        ({"units": 0}, [*LOOK, "align_candidates"] * 2),
        ({"format_1": True}, [*LOOK, "align_candidates", *LOOK, "finish_candidates"]),
        ({"convolutions": [(2, True, 32)]}, [*LOOK[:2], "convolve", "apply_layer", "finish_candidates"]),
    ],
    ids=["scan", "regression", "format 1", "network"],
)
def test_a_batch_is_one_upload_a_fixed_run_of_launches_one_download_and_one_wait(emulator, fields, looks):
    detector = refined_detector(SMALL, "cuda", 3, **fields).replace(refine=bool(looks), threshold=-0.1)
    placing, shortlisting = ["list_hits", "place_hits"], [*CONTEST, "gather_shortlist"]
    one_round = [*placing, *shortlisting, *looks, "find_new_objects"]
    list(detector.detect_many(MIXED))  # uploads the weights, and finds how much room such images need
    rounds = choose("cuda", None)._rooms[detector.model.query].rounds
    between = ["clear_grades", "grade_hits", *one_round * rounds] if looks else placing
    for images in ([np.zeros((40, 40, 3), np.uint8)], MIXED[:1], MIXED * 3):
        cost = costs(emulator, lambda images=images: detector.detect_many(images))
        steps_taken = [name for name, _ in groupby(cost.launches)]  # a longer list takes more merges
        assert steps_taken == [*SCAN, *between, *CONTEST, "gather_boxes"]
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
    assert cost.uploaded < 150 * len(frames)  # and the zeros of a few counters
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


@pytest.mark.parametrize("full", ["hits", "hits_per_candidate", "candidates", "rounds", "boxes"])
def test_a_full_list_is_grown(gpu, monkeypatch, full):
    """Every window is a hit in the first case, although the threshold does not tell."""
    options = {"overlap": 1} | ({"threshold": -1e9, "refine": False} if full == "hits" else {"threshold": 0.2})

    def detector(device):
        return refined_detector(SMALL, device, least_candidates=20).replace(**options)

    expected = list(detector("cuda").detect_many(MIXED))
    room = replace(Room(hits=1 << 20, boxes=1 << 20), **{full: 1})
    monkeypatch.setattr(cuda_backend, "Room", lambda: room)
    for found, wanted in zip(detector("cuda").detect_many(MIXED), expected, strict=True):
        assert_same_detections(found, wanted)
    assert getattr(room, full) > 1
    assert_similar_detections(expected[0], detector("numpy").detect(MIXED[0]))


def test_a_built_in_models_first_batch_runs_once(emulator):
    detector = Detector.load("person", "cuda")
    assert costs(emulator, lambda: [detector.detect(street())]).launches.count("pack_pixels") == 1


def test_a_full_list_of_raw_hits_is_grown(gpu):
    search = search_of(random_detector(SMALL, device="cuda"))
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
        choose(device, 1).scan([Job(MIXED[0], plan)], random_detector(SMALL).model.templates, 0)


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
