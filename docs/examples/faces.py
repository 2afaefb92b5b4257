"""The classic face detector: scikit-image's HOG of 62x47 patches, a linear SVM, and a scan of one photo.

    python docs/examples/faces.py [FOLDER]

The faces are Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007), which scikit-learn downloads.
Or they are the middle 62x47 pixels of each aligned face in FOLDER, at half of LFW's scale.
"""

import sys
from pathlib import Path

import numpy as np
import skimage.color
import skimage.data
import skimage.transform
from PIL import Image
from sklearn.datasets import fetch_lfw_people
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

import gpuhog

PHOTOS = "camera text coins moon page clock immunohistochemistry chelsea coffee hubble_deep_field"


def read_faces(folder: Path) -> np.ndarray:
    """The patch lies a little below the middle of an aligned photo."""
    files = [file for file in sorted(folder.rglob("*")) if file.suffix.lower() in (".jpg", ".png", ".pgm")]
    photos = np.stack([Image.open(file).convert("L") for file in files]) / 255
    top, left = min((photos.shape[1] - 62) // 2 + 4, photos.shape[1] - 62), (photos.shape[2] - 47) // 2
    return photos[:, top : top + 62, left : left + 47]


def main(faces: np.ndarray, negatives: int = 30_000) -> gpuhog.Detections:
    hog = gpuhog.HOG.skimage(window=(62, 47), grey=True)
    photos = [getattr(skimage.data, name)() for name in PHOTOS.split()]
    patches = gpuhog.sample_patches(photos, hog.window, negatives, scales=(0.5, 1, 2), grey=True)
    features = np.concatenate([hog.describe(faces), hog.describe(patches)])
    is_face = np.arange(len(features)) < len(faces)
    order = np.random.default_rng(0).permutation(len(features))
    features, is_face = features[order], is_face[order]

    print(f"GaussianNB: accuracy {cross_val_score(GaussianNB(), features, is_face).mean():.3f}")
    search = GridSearchCV(LinearSVC(random_state=0), {"C": [1, 2, 4, 8]}, cv=3).fit(features, is_face)
    print(f"LinearSVC: accuracy {search.best_score_:.3f} with C = {search.best_params_['C']}")

    # One scale, at which the astronaut's face is about as large as the patch.
    photo = skimage.transform.rescale(skimage.color.rgb2gray(skimage.data.astronaut()), 0.5)[:160, 40:180]
    found = gpuhog.Detector.from_estimator(search, hog, label="face", stride=2, max_size=62).detect(photo)
    print(f"faces at {found.xyxy.tolist()}")
    found.draw(photo).save("astronaut-face.png")
    return found


if __name__ == "__main__":
    main(read_faces(Path(sys.argv[1])) if len(sys.argv) > 1 else fetch_lfw_people().images)
