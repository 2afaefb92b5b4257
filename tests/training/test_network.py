"""The second stage's network: its gradients, its fitting, and its way into a model."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from gpuhog import HOG, Example
from gpuhog.backends import HOST, Candidates, choose
from gpuhog.backends.common import steps
from gpuhog.backends.refiners import ANY_FRAME, Proposals
from gpuhog.boxes import centres, sides
from gpuhog.geometry import Grid, Sweep, plan_regions
from gpuhog.training.sampling.augmentation import augment_photo
from gpuhog.training.sampling.tables import collected
from gpuhog.training.second_stage import network, optimiser, rescoring
from gpuhog.training.second_stage.encoding import COLOUR, EXTRAS, PLACE, SHAPE, Encoding, encode_extras
from gpuhog.training.second_stage.network import ConvNet, Linear, Minibatch
from gpuhog.training.spec import choose_spec
from tests.support import assert_close, photo

GRID = Grid(7, 8, 3)
SHAPES = {"none": [], "pooled": [(1, False, 4), (3, True, 5), (2, False, 2)], "pooled last": [(2, True, 3)]}


def random_batch(random, size=6):
    blocks, extras = random.normal(size=(size, *GRID)), random.normal(size=(size, 2))
    offsets, near = random.normal(0, 0.1, (size, 4)), random.random(size) < 0.6
    return Minibatch(blocks, extras, random.integers(2, size=size), offsets, near, np.full((size, 2), 1.5))


def loss(model, batch):
    own = model.forward(batch).outputs[np.arange(len(batch.labels)), batch.labels]
    misses, width = np.abs(own[:, :4] - network.OFFSET_SCALE * batch.offsets), network._HUBER_WIDTH
    huber = np.where(misses < width, misses**2 / (2 * width), misses - width / 2)
    return len(own) * model.cross_entropy(batch) + network._OFFSET_WEIGHT * huber[batch.on_object].sum()


@pytest.mark.parametrize("name", SHAPES)
def test_gradients_equal_finite_differences(name, monkeypatch):
    monkeypatch.setattr(network, "_targets", lambda own, _: np.linspace(0, 1, len(own)))
    monkeypatch.setattr(network, "_LARGE_ERROR", 1e-9)  # so that every box counts
    random = np.random.default_rng(0)
    model, batch = ConvNet.random(GRID, Sweep.chain(GRID, SHAPES[name]), 2, 7, 2, random), random_batch(random)
    layers = [Linear(*(array + random.normal(0, 0.1, array.shape) for array in each)) for each in model.layers]
    model = model._replace(layers=layers)
    for layer, gradients in zip(model.layers, model.gradients(batch), strict=True):
        for array, gradient in zip(layer, gradients, strict=True):
            step, before = random.normal(0, 1e-8, array.shape), loss(model, batch)
            array += step
            assert np.abs(gradient).max() > 1e-3
            assert_close((loss(model, batch) - before) * 1e8, (gradient * step).sum() * 1e8, 1e-4)


def test_sampling_small_errors_keeps_their_sum():
    random = np.random.default_rng(0)
    errors = random.random((32, 5)) * np.geomspace(0.001, 1, 32)[:, None]
    samples = [network._sampled_by_size(random.permutation(errors))[1] for _ in range(500)]
    assert np.mean([len(each) for each in samples]) < 12
    assert_close(np.mean([each.sum(axis=0) for each in samples], axis=0) / errors.sum(axis=0), np.ones(5), 0.04)


def test_a_box_counts_as_an_object_if_it_fits_once_moved():
    """The object lies half a box to the right, so the IoUs are 1, 1/3 and 0.6. The last box has no object."""
    shifts = np.array([0.25, 0, 0.125, 0.25])
    outputs, offsets = np.outer(shifts * network.OFFSET_SCALE, [1, 0, 0, 0, 0]), np.tile([0.25, 0, 0, 0], (4, 1))
    batch = Minibatch(None, None, None, offsets, np.arange(4) < 3, np.full((4, 2), 2))
    assert_close(network._targets(outputs, batch), [1, 0, 0.8, 0], 1e-6)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_an_orthogonalised_matrix_keeps_its_directions_and_weighs_them_alike(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(300, 3, 6) @ right
    strengths = left.T @ optimiser.orthogonalised(matrix) @ right.T
    assert_close(strengths, np.diag(np.diag(strengths)), 1e-9)
    assert_close(np.diag(strengths), np.ones(6), 0.35)


def test_fitting_learns_and_repeats_whatever_the_threads():
    def draw(random, size):
        batch = random_batch(random, size)
        return batch._replace(on_object=batch.extras[:, 0] > 0, offsets=0 * batch.offsets)

    fitted = []
    for threads in (1, 3):
        random = np.random.default_rng(0)
        model = ConvNet.random(GRID, Sweep.chain(GRID, SHAPES["pooled"]), 2, 16, 2, random)
        fitted.append(optimiser.fit(model, partial(draw, random), 200, HOST, threads))
    assert fitted[0].cross_entropy(draw(random, 500)) < 0.45  # a guess would get 0.69
    for first, second in zip(*(each.layers for each in fitted), strict=True):
        assert_close(first.weights, second.weights, 0)


@pytest.mark.gpu
def test_fitting_gives_the_same_on_a_gpu(cupy, monkeypatch):
    monkeypatch.setattr(optimiser, "_PARTS", [slice(None)])  # so that both sample the same boxes
    random, device = np.random.default_rng(0), choose("cuda", 1).device
    model, batch = ConvNet.random(GRID, Sweep.chain(GRID, SHAPES["pooled"]), 2, 7, 2, random), random_batch(random, 16)
    batch = Minibatch(*(np.float32(each) for each in batch[:2]), batch.labels, np.float32(batch.offsets), *batch[4:])
    with device.serving(None):
        on_gpu = optimiser.fit(model, lambda _: batch, 3, device, 2)
    for first, found, expected in zip(
        model.layers, on_gpu.layers, optimiser.fit(model, lambda _: batch, 3, HOST, 1).layers, strict=True
    ):
        assert np.abs(expected.weights - first.weights).max() > 1e-3
        assert_close(np.vstack(found), np.vstack(expected), 1e-4)


@pytest.mark.parametrize("shapes", [[], rescoring._CONVOLUTIONS], ids=["plain", "convolutions"])
@pytest.mark.parametrize("place", [PLACE, [SHAPE]], ids=["place", "shape alone"])
def test_a_refiner_computes_what_its_network_does(shapes, place):
    random, backend, image = np.random.default_rng(0), choose("numpy", 1), photo(size=(120, 150))
    descriptor = HOG.dalal_triggs((44, 36), cell=4, bins=12, signed=True).descriptor
    corners = random.uniform(0, 60, (9, 2))
    boxes = np.hstack([corners, corners + random.uniform(30, 60, (9, 2))])
    found = Candidates(boxes, boxes, np.arange(9) % 3, np.zeros(9))
    features = backend.describe(image[None], plan_regions(descriptor, image.shape[:2], boxes))[0]

    proposals = Proposals(descriptor, -1, (1.0, 1.0), 0.0, 512, 128)
    spec = SimpleNamespace(label_numbers=np.array([1, 0, 1]))
    encoding = Encoding.fitted(features, Grid.of(descriptor))
    sampler = SimpleNamespace(
        context=SimpleNamespace(spec=spec), proposals=proposals, encoding=encoding, usual_frame=(90, 110)
    )
    model = ConvNet.random(encoding.grid, Sweep.chain(encoding.grid, shapes), EXTRAS, 20, 2, random)
    refiner = rescoring.as_refiner(sampler, model, np.append(place, COLOUR))

    inputs = encoding.decode(encoding.encode(features)), encode_extras(steps.extra_inputs(image, found, refiner))
    inputs[1][:, np.setdiff1d(PLACE, place)] = 0  # so the two agree only if the refiner pays those no heed
    outputs = model.forward(Minibatch(*inputs, *[None] * 4)).outputs[np.arange(9), [1, 0, 1] * 3]
    finished = steps.rescore(backend, image, found, refiner)
    assert np.abs(outputs[:, :4]).max() > 0.2
    assert_close(steps.offsets(boxes, boxes, finished.boxes) * network.OFFSET_SCALE, outputs[:, :4], 0.02)
    assert_close(finished.scores / (1 - refiner.scan_weight) * rescoring._ODDS_PER_SCORE, outputs[:, 4], 0.02)


def test_a_place_does_not_change_once_the_image_outgrows_the_usual_frame():
    random, usual = np.random.default_rng(0), (375, 500)
    corners = random.uniform(0, 200, (50, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 500, (50, 2))])
    assert_close(steps.placement(boxes, (2160, 3840), usual), steps.placement(boxes, (1000, 1000), usual), 0)
    assert_close(steps.placement(boxes, usual, usual), steps.placement(boxes, usual, ANY_FRAME), 0)
    assert (steps.placement(boxes, (2160, 3840), ANY_FRAME) < steps.placement(boxes, (2160, 3840), usual))[:, 0].all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_boxes_follow_a_warped_photo(dtype):
    image = np.zeros((200, 300, 1), dtype)
    image[60:80, 190:210] = 200
    example = Example(image, [(190, 60, 210, 80), (0, 0, 12, 12)])
    spec, ignored = choose_spec([example], None, None, [0, 30], True), []
    for seed in range(20):
        pixels, warped = augment_photo(spec, image, example, np.random.default_rng(seed))
        x1, y1, x2, y2 = (warped.boxes[0] + (-15, -15, 15, 15)).clip(0).astype(int)
        rows, columns = np.nonzero(pixels[y1:y2, x1:x2, 0] > 100)
        if (warped.boxes[0, :2] > 15).all():  # further in than any mirror image of it
            assert_close([x1 + columns.mean() + 0.5, y1 + rows.mean() + 0.5], centres(warped.boxes[0]), 1)
            assert_close(len(rows), sides(warped.boxes[0]).prod(), 40)
        ignored.append(warped.ignored)
    assert np.mean(ignored, axis=0)[0] < 0.2 < np.mean(ignored, axis=0)[1]


def test_collected_rows_stop_at_the_capacity():
    parts = [Linear(np.full((count, 2), count), np.arange(count)) for count in (2, 0, 3)]
    assert collected(parts, 9).biases.tolist() == [0, 1, 0, 1, 2]
    assert collected(parts, 3).weights.tolist() == [[2, 2], [2, 2], [3, 3]]
