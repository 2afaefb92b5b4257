"""Windows in chunks and at given positions, block grids, pictures and patches, for both variants."""

import tracemalloc

import numpy as np
import pytest

from gpuhog import HOG, Detector, sample_patches
from tests.support import assert_close, noise, photo

BOTH = pytest.mark.parametrize("hog", [HOG.dalal_triggs((32, 24)), HOG.skimage((33, 24))], ids=["dalal", "skimage"])
IMAGE = photo(size=(60, 71))


@BOTH
def test_positions(hog, device):
    dense, corners = hog.windows(IMAGE, 1, "cpu", padding=2), np.array([(27, 47), (-2, 0), (5, 3), (5, 3)])
    chosen = hog.windows(IMAGE, device=device, positions=corners, padding=2)
    assert_close(chosen, dense[*(corners + 2).T], 1e-5)
    assert_close(hog.windows(IMAGE, device=device, positions=[(5, 3)]), hog.windows(IMAGE, 1, "cpu")[5, 3:4], 1e-5)
    assert hog.windows(IMAGE, device=device, positions=[]).shape == (0, hog.length)


@BOTH
@pytest.mark.parametrize("positions", [[(40, 0)], [(-1, 0)], [(0.5, 1)], [1, 2]])
def test_bad_positions(hog, positions):
    with pytest.raises(ValueError, match=r"leaves the image|pairs of whole numbers"):
        hog.windows(IMAGE, positions=positions)


@BOTH
@pytest.mark.parametrize("chunk", [7, 40, None])
def test_chunks(hog, chunk, device):
    whole = hog.windows(IMAGE, (4, 3), device)
    corners, features = zip(*hog.iter_windows(IMAGE, (4, 3), device, chunk=chunk), strict=True)
    assert max(map(len, features)) <= (chunk or whole.size)
    assert_close(np.concatenate(features), whole.reshape(-1, hog.length), 1e-6)
    assert np.concatenate(corners).tolist() == [[4 * y, 3 * x] for y, x in np.ndindex(whole.shape[:2])]


def test_chunks_bound_the_memory():
    hog, image = HOG.skimage(), noise((500, 500))
    hog.windows(image[:70, :70], 1, "cpu")
    tracemalloc.start()
    total = sum(features.nbytes for _, features in hog.iter_windows(image, 1, "cpu", chunk=2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 10


@BOTH
def test_the_block_grid_is_rows_first(hog):
    image = np.zeros(hog.window, np.uint8)
    image[-6:-3, 2:5] = 255  # in the last row of cells, and the first column
    grid = hog.describe([image], feature_vector=False)[0]
    assert grid.shape == (*hog.descriptor.blocks, *hog.descriptor.cells, 9)
    assert grid[-1, 0, -1, 0].sum() == grid.sum(axis=-1).max() > 0


@BOTH
def test_channels_first_and_mixed_lists(hog):
    assert_close(hog.windows(IMAGE.transpose(2, 0, 1), channel_axis=0), hog.windows(IMAGE), 0)
    crop = IMAGE[: hog.window[0], :24]
    mixed = [crop, crop[..., 0], (crop / 255).astype(np.float32), crop[::-1], crop[..., 1]]
    assert_close(hog.describe(mixed), np.vstack([hog.describe([each]) for each in mixed]), 0)


@pytest.mark.parametrize("threads", [2, 5])
def test_skimage_does_not_depend_on_threads_or_batches(threads):
    image, hog = photo(size=(500, 510)), HOG.skimage()
    for describe in (
        lambda n: hog.windows(image, 6, "cpu", n),
        lambda n: HOG.skimage(image.shape[:2]).describe([image], "cpu", n),
        lambda n: hog.describe(image[:496, :470].reshape(-1, 62, 47, 3), "cpu", n),
    ):
        assert_close(describe(threads), describe(1), 0)


@BOTH
def test_glyphs_lie_along_edges(hog):
    stripes = np.tile(np.arange(64) // 4 % 2 * 255, (48, 1)).astype(np.uint8)
    for image, axis in ((stripes, 0), (stripes.T, 1)):
        picture = np.asarray(hog.draw(image))
        assert picture.shape == tuple(2 * side for side in image.shape)
        glyph = picture[32:48, 32:48] > 100
        assert glyph.any(axis=1 - axis).sum() > 2 * glyph.any(axis=axis).sum() > 0


@BOTH
def test_weights_for_and_against_are_drawn_apart(hog):
    for sign in (1, -1):
        left, right = np.hsplit(np.asarray(Detector(hog, np.full(hog.length, sign)).draw_weights())[..., 0], 2)
        assert (left.max() > 200) == (sign > 0)
        assert (right.max() > 200) == (sign < 0)


def test_patches():
    ramp = np.add.outer(1000 * np.arange(90.0), np.arange(200))
    patches = sample_patches([ramp, ramp[:50]], (30, 20), 50, scales=(1, 2))
    assert patches.shape == (50, 30, 20)
    assert sorted(np.rint(patches[:, 9, 9] - patches[:, 9, 8])) == [1] * 33 + [2] * 17  # the second is too small for 2
    assert_close(sample_patches([ramp, ramp[:50]], (30, 20), 50, scales=(1, 2)), patches, 0)
    assert sample_patches([photo(), photo("camera")], 9, 4, grey=True).max() <= 1
    for images, message in [([photo(), photo("camera")], "grey=True"), ([noise((5, 5))], "no image"), ([], "no image")]:
        with pytest.raises(ValueError, match=message):
            sample_patches(images, 9, 4)
