"""The classic vehicle detector: HOG of each channel, colour histograms and small pixels, and then a linear SVM.

python vehicles.py CARS OTHERS PHOTO    trains on two folders of crops, and searches a photo
python vehicles.py                      does the same with toy cars that it draws
"""

import sys
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import gpuhog
from gpuhog.sklearn import HOGTransformer

SIDE = 64


def to_ycbcr(crops: np.ndarray) -> np.ndarray:
    column = Image.fromarray(crops.reshape(-1, SIDE, 3))  # all the crops as one tall image
    return np.asarray(column.convert("YCbCr")).reshape(crops.shape)


def colour_histograms(crops: np.ndarray) -> np.ndarray:
    bins = crops // 8 + np.uint8([0, 32, 64])  # 32 for each channel
    return np.array([np.bincount(crop.ravel(), minlength=96) for crop in bins], np.float32)


def small_pixels(crops: np.ndarray) -> np.ndarray:
    column = Image.fromarray(crops.reshape(-1, SIDE, 3))
    return np.asarray(column.reduce(4), np.float32).reshape(len(crops), -1)


def fitted_pipeline(cars: np.ndarray, others: np.ndarray) -> Pipeline:
    """Both are RGB bytes shaped (N, 64, 64, 3)."""
    features = make_union(
        HOGTransformer(cells_per_block=2, per_channel=True),
        FunctionTransformer(colour_histograms),
        FunctionTransformer(small_pixels),
    )
    pipeline = make_pipeline(FunctionTransformer(to_ycbcr), features, StandardScaler(), LinearSVC(C=0.001))
    return pipeline.fit(np.concatenate([cars, others]), [1] * len(cars) + [0] * len(others))


def read_crops(folder: str) -> np.ndarray:
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    return np.array([Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in paths])


def with_cars(background: np.ndarray, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A toy car, seen from behind, in each square box."""
    picture = Image.fromarray(background)
    draw = ImageDraw.Draw(picture)
    for x1, y1, x2, _ in boxes:
        paint = tuple(random.integers(40, 255, 3).tolist())
        body = [((12, 70, 30, 95), "black"), ((70, 70, 88, 95), "black"), ((18, 10, 82, 50), paint)]
        body += [((5, 42, 95, 80), paint), ((25, 17, 75, 40), "#203040")]
        for percents, colour in [*body, ((9, 50, 27, 60), "red"), ((73, 50, 91, 60), "red")]:
            draw.rectangle((np.array(percents) * (x2 - x1) / 100 + (x1, y1, x1, y1)).tolist(), colour)
    return np.asarray(picture)


def toy_data() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Crops with cars, crops without, a scene, and the boxes of the cars in it."""
    random, photos = np.random.default_rng(0), [skimage.data.coffee(), skimage.data.rocket(), skimage.data.astronaut()]
    patches = random.permutation(gpuhog.sample_patches(photos, SIDE, count=800, scales=(1, 2, 3)))
    boxes = np.array([0, 0, SIDE, SIDE]) + random.uniform(-5, 5, (200, 1, 4))
    cars = np.array([with_cars(patch, box, random) for patch, box in zip(patches[:200], boxes, strict=True)])
    truth = np.array([[20, 170, 90, 240], [150, 140, 250, 240], [330, 180, 410, 260]])
    return cars, patches[200:], with_cars(skimage.data.chelsea(), truth, random), truth


def main(*paths: str) -> tuple[gpuhog.Detections, np.ndarray | None]:
    if paths:
        cars, others, photo, truth = read_crops(paths[0]), read_crops(paths[1]), paths[2], None
    else:
        cars, others, photo, truth = toy_data()
    pipeline = fitted_pipeline(cars, others)
    detector = gpuhog.Detector.from_estimator(pipeline, window=(SIDE, SIDE, 3), label="car", scale_step=1.25)
    found = detector.detect(photo, threshold=0.5, overlap=0.3)
    print(found)
    found.draw(photo).save("vehicles.png")
    return found, truth


if __name__ == "__main__":
    main(*sys.argv[1:])
