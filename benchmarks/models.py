"""The built-in models and training against their peers: python -m benchmarks.models DATA

The peers have other features and weights, so results cannot be compared here. docs/models.md gives their accuracy.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import dlib
import numpy as np

import gpuhog
from benchmarks import begin
from gpuhog.bench.harness import Contender, Race, take_turns


def compare(title: str, items: int, *contenders: Contender) -> None:
    for each in contenders:
        each.run()
    print(f"\n{Race(title, items, dict(take_turns(contenders, 6)))}", flush=True)


def over(photos: list[np.ndarray], name: str, detect: partial) -> Contender:
    return Contender(name, lambda: [detect(photo) for photo in photos])


if __name__ == "__main__":
    stage, data = begin(), Path(sys.argv[1])
    people, faces = (
        [each.pixels() for each in gpuhog.read_annotations(data / name / "scenes/annotations.json")[::6]]
        for name in ("people", "faces")
    )
    opencv, frontal = cv2.HOGDescriptor(), dlib.get_frontal_face_detector()
    opencv.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
    person, pedestrian, face = (gpuhog.Detector.load(name, "cpu", 1) for name in ("person", "pedestrian", "face"))
    with stage.opencv_threads(1):
        for title, photos in {"street scenes": people, "1080p": [stage.photo((1080, 1920))]}.items():
            contenders = (
                over(photos, "OpenCV", partial(opencv.detectMultiScale)),
                over(photos, "person", partial(person.detect)),
                over(photos, "pedestrian", partial(pedestrian.detect)),
            )
            compare(f"People, {title}, default settings, one thread", len(photos), *contenders)
    for doublings, size in enumerate((80, 40)):
        theirs = over(faces, "dlib", partial(frontal, upsample_num_times=doublings))
        compare(
            f"Faces from {size} pixels, one thread",
            len(faces),
            theirs,
            over(faces, "face", partial(face.detect, min_size=size)),
        )

    options, annotations = dlib.simple_object_detector_training_options(), str(data / "faces/few-shot/training.xml")
    options.add_left_right_image_flips, options.C, options.num_threads = True, 5, 2  # as in dlib's example
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "gpuhog",
            "train",
            annotations,
            "-o",
            f"{folder}/ours",
            "--overwrite",
            "--threads=2",
        ]
        compare(
            "Training on four photos, two threads",
            1,
            Contender(
                "dlib, the call alone",
                partial(dlib.train_simple_object_detector, annotations, f"{folder}/dlib", options),
            ),
            Contender(
                "gpuhog train, from start to exit", partial(subprocess.run, command, check=True, capture_output=True)
            ),
        )
