"""A damaged file of text is read, or refused with a `ValueError` that names a file. Nothing else may happen.

GPUHOG_MUTATIONS sets how many seeded mutations of each file are tried.
"""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

from gpuhog import read_annotations
from gpuhog.io.models import opencv_file
from tests.labelled import FILES, write

COUNT = int(os.environ.get("GPUHOG_MUTATIONS", 100))
WORDS = [
    *(
        b"",
        b"0",
        b"-1",
        b"0.5",
        b"1e999",
        b"1e308",
        b"9" * 400,
        b"NaN",
        b"null",
        b"true",
        b"[]",
        b"{}",
        b"[[1]]",
        b'""',
    ),
    *(b"\\u0000", b"\\ud800", b"x" * 300, b"*a", b"&a [*a]", b"!!x", b"&#0;", b"\xff", b"\xc2\xa0", b"\0"),
]
TOKEN = re.compile(rb'"[^"]*"|[\w.]+|\[[^\[\]]*\]|\{[^{}]*\}')
LEAVES_THE_FOLDER = re.compile(rb"""(^|[\s\[,"'])(/[^>]|/$|\\[\\/]|\.\.(?!\\\\images))""")
MORE_FILES = {
    "set/data.yaml": "path: .\ntrain: [images/train, list.txt]\nval: images/train\nnames:\n  0: cat\n  1: dog\n",
    "set/list.txt": "./images/train/a.jpg\n",
    "set/images/train/a.jpg": None,
    "set/labels/train/a.txt": "1 0.2 0.35 0.2 0.5\n",
    "ImageSets/Main/val.txt": "a  1\nb -1\n",
    "track.xml": """<annotations><meta><task>
    <original_size><width>200</width><height>100</height></original_size></task>
    </meta><track id="0" label="cat"><box frame="0" outside="0" xtl="20" ytl="10" xbr="60" ybr="60" rotation="30"/>
    <ellipse frame="0" cx="50" cy="50" rx="30" ry="10"/></track></annotations>""",
    "frame_000000.jpg": None,
}
READ_THROUGH = {
    **{name: (name,) for name in ("coco.json", "dlib.xml", "cvat.xml", "track.xml", "table.csv", "set/data.yaml")},
    **{name: (name.split("/")[0],) for name in ("voc/a.xml", "labelme/a.json", "labels/a.txt", "labels/classes.txt")},
    "set/list.txt": ("set",),
    "ImageSets/Main/val.txt": ("voc", None, "val"),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*(Left out|Cannot be used)")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mutated(content, chance):
    """One change to its bytes, or to one of its words, strings and innermost brackets."""
    start, end = sorted(chance.choices(range(len(content) + 1), k=2))
    tokens = list(TOKEN.finditer(content))
    match chance.randrange(8):
        case 0:
            return content[:start]
        case 1:
            return content[:start] + content[end:]
        case 2:
            return content[:end] + content[start:]
        case 3:
            return content[:start] + chance.randbytes(1) + content[start + 1 :]
        case kind if tokens:
            token = chance.choice(tokens)
            word = chance.choice(tokens)[0] if kind == 4 else chance.choice(WORDS)
            quote = b'"' if kind == 5 and token[0].startswith(b'"') else b""
            return content[: token.start()] + quote + word + quote + content[token.end() :]
    return content


def outcomes(file, read):
    """What was read from each mutation that was not refused."""
    original, results, refusals = Path(file).read_bytes(), [read()], 0
    for seed in range(COUNT):
        chance, content = random.Random(f"{file} {seed}"), original
        for _ in range(chance.choice([1, 1, 2, 3])):
            while LEAVES_THE_FOLDER.search(changed := mutated(content, chance)) and not file.startswith("hog"):
                pass  # a path from the root, or upwards, would have other folders searched
            content = changed
        Path(file).write_bytes(content)
        try:
            results.append(read())
        except ValueError as error:
            assert re.search(r"\w\.\w{2,4}\b|^(voc|labelme|labels|set)\b", str(error)), content
            refusals += 1
        except Exception as error:
            error.add_note(repr(content))
            raise
    assert refusals
    return results


@pytest.mark.parametrize("file", READ_THROUGH)
def test_annotations(file):
    write(FILES | MORE_FILES)
    for examples in outcomes(file, lambda: read_annotations(*READ_THROUGH[file])):
        assert all(Path(each.image).is_file() and np.isfinite(each.boxes).all() for each in examples)


@pytest.mark.parametrize("file", ["hog.xml", "hog.yml", "hog.json", "hog.xml.gz"])
def test_opencv_files(file):
    weights = np.linspace(-1, 1, 4, dtype=np.float32)
    opencv_file.write(Path(file), opencv_file.Parameters((8, 8), (8, 8), (8, 8), (8, 8), 3, svm_detector=weights))
    for parameters in outcomes(file, lambda: opencv_file.read(Path(file))):
        length = parameters.descriptor().length
        assert len(parameters.svm_detector) in (0, length, length + 1)
        assert np.isfinite(parameters.svm_detector).all()


def test_nested_aliases_in_an_opencv_file_are_refused_at_once():
    levels = ["a0: &a0 [1, 1]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30))]
    write({"hog.yml": "\n".join([*levels, "hog: {winSize: {a: *a29}}"])})
    with pytest.raises(ValueError, match="winSize holds something other than numbers"):
        opencv_file.read(Path("hog.yml"), "hog")
