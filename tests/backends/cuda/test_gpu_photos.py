"""`gpuhog detect` finds the same boxes in real photos on each GPU as on the CPU."""

import numpy as np
import pytest
import skimage.data
from PIL import Image

from tests.support import assert_close, json_lines, run_cli

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A man in grey and a woman in colour, who is large enough for dlib's detector."""
    folder = tmp_path_factory.mktemp("photos")
    Image.fromarray(skimage.data.camera()).resize((200, 200)).save(folder / "camera.png")
    Image.fromarray(skimage.data.astronaut()[:240, 110:330]).save(folder / "astronaut.jpg", quality=95)
    return folder


@pytest.mark.parametrize("number", [0, 1], ids=["first", "second"])
@pytest.mark.parametrize("model", ["person", "face", "dlib"])
def test_the_boxes_are_those_of_the_cpu(cupy, photos, model, number):
    if number >= cupy.cuda.runtime.getDeviceCount():
        pytest.skip("needs two GPUs")
    if model == "dlib":
        pytest.importorskip("dlib")
    found, expected = (
        json_lines(run_cli("detect", photos, "--model", model, "--threshold", -0.3, "--device", device).stdout)
        for device in (f"cuda:{number}", "cpu")
    )
    assert any(record["boxes"] for record in expected)
    for record, wanted in zip(found, expected, strict=True):
        assert record["labels"] == wanted["labels"]
        assert_close(np.ravel(record["boxes"]), np.ravel(wanted["boxes"]), 0 if model == "dlib" else 0.2)
        assert_close(record["scores"], wanted["scores"], 0.01)
