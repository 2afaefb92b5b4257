"""Data sets made from results, as gpuhog's readers and supervision's load them."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import supervision
from PIL import Image

import gpuhog
from tests.support import assert_close, run_cli, write_video

BOX, CUT_BOX, LABELS = [20, 10, 60, 60], [150, 50, 200, 96], ["no: chat é", "yes"]
TARGETS = ["set.json", "out/set.json", "out"]


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """Each picture is dark but for BOX. The second box reaches past it."""
    monkeypatch.chdir(tmp_path)
    pixels = np.zeros((96, 200, 3), np.uint8)
    pixels[10:60, 20:60] = 255
    exif = Image.Exif()
    exif[0x112] = 6
    for folder in ("one", "two"):
        Path(folder).mkdir()
    for name in ("one/a.jpg", "one/a.png", "two/A.JPG", "one/classes.png", "one/empty.png"):
        Image.fromarray(pixels).save(name)
    Image.fromarray(np.rot90(pixels)).save("one/turned.jpg", exif=exif)
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 16).save("one/deep.png")
    write_video("clip.mp4", [pixels] * 3)
    found = {"width": 200, "height": 96, "boxes": [BOX, [150, 50, 210, 99]], "scores": [2, 1], "labels": LABELS}
    stills = ["one/a.jpg", "one/a.png", "two/A.JPG", "one/classes.png", "one/turned.jpg", "one/deep.png", "./one/a.jpg"]
    write_records(
        *({"source": name} | found for name in stills),
        {"source": "gone.jpg", "error": "the file is empty"},
        *({"source": "clip.mp4", "frame": n} | found for n in (0, 2)),
        {"source": "one/empty.png"} | found | {"boxes": [], "scores": [], "labels": []},
    )


def write_records(*records):
    Path("r.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def check(pictures_boxes_and_labels):
    assert sorted(len(boxes) for _, boxes, _ in pictures_boxes_and_labels) == [0] + [2] * 8
    for picture, boxes, labels in pictures_boxes_and_labels:
        assert list(Image.fromarray(np.atleast_3d(picture)[..., 0] > 128).getbbox()) == BOX
        if labels:
            assert_close(boxes, [BOX, CUT_BOX], 1e-3)
            assert labels == LABELS


@pytest.mark.parametrize("target", TARGETS)
def test_both_readers_load_it(target):
    assert run_cli("convert", "r.jsonl", "--annotations", target).stdout == ""
    check([(each.pixels(), each.boxes, each.labels.tolist()) for each in gpuhog.read_annotations(target)])
    if target.endswith(".json"):
        theirs = supervision.DetectionDataset.from_coco(str(Path(target).parent), target)
    else:
        theirs = supervision.DetectionDataset.from_yolo("out/images", "out/labels", "out/data.yaml")
    check([(picture, found.xyxy, [theirs.classes[n] for n in found.class_id]) for _, picture, found in theirs])


@pytest.mark.parametrize("target", TARGETS)
def test_an_earlier_data_set_is_replaced_only_when_asked_and_only_by_a_whole_one(target):
    gpuhog.convert("r.jsonl", annotations=target)
    before = files()
    assert "--overwrite" in run_cli("convert", "r.jsonl", "--annotations", target, status=1).stderr
    Path("one/empty.png").rename("moved.png")
    assert "empty.png" in run_cli("convert", "r.jsonl", "--annotations", target, "--overwrite", status=1).stderr
    Path("moved.png").rename("one/empty.png")
    assert files() == before

    write_records(json.loads(Path("r.jsonl").read_text().splitlines()[0]))
    gpuhog.convert("r.jsonl", annotations=target, threshold=1.5, overwrite=True)
    [example] = gpuhog.read_annotations(target)
    assert_close(example.boxes, [BOX], 1e-3)


def test_photos_may_lie_in_the_folder_already_but_other_files_may_not():
    Path("out/images").mkdir(parents=True)
    shutil.copy("one/a.jpg", "out/images")
    write_records(json.loads(Path("r.jsonl").read_text().splitlines()[0]) | {"source": "out/images/a.jpg"})
    for _ in range(2):
        gpuhog.convert("r.jsonl", annotations="out", overwrite=True)
        assert [path.name for path in Path("out/images").iterdir()] == ["a.jpg"]
    Path("out/labels/mine.txt").write_text("0 .5 .5 .1 .1")
    before = files()
    with pytest.raises(FileExistsError, match=r"mine\.txt exists, and gpuhog did not write it"):
        gpuhog.convert("r.jsonl", annotations="out", overwrite=True)
    assert files() == before


@pytest.mark.parametrize("arguments", [["a.json", "-o", "a.json"], ["r.jsonl", "--overwrite"], ["data.yaml"]])
def test_wrong_names_change_nothing(arguments):
    before = files()
    run_cli("convert", "r.jsonl", "--annotations", *arguments, status=1)
    assert files() == before


def test_frames_get_square_pixels():
    with av.open("wide.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=100, height=96)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((96, 100, 3), np.uint8), format="rgb24")))
        container.mux(stream.encode())
    found = {"width": 100, "height": 96, "boxes": [[10, 10, 30, 60]], "scores": [1], "labels": ["a"]}
    write_records({"source": "wide.mp4", "frame": 0} | found)
    gpuhog.convert("r.jsonl", annotations="set.json")
    [example] = gpuhog.read_annotations("set.json")
    assert (example.pixels().shape[:2], example.boxes.tolist()) == ((96, 200), [BOX])
