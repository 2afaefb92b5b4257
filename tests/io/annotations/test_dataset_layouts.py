"""Which image each file of labels belongs to, and which subset is read."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuhog
from gpuhog import read_annotations
from gpuhog.io.annotations import read_dataset
from gpuhog.io.annotations.finder import folded
from tests.labelled import CAT, LABELME, coco, rows, voc, write
from tests.support import run_cli, shapes_scene

LINE = "0 0.2 0.35 0.2 0.5\n"
BOX = [20, 10, 40, 50]
YAML = "train: images/train\nval: images/val\ntest: images/test\nnames: [cat]\n"
TABLE = "filename,class,xmin,ymin,xmax,ymax,split\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Under a folder whose name must count for nothing."""
    (tmp_path / "test").mkdir()
    monkeypatch.chdir(tmp_path / "test")


def cvat(image, subset):
    return f'<image name="{image}" subset="{subset}"><box label="cat" xtl="20" ytl="10" xbr="60" ybr="60"/></image>'


def layouts(subsets):
    """Each subset has one image, which is called after it."""
    names = {"train": "train", "val": "valid", "test": "test"}

    def each(files):
        return {path: content for s in subsets for path, content in files(s, names[s]).items()}

    def yolo(s, _):
        return {f"images/{s}/{s}.jpg": None, f"labels/{s}/{s}.txt": LINE}

    def yaml(place):
        return {"data.yaml": "".join(f"{s}: {place(s)}\n" for s in subsets) + "names: [cat]"}

    readme = {"README.dataset.txt": "Pets\n", "README.roboflow.txt": "Pets - v1 2024-01-02 10:15am\n"}
    roboflow_yolo = each(lambda s, r: {f"{r}/images/{s}.jpg": None, f"{r}/labels/{s}.txt": LINE})
    flat = each(lambda s, _: {f"images/{s}.jpg": None})
    return {
        "ultralytics": each(yolo) | yaml(lambda s: f"images/{s}"),
        "absolute paths": each(yolo) | yaml(lambda s: Path(f"set/images/{s}").absolute()),
        "moved from Windows": each(yolo) | yaml(lambda s: f"D:\\test\\pets\\images\\{s}"),
        "lists": each(yolo) | each(lambda s, _: {f"{s}.txt": f"data/images/{s}/{s}.jpg"}) | yaml(lambda s: f"{s}.txt"),
        "yolo folders": each(yolo),
        "darknet": each(lambda s, r: {f"obj/{s}.jpg": None, f"obj/{s}.txt": LINE, f"{r}.txt": f"data/obj/{s}.jpg\n"}),
        "roboflow yolo": readme | roboflow_yolo | yaml(lambda s: f"../{names[s]}/images"),
        "roboflow coco": readme
        | each(lambda s, r: {f"{r}/{s}.jpg": None, f"{r}/_annotations.coco.json": coco({f"{s}.jpg": [BOX]})}),
        "roboflow voc": readme | each(lambda s, r: {f"{r}/{s}.jpg": None, f"{r}/{s}.xml": voc(f"{s}.jpg")}),
        "roboflow csv": readme
        | each(lambda s, r: {f"{r}/{s}.jpg": None, f"{r}/_annotations.csv": f"{TABLE}{s}.jpg,cat,20,10,60,60,"}),
        "coco": each(
            lambda s, _: {
                f"{s}2017/{s}.jpg": None,
                f"annotations/instances_{s}2017.json": coco({f"{s}.jpg": [BOX]}),
                f"annotations/person_keypoints_{s}2017.json": coco({f"{s}.jpg": []}),
                f"annotations/captions_{s}2017.json": {"images": [], "annotations": []},
            }
        ),
        "vocdevkit": each(
            lambda s, _: {
                f"VOC2007/JPEGImages/{s}.jpg": None,
                f"VOC2007/Annotations/{s}.xml": voc(f"{s}.jpg"),
                f"VOC2007/ImageSets/Main/{s}.txt": f"{s}\n",
                f"VOC2007/ImageSets/Main/train_{s}.txt": f"{s} -1\n",
                "VOC2007/ImageSets/Main/trainval.txt": "train\n",
            }
        ),
        "labelme": each(lambda s, _: {f"{s}/{s}.jpg": None, f"{s}/{s}.json": LABELME | {"imagePath": f"{s}.jpg"}}),
        "cvat project": each(lambda s, _: {f"images/{s.title()}/{s}.jpg": None})
        | {"annotations.xml": f"<annotations>{''.join(cvat(f'{s}.jpg', s.title()) for s in subsets)}</annotations>"},
        "a column": flat | {"boxes.csv": TABLE + "".join(f"{s}.jpg,cat,20,10,60,60,{s}\n" for s in subsets)},
        "two tables": flat | each(lambda s, _: {f"data/{s}_labels.csv": f"{TABLE}{s}.jpg,cat,20,10,60,60,"}),
    }


def write_set(files):
    write({f"set/{name}": content for name, content in files.items()})


def stems(path="set", **options):
    examples = read_dataset(path, **options).examples
    assert all(each.boxes[0].round(6).tolist() == CAT for each in examples)
    return sorted(Path(each.image).stem for each in examples)


@pytest.mark.parametrize("layout", layouts([]))
def test_each_purpose_takes_its_own_subset(layout):
    write_set(layouts(["train", "val", "test"])[layout])
    assert stems() == stems(split="all") == ["test", "train", "val"]
    assert stems(purpose="train") == ["train"]
    assert stems(purpose="evaluate") == ["val"]
    assert stems(Path("set").absolute(), split="TEST", purpose="train") == ["test"]
    assert stems(split="train+validation") == ["train", "val"]
    with pytest.raises(ValueError, match="no split 'tset'; there are"):
        stems(split="tset")


@pytest.mark.parametrize("layout", layouts([]))
def test_evaluation_takes_test_if_there_is_no_val(layout):
    write_set(layouts(["train", "test"])[layout])
    assert stems(purpose="evaluate") == ["test"]


@pytest.mark.parametrize("layout", layouts([]))
def test_a_folder_above_is_no_subset(layout):
    write_set(layouts(["train", "val"])[layout])
    with pytest.raises(ValueError, match="no split 'test'"):
        stems(Path("set").absolute(), split="test")
    if layout not in ("darknet", "ultralytics", "absolute paths", "moved from Windows", "lists", "roboflow yolo"):
        assert stems(Path.cwd().parent, purpose="train") == ["train"]


def test_vocs_image_sets():
    write_set(layouts(["train", "val", "test"])["vocdevkit"])
    lists = Path("set/VOC2007/ImageSets/Main")
    write({lists / "person_val.txt": "val  1\r\ntest -1\r\n", lists / "trainval.txt": "train.jpg\nval\n"})
    assert stems(split="person_val") == stems(lists / "person_val.txt") == ["test", "val"]
    (lists / "train.txt").unlink()
    assert stems("set/VOC2007/Annotations", purpose="train") == ["train"]
    write({lists / "val.txt": "gone"})
    with pytest.raises(ValueError, match=r"val\.txt: there is no gone\.xml"):
        stems(purpose="evaluate")


def test_a_classs_image_sets_serve_where_there_are_no_others():
    for subset in ("train", "val"):
        write_set({f"JPEGImages/{subset}.jpg": None, f"Annotations/{subset}.xml": voc(f"{subset}.jpg")})
        write_set({f"ImageSets/Main/cat_{subset}.txt": f"{subset}  1"})
    assert stems(purpose="train") == ["train"]
    assert stems(split="val") == ["val"]


def test_val_and_test_alone_are_not_learned():
    write_set(layouts(["val", "test"])["yolo folders"])
    with pytest.raises(ValueError, match="no train: choose with split="):
        stems(purpose="train")


def test_evaluating_on_training_images_is_said():
    write_set(layouts(["train"])["ultralytics"] | {"data.yaml": "train: images/train\nval: images/train\nnames: [a]"})
    with pytest.warns(UserWarning, match="include training images"):
        read_dataset("set", purpose="evaluate")
    assert stems() == ["train"]


@pytest.mark.parametrize(
    "settings", [{}, {"data.yaml": "train: images/train\nnames: [cat]"}, {"data.yaml": "train: a.txt"}]
)
def test_letter_case_and_accents_do_not_part_a_pair(settings):
    decomposed = unicodedata.normalize("NFD", "é")
    write_set({"images/train/IMG_0.jpg": None, "Labels/Train/img_0.TXT": LINE} | settings)
    write_set({f"images/train/{decomposed}.jpg": None, "Labels/Train/é.txt": LINE})
    write_set({"a.txt": "images/train/img_0.jpg\nimages/train/é.jpg"})
    assert sorted(map(folded, stems())) == ["img_0", "é"]  # where case does not count, a list gives the spelling


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": YAML.replace("images/val", "images/vla")}, "val: there is no images/vla"),
        ({"data.yaml": YAML.replace("images/val", "[images/val, more]")}, "val: there is no more"),
        ({"data.yaml": YAML.replace("images/test", "images/tset")}, "test: there is no images/tset"),
        ({"data.yaml": YAML.replace("images/val", "v.txt"), "v.txt": "images/val/train.jpg"}, "train.jpg is not in"),
        ({"data.yaml": YAML.replace("images/val", "images/v"), "images/v/a.jpg": None}, "no image of images/v has"),
        ({"data.yaml": YAML.replace("images/val", "..")}, "holds the whole data set"),
        ({"labels/train/lost.txt": LINE}, r"lost\.txt has no image"),
        ({"images/train/train.png": None}, r"could belong to .*train\.jpg or .*train\.png"),
        ({"images/train/train.txt": LINE * 2}, "both label"),
        ({"data.yaml": YAML + "val: images/test"}, "repeats the key 'val'"),
        ({"data.yaml": YAML.replace("[cat]", "cat, dog")}, "names must be a list"),
        ({"data.yaml": YAML + "notes: " + "[" * 5000}, "nested too deeply"),
        ({"data.yaml": YAML + "#" * 3_000_000}, "past the limit of 2 MB"),
    ],
)
def test_faults_in_a_yolo_set_name_the_path(files, message):
    write_set(layouts(["train", "val", "test"])["ultralytics"] | files)
    with pytest.raises(ValueError, match=message):
        read_annotations("set/data.yaml")


@pytest.mark.parametrize("key", ["train", "names", "path"])
def test_nested_aliases_are_refused_at_once(key):
    levels = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30))]
    write_set({"data.yaml": "\n".join([*levels, f"{key}: *a29"])})
    with pytest.raises(ValueError, match=f"data.yaml: {key} must be"):
        read_annotations("set/data.yaml", split="val")


def test_subsets_that_roboflow_names_but_did_not_export_are_left_out():
    stock = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat]\nroboflow: {version: 1}"
    write_set(layouts(["train"])["roboflow yolo"] | {"data.yaml": stock})
    assert "Left out val: there is no ../valid/images" in read_dataset("set", purpose="train").summary()


def test_labels_in_a_linked_folder_count(symlinks):
    write({"set/images/a.jpg": None, "elsewhere/a.txt": LINE})
    Path("set/labels").symlink_to(Path("elsewhere").absolute())
    Path("elsewhere/loop").symlink_to(Path("set").absolute())
    assert stems() == ["a"]


@pytest.mark.parametrize("tool", ["xml", "json"])
@pytest.mark.parametrize(
    ("stated", "present", "right"),
    [
        ("a.jpg", ["a.jpg", "a.png"], "a.jpg"),
        ("A.PNG", ["a.jpg", "a.png"], "a.png"),
        ("old.jpg", ["a.jpg", "a.png"], "a.jpg"),
        ("photo.jpg", ["photo.jpg", "a.png"], "photo.jpg"),
        ("b.jpg", ["a.jpg", "b.jpg"], "a.jpg"),
        ("a.bmp", ["a.png"], "a.png"),
        ("", ["a.jpg", "a.png"], None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Left out images")
def test_the_stated_name_tells_a_photo_from_its_mask(tool, stated, present, right):
    write_set(dict.fromkeys(present) | {f"a.{tool}": voc(stated) if tool == "xml" else LABELME | {"imagePath": stated}})
    if right:
        assert rows("set")[0][0] == f"set/{right}"
    else:
        with pytest.raises(ValueError, match=r"could be .*a\.jpg or .*a\.png"):
            rows("set")


@pytest.mark.parametrize(
    ("stated", "photo", "mask"),
    [
        ("../photos/q.jpg", "photos/q.jpg", "q.png"),
        ("..\\photos\\q.png", "photos/q.png", "q.png"),
        ("../photos/shot.png", "photos/shot.png", "q.png"),
        ("../photos/renamed.jpg", "photos/q.jpg", "q.jpg"),
        ("C:/old/photos/q.jpg", "photos/q.jpg", "q.png"),
        ("q.jpg", "q.jpg", "q.png"),
    ],
)
@pytest.mark.parametrize("tool", ["xml", "json"])
def test_a_photo_in_another_folder_comes_before_a_mask_beside_the_labels(tool, stated, photo, mask):
    labels = voc(stated) if tool == "xml" else LABELME | {"imagePath": stated}
    write({photo: None, f"out/{mask}": None, f"out/q.{tool}": labels})
    assert rows("out")[0][0] == rows(f"out/q.{tool}")[0][0] == photo


def test_labelimgs_path_leads_to_the_photo():
    labels = voc("q.jpg").replace("<size>", "<path>C:\\old\\photos\\q.jpg</path><size>")
    write({"photos/q.jpg": None, "out/q.png": None, "out/q.xml": labels})
    assert rows("out")[0][0] == "photos/q.jpg"


def test_a_mask_does_not_stand_in_for_a_photo_that_is_gone():
    write({"out/q.png": None, "out/q.json": LABELME | {"imagePath": "../photos/q.jpg"}})
    with pytest.raises(ValueError, match=r"photos/q\.jpg is not in"):
        rows("out")


def test_one_photo_never_stands_for_two():
    write_set({"images/0001.jpg": None, "a.json": coco({"cam1/0001.jpg": [BOX], "cam2/0001.jpg": [BOX]})})
    write_set({"a.csv": TABLE + "cam1/0001.jpg,cat,20,10,60,60,\ncam2/0001.jpg,cat,20,10,60,60,"})
    for file in ("set/a.json", "set/a.csv"):
        with pytest.raises(ValueError, match=r"cam1/0001\.jpg and cam2/0001\.jpg cannot both be"):
            rows(file)
    write_set({"cam1/0002.jpg": None})
    with pytest.raises(ValueError, match=r"the image cam1/0001\.jpg is not in"):
        rows("set/a.json")


def test_an_image_that_is_entered_twice_has_the_boxes_of_both():
    write_set({"a.jpg": None, "a.json": coco({"a.jpg": [BOX], "./a.jpg": [[0, 0, 9, 9]]})})
    assert rows("set") == [("set/a.jpg", ["cat"] * 2, [CAT, [0, 0, 9, 9]])]
    write_set({"b.json": coco({"a.jpg": [BOX]})})
    with pytest.raises(ValueError, match="both label"):
        rows("set")


def test_the_commands_say_what_they_read_and_take_a_range_of_values():
    for subset, seeds in {"train": range(4), "valid": [4], "test": [5]}.items():
        scenes = {f"{seed}.tif": shapes_scene(seed, count=1) for seed in seeds}
        boxes = {
            name: [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in each.boxes.tolist()]
            for name, each in scenes.items()
        }
        write_set({f"{subset}/_annotations.coco.json": coco(boxes)})
        for name, scene in scenes.items():
            Image.fromarray(np.atleast_3d(scene.image)[..., 0].astype(np.float32)).save(f"set/{subset}/{name}")
    said = run_cli("train", "set", "-o", "m.safetensors", "--value-range", 0, 255, "--device", "cpu").stderr
    assert said.startswith(
        "Read set (COCO), subset train: 4 images, 0 with no boxes.\nBoxes: cat 4.\nNot used: the subsets test, valid.\n"
    )
    result = run_cli("evaluate", "set", "--model", "m.safetensors", "--json")
    assert result.stderr.startswith("Read set (COCO), subset valid: 1 image,")
    assert json.loads(result.stdout)["ap50"] > 0.9
    assert gpuhog.evaluate("set", "m.safetensors").images == 1
    assert gpuhog.evaluate("set", "m.safetensors", value_range=(300, 400)).recall == 0
