"""`gpuhog.opencv` beside its arithmetic: constructors, files, and the inputs that crash OpenCV."""

import pickle
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from gpuhog import Detector, MissingDependencyError
from gpuhog.io.models.opencv_file import PARAMETER_NAMES
from gpuhog.opencv import HOGDescriptor
from tests.support import assert_close, noise, photo, random_weights, street

SIZES = ((32, 48), (16, 16), (8, 8), (8, 8), 9)
UNUSUAL = ((24, 20), (12, 8), (6, 4), (6, 4), 5, 1, 2.5, 0, 0.15, True, 7, True)


def state(hog):
    values = [getattr(hog, name) for name in PARAMETER_NAMES if name != "winSigma"]
    return [*values, hog.getWinSigma(), hog.getDescriptorSize(), np.ravel(hog.svmDetector).tolist()]


def trained(kind=HOGDescriptor, arguments=UNUSUAL):
    hog = kind(*arguments)
    weights = random_weights(hog.getDescriptorSize() + 1)
    weights[:3] = 1e-7, -3e20, 2
    hog.setSVMDetector(weights)
    return hog


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((), {}), (SIZES, {}), (UNUSUAL, {}), (SIZES[:4], {"_nbins": 6, "_gammaCorrection": True, "_winSigma": 3.0})],
)
def test_constructors(args, kwargs):
    ours, theirs = HOGDescriptor(*args, **kwargs), cv2.HOGDescriptor(*args, **kwargs)
    assert state(ours) == state(theirs)
    assert ours.winSigma == theirs.winSigma
    assert state(pickle.loads(pickle.dumps(ours))) == state(ours)
    with pytest.raises(AttributeError):
        ours.nbins = 3


def test_has_every_public_name_of_opencvs():
    assert {name for name in dir(cv2.HOGDescriptor()) if not name.startswith("_")} <= set(dir(HOGDescriptor))


def test_some_sizes_are_not_enough():
    with pytest.raises(ValueError, match="blockSize is missing"):
        HOGDescriptor((64, 128))


@pytest.mark.parametrize(
    ("shape", "options"), [((101, 77, 3), {"winStride": (4, 4), "padding": (8, 8)}), ((32, 32, 3), {})]
)
def test_detection_in_a_small_image(shape, options, device):
    hog = HOGDescriptor(device=device)
    hog.setSVMDetector(np.ones(3781))
    assert hog.detect(noise(shape), **options) == ((), ())
    assert hog.detectMultiScale(noise(shape), **options) == ((), ())
    assert hog.detectMultiScale(noise(shape), useMeanshiftGrouping=True, **options) == ((), ())


@pytest.mark.parametrize("shape", [(16, 193), (28, 28), (124, 64)])
def test_features_of_a_small_image(shape):
    with pytest.raises(ValueError, match=f"{shape[0]} high and {shape[1]} wide.*128 high and 64 wide"):
        HOGDescriptor().compute(noise(shape))
    assert_close(HOGDescriptor().compute(noise(shape), locations=[(0, 0)]), np.zeros(3780), 0)


def test_no_detector_finds_nothing():
    assert HOGDescriptor().detect(photo()) == HOGDescriptor().detectMultiScale(photo()) == ((), ())


def test_a_wrong_detector_changes_nothing():
    hog = trained(arguments=())
    before = state(hog)
    with pytest.raises(ValueError, match=r"100 values.*3780"):
        hog.setSVMDetector(np.ones(100))
    assert state(hog) == before


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (photo(), {"winStride": (8, 0)}, r"\(8, 0\)"),
        (photo(), {"winStride": (-8, -8)}, "winStride"),
        (photo(), {"padding": (10**9, 10**9)}, "limit"),
        (photo() / 255, {}, "uint8"),
        (noise((200, 200, 4)), {}, "grey or BGR"),
        (None, {}, "imread"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("method", ["compute", "detect", "detectMultiScale"])
def test_bad_arguments(method, image, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(trained(arguments=()), method)(image, **options)


def test_a_lone_hit_is_dropped_here_and_kept_by_a_detector(tmp_path):
    hog = HOGDescriptor()
    hog.setSVMDetector(hog.getDefaultPeopleDetector())
    hog.save(tmp_path / "person.xml")
    image, detector = street(), Detector.load(tmp_path / "person.xml", padding=0)
    best = hog.detectMultiScale(image[..., ::-1], -1, groupThreshold=0)[1].max()
    assert hog.detectMultiScale(image[..., ::-1], best) == ((), ())
    assert detector.detect(image, best).scores.tolist() == [best]


def test_opencvs_weights_come_from_opencv(monkeypatch):
    assert_close(HOGDescriptor.getDefaultPeopleDetector(), cv2.HOGDescriptor.getDefaultPeopleDetector(), 0)
    assert len(HOGDescriptor().getDaimlerPeopleDetector()) == 1981
    for absent in (None, SimpleNamespace()):
        monkeypatch.setitem(sys.modules, "cv2", absent)
        with pytest.raises(MissingDependencyError, match=r'opencv-contrib-python.*Detector\.load\("pedestrian"\)'):
            HOGDescriptor.getDefaultPeopleDetector()


@pytest.mark.parametrize("name", ["a.xml", "1 a.b.yml", "my-det.yaml", "a.json", "a.xml.gz", "a.yml.gz"])
@pytest.mark.parametrize("arguments", [(), UNUSUAL], ids=["default", "unusual"])
def test_files_go_both_ways(tmp_path, name, arguments):
    path = str(tmp_path / name)
    for writer, reader in [(HOGDescriptor, cv2.HOGDescriptor), (cv2.HOGDescriptor, HOGDescriptor)]:
        for hog in (writer(*arguments), trained(writer, arguments)):
            hog.save(path)
            assert state(reader(path)) == state(writer(path)) == state(hog)


def test_named_entries(tmp_path):
    trained().save(tmp_path / "a.yml", "cars")
    hog = HOGDescriptor()
    with pytest.raises(ValueError, match="only cars"):
        hog.load(tmp_path / "a.yml", "buses")
    assert state(hog) == state(HOGDescriptor())
    assert hog.load(tmp_path / "a.yml", "cars") is True
    assert state(hog) == state(trained())


@pytest.mark.parametrize("name", ["a.yml", "a.xml", "a.json"])
def test_files_as_opencv_5_or_an_editor_saves_them(tmp_path, name):
    path, hog = tmp_path / name, trained(arguments=(*SIZES, 1, -1, 0, 0.2, True))
    hog.save(path)
    text = path.read_text().replace("%YAML:1.0", "%YAML 1.2")
    for key, number, word in [("gammaCorrection", 1, "true"), ("signedGradient", 0, "false")]:
        [spelling] = [f"{key}{mark}" for mark in (": ", '": ', ">") if f"{key}{mark}{number}" in text]
        text = text.replace(f"{spelling}{number}", f"{spelling}{word}")
    path.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert state(HOGDescriptor(path)) == state(hog)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: "", "no entries"),
        (lambda text: text[: len(text) // 2], "cannot be read"),
        (lambda text: text.replace("nbins: 5", "nbins: 6"), "needs 288"),
        (lambda text: text.replace("nbins: 5", "nbins: 5.5"), "nbins"),
        (lambda text: text.replace("nbins: 5", "nbins: [[5]]"), "nbins"),
        (lambda text: text.replace("   nbins: 5\n", ""), "no nbins"),
        (lambda text: text.replace("signedGradient", "signedgradient"), "unknown field"),
        (lambda text: text.replace("1e-07", "nan"), "NaN"),
        (lambda text: "<opencv_storage><svm><support_vectors/></svm></opencv_storage>", r"cv2\.ml\.SVM"),
    ],
    ids=range(9),
)
def test_unusable_files(tmp_path, edit, message):
    path = tmp_path / "a.yml"
    trained().save(path)
    path.write_text(edit(path.read_text()))
    with pytest.raises(ValueError, match=message):
        HOGDescriptor(path)


def test_a_detector_needs_weights_and_can_be_told_the_box(tmp_path):
    HOGDescriptor().save(tmp_path / "a.xml")
    with pytest.raises(ValueError, match="no weights"):
        Detector.load(tmp_path / "a.xml")
    trained(arguments=()).save(tmp_path / "a.xml")
    detector = Detector.load(tmp_path / "a.xml", box=(12, 16, 52, 112))
    assert detector.box == (12, 16, 52, 112)
    assert detector.settings.min_size == 96


def test_files_from_the_wild(data):
    folder = data / "formats/opencv-models"
    for name in ("DefaultPeopleDetector.xml", "my_detector.yml"):
        assert state(HOGDescriptor(folder / name)) == state(cv2.HOGDescriptor(str(folder / name)))
    with pytest.raises(ValueError, match=r"cv2\.ml\.SVM"):
        Detector.load(folder / "SVM_HOG.xml")


def trained_svm(kind, kernel, labels):
    samples = np.random.default_rng(0).random((len(labels), 36), np.float32)
    samples[:, 0] += np.float32(labels) * 2
    svm = cv2.ml.SVM_create()
    svm.setType(kind)
    svm.setKernel(kernel)
    svm.setP(0.1)
    svm.setNu(0.3)
    svm.train(samples, cv2.ml.ROW_SAMPLE, np.array(labels, np.float32 if kind == cv2.ml.SVM_EPS_SVR else np.int32))
    return svm, samples


@pytest.mark.parametrize("kind", ["SVM_C_SVC", "SVM_NU_SVC", "SVM_EPS_SVR"])
@pytest.mark.parametrize("labels", [[1, -1] * 10, [0, 1] * 10])
def test_a_linear_svm_becomes_a_detector_that_scores_objects_higher(kind, labels):
    svm, samples = trained_svm(getattr(cv2.ml, kind), cv2.ml.SVM_LINEAR, labels)
    hog = HOGDescriptor((16, 16), (16, 16), (8, 8), (8, 8), 9)
    hog.setSVMDetector(svm)
    weights = np.ravel(hog.svmDetector)
    scores = samples @ weights[:-1] + weights[-1]
    raw = svm.predict(samples, flags=cv2.ml.STAT_MODEL_RAW_OUTPUT)[1].ravel()
    assert_close(np.abs(scores), np.abs(raw), 1e-4)
    assert scores[np.equal(labels, 1)].min() > max(scores[np.not_equal(labels, 1)].max(), 0)


def test_other_svms_are_refused():
    for svm, message in [
        (cv2.ml.SVM_create(), "not trained"),
        (trained_svm(cv2.ml.SVM_C_SVC, cv2.ml.SVM_RBF, [0, 1] * 5)[0], "only a linear"),
        (trained_svm(cv2.ml.SVM_C_SVC, cv2.ml.SVM_LINEAR, [0, 1, 2] * 5)[0], "more than two classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            HOGDescriptor().setSVMDetector(svm)
