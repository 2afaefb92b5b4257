"""PyTorch's tensors and data loaders. Skipped without PyTorch."""

import functools
import multiprocessing
import runpy

import numpy as np
import pytest
import skimage.feature

import gpuhog
from gpuhog import HOG
from tests.conftest import has_gpu
from tests.paths import ROOT
from tests.support import assert_close, assert_same_detections, noise, photo, random_detector

torch = pytest.importorskip("torch")
BOTH = pytest.mark.parametrize("hog", [HOG.dalal_triggs(32), HOG.skimage(32)], ids=["dalal", "skimage"])
PLACES = ["cpu", *([pytest.param("cuda", marks=pytest.mark.gpu)] if has_gpu() and torch.cuda.is_available() else [])]
NCHW = noise((6, 3, 32, 32))


@BOTH
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float32])
def test_tensors_give_tensors(hog, dtype, place):
    pixels = NCHW if dtype == torch.uint8 else NCHW.astype(np.float32) / 256  # exact in every type
    features = hog.describe(torch.tensor(pixels, dtype=dtype, device=place), channel_axis=1)
    assert features.device.type == place
    assert features.dtype == torch.float32
    assert_close(features.cpu().numpy(), hog.describe(pixels, "numpy", channel_axis=1), 1e-4)


@pytest.mark.parametrize("place", PLACES)
def test_single_images(place):
    image, detector = photo(), random_detector(threshold=-0.3)
    tensor = torch.tensor(image, device=place)
    assert_close(gpuhog.hog(tensor, channel_axis=-1).cpu().numpy(), gpuhog.hog(image, channel_axis=-1), 1e-5)
    assert_close(HOG.skimage().windows(tensor).cpu().numpy(), HOG.skimage().windows(image), 1e-5)
    assert_same_detections(detector.detect(tensor), detector.detect(image), 1e-4)


@pytest.mark.skipif("cuda" not in PLACES, reason="needs PyTorch on a GPU")
def test_work_is_in_order_on_the_callers_stream():
    hog, expected = HOG.skimage(32), HOG.skimage(32).describe(NCHW, "numpy", channel_axis=1)
    source = torch.tensor(NCHW, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        pixels = torch.zeros_like(source)
        torch.cuda._sleep(10**8)  # noqa: SLF001
        features = hog.describe(pixels.copy_(source), channel_axis=1).clone()
        pixels.zero_()
        assert_close(features.cpu().numpy(), expected, 1e-5)


@BOTH
def test_gradients_are_refused(hog):
    with pytest.raises(ValueError, match="detach"):
        hog.describe(torch.zeros(1, 32, 32, requires_grad=True))


@pytest.mark.parametrize(
    "method", [name for name in ("fork", "spawn") if name in multiprocessing.get_all_start_methods()]
)
def test_data_loader_workers(method):
    describe = functools.partial(HOG.skimage(32).describe, channel_axis=1)
    expected = describe(NCHW)  # the parent's threads exist before the fork
    loader = torch.utils.data.DataLoader(
        torch.tensor(NCHW), batch_size=2, num_workers=2, collate_fn=describe, multiprocessing_context=method
    )
    assert_close(torch.cat(list(loader)).numpy(), expected, 1e-6)


@BOTH
def test_calls_inside_a_compiled_function(hog):
    detector = random_detector(hog, threshold=-1)

    def step(images):
        last = images[-1].permute(1, 2, 0)
        features = hog.describe(images + 1, channel_axis=1), hog.windows(last), gpuhog.hog(last, channel_axis=-1)
        return 2 * torch.cat([each.flatten().float() for each in features]), detector.detect(last).scores

    images = torch.tensor(NCHW // 2)
    for compiled, plain in zip(torch.compile(step, backend="eager")(images), step(images), strict=True):
        assert_close(compiled, plain, 0)


def test_the_masked_features_example():
    example = runpy.run_path(ROOT / "docs/examples/masked_features.py")
    images = torch.tensor(NCHW) / 255
    targets = example["hog_targets"](images)
    assert targets.shape == (6, 4, 108)
    cells = [skimage.feature.hog(plane.numpy(), 9, (8, 8), (1, 1), "L2", feature_vector=False) for plane in images[5]]
    assert_close(targets[5, 1].numpy(), np.array(cells)[:, :2, 2:].ravel(), 1e-5)  # the top right patch
    losses = example["main"]()
    assert losses[-1] < losses[0] / 2


def test_a_batch_whose_channels_come_first_is_searched():
    images, detector = torch.tensor(NCHW), random_detector(HOG.dalal_triggs(16), threshold=-0.3, scale_step=1.5)
    for found, image in zip(detector.detect_many(images, channel_axis=1), NCHW, strict=True):
        assert_same_detections(found, detector.detect(image.transpose(1, 2, 0)))
