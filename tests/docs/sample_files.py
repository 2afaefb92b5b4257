"""The files that the manual's examples name."""

import json
from pathlib import Path

from PIL import Image

from tests.support import shapes_scene, street, write_video


def make_the_readers_files():
    for folder in ("photos", "crops", "empty"):
        Path(folder).mkdir()
    for name in ("photo.jpg", "photos/a.jpg"):
        Image.fromarray(street()).save(name)
    write_video("clip.mp4", [street()] * 3)
    for name, seeds in {"train": range(4), "test": range(4, 6)}.items():
        data = {"images": [{"id": n, "file_name": f"{n}.png"} for n in seeds], "annotations": []}
        for n in seeds:
            scene = shapes_scene(n, count=1)
            [(x1, y1, x2, y2)], picture = scene.boxes.tolist(), Image.fromarray(scene.image)
            data["annotations"].append({"image_id": n, "bbox": [x1, y1, x2 - x1, y2 - y1]})
            picture.save(f"{n}.png")
            picture.crop((x1, y1, x2, y2)).save(f"crops/{n}.png")
            Image.fromarray(shapes_scene(n, count=0).image).save(f"empty/{n}.png")
        Path(f"{name}.json").write_text(json.dumps(data))
