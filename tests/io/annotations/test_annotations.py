"""The formats of labelled images."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from gpuhog import Example, iter_records, read_annotations
from gpuhog.io.annotations.example import concerning
from tests.labelled import CAT, CSV, CVAT, DLIB, DOG, FILES, LABELME, VOC, coco, rows, write
from tests.support import assert_close, run_cli, street


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(FILES)


@pytest.mark.parametrize("path", ["coco.json", "dlib.xml", "voc", "labels", "cvat.xml", "labelme", "table.csv"])
def test_every_format_gives_the_same(path):
    first, second = read_annotations(path)
    assert [Path(each.image).name for each in (first, second)] == ["a.jpg", "b.JPG"]
    assert_close(first.boxes, [[20, 10, 60, 60], [0, 0, 100, 20]], 1e-9)
    assert first.labels.tolist() == ["cat", "dog"]
    assert first.ignored.tolist() == [False, path != "labels"]
    assert second.boxes.shape == (0, 4)
    assert first.ignored_as_difficult == (path in ("voc", "cvat.xml", "labelme", "table.csv"))


def test_roots_and_splits():
    Path("root/ImageSets/Main").mkdir(parents=True)
    Path("root/ImageSets/Main/val.txt").write_text("b\n")
    Path("voc").rename("root/Annotations")
    Path("images").rename("root/JPEGImages")
    assert [len(each.boxes) for each in read_annotations("root")] == [2, 0]
    assert [len(each.boxes) for each in read_annotations("root", split="val")] == [0]

    for old, new in [
        ("root/JPEGImages/a.jpg", "images/train"),
        ("root/JPEGImages/b.JPG", "images/val"),
        ("labels/a.txt", "labels/train"),
    ]:
        Path("yolo", new).mkdir(parents=True)
        Path(old).rename(Path("yolo", new, Path(old).name))
    Path("yolo/data.yaml").write_text("names:\n  0: ant\n  1: bee\n")
    assert [each.labels.tolist() for each in read_annotations("yolo/data.yaml")] == [["ant", "bee"], []]
    assert [each.labels.tolist() for each in read_annotations("yolo/labels/train")] == [["ant", "bee"]]
    assert len(read_annotations("yolo", split="val")) == 1


def test_letter_case_does_not_split_a_label():
    Path("dlib.xml").write_text(DLIB.replace("dog", "Cat"))
    assert read_annotations("dlib.xml")[0].labels.tolist() == ["cat", "cat"]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("coco.json", "40, 50", "-40, 50", r"coco.json: annotations\[0\]: id 1: .* no area"),
        ("coco.json", "40, 50", "NaN, 50", "no area"),
        ("coco.json", "20, 10, 40", "900, 10, 40", "outside the image"),
        ("coco.json", '"category_id": 8', '"category_id": 9', r"annotations\[1\].* no category"),
        ("coco.json", '"bbox"', '"box"', "'bbox' is missing"),
        ("coco.json", "b.JPG", "c.jpg", r"images\[1\]: the image c.jpg is not in"),
        ("coco.json", '200, "height": 100', '100, "height": 200', "a.jpg is 200 wide.*EXIF"),
        ("coco.json", "]}", "]", "coco.json: Expecting"),
        ("voc/a.xml", "<xmax>100", "<xmax>ten", "a.xml: object 2: .*ten"),
        ("voc/a.xml", "</annotation>", "", "a.xml: no element found"),
        ("dlib.xml", "width='100'", "", "image 1: box 2 of a.jpg: 'width' is missing"),
        ("coco.json", '"id": 8', '"id": 3', r"categories\[1\]: an earlier category has the id 3"),
        ("coco.json", '"categories"', '"classes"', 'no list of "categories"'),
        ("coco.json", "20, 10, 40, 50", "0.2, 0.2, 0.3, 0.4", "in shares of the image's size"),
        (
            "dlib.xml",
            "top='10' left='20' width='40' height='50'",
            "top='.1' left='.2' width='.4' height='.5'",
            "shares",
        ),
        ("cvat.xml", 'xbr="60.00"', "", "cvat.xml: image 1: shape 1 of a.jpg: 'xbr' is missing"),
        ("cvat.xml", 'width="200"', 'width="400"', "was it resized"),
        ("labelme/a.json", "rectangle", "star", r"a.json: shapes\[0\]: a 'star'"),
        ("labelme/a.json", "[60.0, 60.0]", "[60.0]", r"list of \[x, y\]"),
        ("table.csv", "xmin", "west", "no line names the columns"),
        ("table.csv", "difficult", "class", "two columns are called class"),
        ("table.csv", "cat,20", "cat,", "table.csv, line 2: the box has no x1"),
        ("table.csv", "cat,20", "cat,tabby,20", "line 2 has 10 cells"),
        ("table.csv", "cat,20", '"cat,20', "check its quotes"),
        ("table.csv", "cat,20", 'cat,"1,020"', "decimals or thousands"),
        ("table.csv", "20,10,60,60", ".1,.1,.3,.6", "shares"),
        ("table.csv", "200,100,dog", "400,200,dog", "line 3: .*was it resized"),
        ("labels/a.txt", "0.35", "35", "a.txt, line 1: positions must be shares"),
        ("labels/a.txt", "0.2 0.35 0.2 0.5", "0,2 0,35 0,2 0,5", "decimal commas"),
        ("labels/a.txt", "1\t", "2\t", "line 3: there is no class 2"),
    ],
)
def test_faults_name_the_file_and_the_entry(file, right, wrong, message):
    Path(file).write_bytes(Path(file).read_bytes().replace(right.encode(), wrong.encode()))
    with pytest.raises(ValueError, match=message):
        read_annotations(file.split("/")[0])


def test_bad_examples():
    for arguments in [([1, 2, 3],), ([[0, 0, 0, 5]],), ([[0, 0, 5, 5]], ["a", "b"])]:
        with pytest.raises(ValueError, match="box"):
            Example("a.jpg", *arguments)


def test_real_conversions_agree(data):
    first, *others = (read_annotations(data / "formats/annotations" / name) for name in ("coco.json", "voc", "yolo"))

    def table(examples):
        rows = sorted(
            (Path(e.image).name, *pair) for e in examples for pair in zip(e.labels, e.boxes.tolist(), strict=True)
        )
        return [row[:2] for row in rows], np.array([row[2] for row in rows])

    assert len(table(first)[0]) == 36
    for other in others:
        assert table(other)[0] == table(first)[0]
        assert_close(table(other)[1], table(first)[1], 1.01)


@pytest.mark.filterwarnings("ignore:.*Left out test")
def test_ultralytics_settings_say_which_images_count():
    for name in ("train/images/test.jpg", "valid/images/b.jpg", "test/images/c.jpg", "runs/d.jpg"):
        Path("set", name).parent.mkdir(parents=True)
        Image.new("RGB", (200, 100)).save(Path("set", name))
    for name in ("train/labels/test.txt", "valid/labels/b.txt"):
        Path("set", name).parent.mkdir()
        Path("set", name).write_text("0 0.2 0.35 0.2 0.5 0.9 0.9 0.1 0.1\n")
    subsets = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nkpt_shape: [2, 2]\nnames: [cat]\n"
    Path("set/data.yaml").write_text(subsets)
    Path("set/old.xml").write_text(VOC)
    Path("elsewhere.yaml").write_text(f"path: set\n{subsets}")
    for path in ("set", "set/data.yaml", "elsewhere.yaml"):
        assert_close([each.boxes[0] for each in read_annotations(path)], [[20, 10, 60, 60]] * 2, 1e-9)
    assert [len(read_annotations("set", split=name)) for name in ("val", "valid")] == [1, 1]


def test_an_ignored_box_without_a_label_holds_for_every_label():
    example = Example("", [[0, 0, 1, 1]] * 4, ["cat", "object", "object", "dog"], [False, True, False, True])
    assert concerning(example, "cat").tolist() == [True, True, False, False]


ALL_ROWS = [("images/a.jpg", ["cat", "dog"], [CAT, DOG]), ("images/b.JPG", [], [])]


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace(";20;10", ";20,0;10,0"),
        CSV.replace(",", "\t").encode("utf-16"),
        "\ufeffsep=|\r\n" + CSV.replace(",", " | ").replace("\n", "\r\n"),
        "Pets, spring survey,,\n,,\n"
        + CSV.replace("\na.jpg,200,100,dog", f"\n,,\n{CSV.split()[0]}\na.jpg,200,100,dog"),
        ',Image Name,Label,"X min (px)",Y_MIN,x-max,yMax\n0,a.jpg,cat,20,10,60,60\n1,a.jpg,dog,0,0,100,20\n2,b.JPG',
        "name,class_id,class_name,x0,y0,x1,y1\na,0,cat,20,10,60,60\na,1,dog,0,0,100,20\nb",
        "path,name,x1,y1,x2,y2\nC:\\pets\\a.jpg,cat,20,10,60,60\nC:\\pets\\a.jpg,dog,0,0,100,20\nb.jpg,,,,,",
        "image,label,x,y,width,height\na.jpg,cat,20,10,40,50\nb.JPG\na.jpg,dog,0,0,100,20",
        "image,label,width,height,cx,cy,w,h\na.jpg,cat,200,100,40,35,40,50\na.jpg,dog,200,100,50,10,100,20\nb.JPG",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,20,10,40,50,a.jpg,200,100\ndog,0,0,100,20,a.jpg,200,100\n,,,,,b.JPG,,",
    ],
)
def test_tables_as_people_save_them(text):
    write({"table.csv": text})
    assert rows("table.csv") == ALL_ROWS


def table(header, first="cat,20,10,60,60", second="dog,0,0,100,20"):
    write({"table.csv": f"file,{header}\na.jpg,{first}\na.jpg,{second}\nb.JPG"})


@pytest.mark.parametrize("title", ["class_label", "Object Type", "annotation", "class (name)", "Label [text]"])
def test_other_titles_of_the_label(title):
    table(f"{title},x1,y1,x2,y2")
    assert rows("table.csv") == ALL_ROWS


def test_a_remark_in_a_title_counts():
    table("class,x (center),y [centre px],width_px,height (in pixels)", "cat,40,35,40,50", "dog,50,10,100,20")
    assert rows("table.csv") == ALL_ROWS


@pytest.mark.parametrize("title", ["x (%)", "x%", "x [mm]", "x (in)", "x (normalised)", "x (from the right)", "x_norm"])
def test_a_position_that_is_not_understood_is_refused_by_name(title):
    table(f"class,{title},y,w,h")
    with pytest.raises(ValueError, match=f"not understood: '{re.escape(title)}'"):
        rows("table.csv")


def test_a_folders_table_is_refused_by_name_too():
    write({"set/a.jpg": None, "set/boxes.csv": "file,x (%),y (%),w (%),h (%)\na.jpg,10,10,20,20"})
    with pytest.raises(ValueError, match=r"boxes\.csv: .*'x \(%\)'"):
        rows("set")


@pytest.mark.parametrize(
    ("titles", "first", "second"),
    [
        ("breed", "cat", "dog"),
        ("Klasse", "cat", "cat"),
        ("target", "0", "1"),
        ("id", "3", "3"),
        ("class,animal", ",cat", ",dog"),
        ("type,animal", "rectangle,cat", "rectangle,cat"),
        ("class,label", "pet,cat", "pet,dog"),
        ("category,species", "pet,cat", "pet,dog"),
        ("label,object_type", "1,cat", "1,dog"),
        ("class,angle", "cat,0", "dog,30"),
        ("class,rotation (rad)", "cat,0.5", "dog,0"),
        ("class,unit", "cat,%", "dog,%"),
        ("class,page", "cat,0", "dog,1"),
    ],
)
def test_a_column_that_may_change_labels_or_boxes_is_refused_by_name(titles, first, second):
    table(f"{titles},x1,y1,x2,y2", f"{first},20,10,60,60", f"{second},0,0,100,20")
    with pytest.raises(ValueError, match=re.escape(repr(titles.split(",")[-1]))):
        rows("table.csv")


@pytest.mark.parametrize(
    ("titles", "first", "second", "labels"),
    [
        ("id,score,weight,notes", "1,1,0.5,blurred", "2,1,2,", ["object"] * 2),
        ("class,category,weather,angle,unit", "cat,pet,rain,0,px", "dog,pet,sun,0.0,px", ["cat", "dog"]),
        ("name,class_id", "cat,0", "dog,1", ["cat", "dog"]),
    ],
)
def test_columns_that_change_nothing(titles, first, second, labels):
    table(f"{titles},x1,y1,x2,y2", f"{first},20,10,60,60", f"{second},0,0,100,20")
    assert rows("table.csv")[0][1:] == (labels, [CAT, DOG])


def test_a_source_that_names_no_files():
    write(
        {"table.csv": "source,frame,class,x1,y1,x2,y2\nweb,a.jpg,cat,20,10,60,60\nweb,a.jpg,dog,0,0,100,20\nweb,b.JPG"}
    )
    assert rows("table.csv") == ALL_ROWS


def test_the_table_that_detect_writes():
    Image.fromarray(street()).save("=street.png")
    write({"bad.jpg": "no image", "out/deep/=street.png": None})
    inputs = ["=street.png", "bad.jpg", "images/a.jpg"]
    run_cli("detect", *inputs, "-o", "out/deep/r.csv", status=3)
    with pytest.warns(UserWarning, match="with an error: 1, such as bad.jpg"):
        found, empty = rows("out/deep/r.csv")
    record = next(iter_records("=street.png"))
    assert record["boxes"]
    assert found == ("=street.png", record["labels"], np.round(record["boxes"], 6).tolist())
    assert empty == ("images/a.jpg", [], [])

    Image.new("L", (200, 100)).save("stack.tif", save_all=True, append_images=[Image.new("L", (200, 100))])
    run_cli("detect", "stack.tif", "-o", "stack.csv")
    with pytest.raises(ValueError, match=r"'frame' names frames of stack\.tif.*`convert` makes"):
        rows("stack.csv")


@pytest.mark.parametrize(
    "file", ["coco.json", "dlib.xml", "cvat.xml", "table.csv", "labelme/a.json", "labels/classes.txt"]
)
def test_unseen_characters_round_a_label_and_utf_16(file):
    text = Path(file).read_text(encoding="utf-8-sig")
    for label in ('"cat"', ">cat<", ",cat,", "cat\n"):
        text = text.replace(label, label.replace("cat", "\xa0\u200bcat\u202f"))
    Path(file).write_text(text, encoding="utf-16")
    assert rows(file.split("/")[0]) == ALL_ROWS
    assert Example("", CAT, "\xa0tabby\xa0cat ").labels.tolist() == ["tabby cat"]


@pytest.mark.parametrize(
    ("declared", "encoding", "label"),
    [
        ("gb2312", "gb2312", "猫"),
        ("Shift_JIS", "shift_jis", "猫"),
        ("ANSI", "ascii", "cat"),
        ("utf-16", "utf-8", "kät"),
    ],
)
def test_declared_encodings(declared, encoding, label):
    write({"voc/a.xml": f'<?xml version="1.0" encoding="{declared}"?>{VOC.replace("cat", label)}'.encode(encoding)})
    assert rows("voc")[0][1] == [label, "dog"]


@pytest.mark.parametrize("declared", ["ANSI", "utf-8", "Klingon", "hex"])
def test_an_encoding_that_cannot_be_known_is_named(declared):
    write({"voc/a.xml": f'<?xml version="1.0" encoding="{declared}"?>{VOC.replace("cat", "kät")}'.encode("cp1252")})
    with pytest.raises(ValueError, match=r"a\.xml: .* save it as UTF-8"):
        read_annotations("voc")


def test_a_few_boxes_with_no_area_are_left_out_and_many_are_an_error():
    good, flat, outside = [20, 10, 40, 50], [5, 5, 9, 0], [300, 0, 9, 9]
    write({"coco.json": coco({"a.jpg": [good, flat]}), "labels/a.txt": "0 .2 .35 .2 .5\n0 .5 .5 .1 0"})
    for path in ("coco.json", "labels"):
        with pytest.warns(UserWarning, match="Left out boxes with no area: 1. The first is in .*a.jpg"):
            assert rows(path)[0][2] == [CAT]
    write({"coco.json": coco({"a.jpg": [good] * 200 + [outside]})})
    with pytest.warns(UserWarning, match="outside their image: 1"):
        assert len(rows("coco.json")[0][2]) == 200
    write({"coco.json": coco({"a.jpg": [good] * 20 + [flat] * 5})})
    with pytest.raises(ValueError, match="5 of 25 are boxes with no area"):
        read_annotations("coco.json")


def test_corners_in_place_of_a_size_are_an_error():
    write({"coco.json": coco({"a.jpg": [[100, 40, 150, 90], [120, 50, 180, 95], [10, 60, 40, 90], [5, 5, 20, 20]]})})
    with pytest.raises(ValueError, match=r"not \[x1, y1, x2, y2\]"):
        read_annotations("coco.json")


@pytest.mark.filterwarnings("ignore:.*Left out images")
def test_a_turned_box_gives_its_extent():
    attributes = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    turned = "<robndbox><cx>40</cx><cy>35</cy><w>40</w><h>50</h><angle>1.57079632679</angle></robndbox>"
    write({"coco.json": coco({"a.jpg": [[20, 10, 40, 50]]}, attributes={"occluded": False, "rotation": 90})})
    write({"cvat.xml": CVAT.replace('occluded="1"', 'rotation="90.00"')})
    write(
        {
            "voc/a.xml": VOC.replace("<part>", f"{attributes}<part>"),
            "ro/a.xml": VOC.replace("<part>", f"{turned}<part>"),
        }
    )
    for path in ("coco.json", "cvat.xml", "voc", "ro"):
        assert rows(path)[0][2][0] == [15, 15, 65, 55]
    write({"coco.json": coco({"a.jpg": [[40, 40, 20, 20]]}, attributes={"rotation": 45})})
    assert_close(rows("coco.json")[0][2], [50 + np.array([-1, -1, 1, 1]) * 200**0.5], 1e-5)


def test_cvats_other_shapes_and_tracks():
    drawn = """<ellipse label="a" cx="50" cy="50" rx="30" ry="10" rotation="90"/><points label="b" points="5,5"/>
    <mask label="c" rle="0, 12" left="1" top="2" width="3" height="4"/><tag label="day"/>"""
    write({"cvat.xml": f'<annotations><image name="a.jpg">{drawn}</image></annotations>'})
    with pytest.warns(UserWarning, match="points, lines and tags: 2"):
        assert rows("cvat.xml") == [("images/a.jpg", ["a", "c"], [[40, 20, 60, 80], [1, 2, 4, 6]])]
    boxes = "".join(f'<box frame="{n}" outside="{n}" xtl="20" ytl="10" xbr="60" ybr="60"/>' for n in (0, 1))
    write({"clip/annotations.xml": f'<annotations><track id="0" label="cat">{boxes}</track></annotations>'})
    write({"clip/images/frame_000000.PNG": None, "clip/images/frame_000001.PNG": None})
    assert [row[1:] for row in rows("clip")] == [(["cat"], [CAT]), ([], [])]


def test_labelmes_other_shapes():
    drawn = [
        {"label": "ball", "points": [[50, 50], [53, 54]], "shape_type": "circle"},
        {"label": "cat", "points": [[20, 10], [30, 10], [30, 20]], "group_id": 0},
        {"label": "__ignore__", "points": [[0, 0], [100, 20]], "shape_type": "rectangle"},
        {"label": "cat", "points": [[50, 50], [60, 60], [50, 60]], "group_id": 0},
        {"label": "nose", "points": [[5, 5]], "shape_type": "point"},
    ]
    write({"labelme/a.json": LABELME | {"shapes": drawn}})
    with pytest.warns(UserWarning, match="points, lines and tags: 1"):
        [example] = read_annotations("labelme/a.json")
    assert example.boxes.tolist() == [[45, 45, 55, 55], CAT, DOG]
    assert example.labels.tolist() == ["ball", "cat", "object"]
    assert example.ignored.tolist() == [False, False, True]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", ["", "width='200' height='100'"])
def test_dlibs_boxes_stay_on_their_objects_in_a_turned_photo(orientation, size):
    stored, exif = Image.new("L", (200, 100)), Image.Exif()
    ImageDraw.Draw(stored).rectangle((20, 10, 59, 59), 255)
    exif[0x112] = orientation
    stored.save("images/a.jpg", exif=exif, quality=100)
    write({"dlib.xml": DLIB.replace("a.jpg'", f"a.jpg' {size}")})
    example = read_annotations("dlib.xml")[0]
    assert example.boxes[0].tolist() == list(Image.fromarray(example.pixels() > 128).getbbox())
