"""What NVRTC makes of the kernels. This needs no GPU."""

import re

import numpy as np
import pytest

from gpuhog import HOG, Detector
from gpuhog.backends.cuda import skimage, sources
from gpuhog.backends.cuda.dalal_triggs import DalalTriggsEngine
from gpuhog.backends.cuda.felzenszwalb import FelzenszwalbEngine
from gpuhog.backends.cuda.fused_tiles import FusedTiles
from gpuhog.backends.cuda.images import pack_macros
from gpuhog.backends.cuda.lattice import LatticeEngine
from gpuhog.backends.cuda.scoring import Patches
from gpuhog.backends.cuda.skimage_parts import Parts
from gpuhog.geometry import Lattice
from tests.conftest import skip_outside_ci

pytestmark = pytest.mark.thorough
FILES = sorted({kernel.file for kernel in sources.kernels().values()})
SKIMAGE_FILES = [file for file in FILES if file.startswith("skimage")]
PIXEL_FILES, SEARCH_FILES = (
    ["levels.cu", "pack.cu"],
    ["chain.cu", "gather.cu", "hits.cu", "place.cu", "refine.cu", "sort.cu", "suppress.cu"],
)
DALAL_TRIGGS_FILES = ["blocks_fused.cu", "blocks_staged.cu", "descriptors.cu", "resize.cu"]
CUPY_OPTIONS = [b"--std=c++17", b"-ftz=true", b"--device-as-default-execution-space"]


def compiler():
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        skip_outside_ci("NVRTC comes with the dev extra")
    return nvrtc


def compile_cleanly(source, architecture, doubles=False):
    """With CuPy's options. Returns the PTX, and the most registers that a kernel takes."""
    nvrtc, options = compiler(), [f"-arch=sm_{architecture}".encode(), *CUPY_OPTIONS, b"--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)

    def output(size, read):
        buffer = b" " * size(program)[1]
        read(program, buffer)
        return buffer.decode()

    log = output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    ptx = output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)

    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, log
    assert doubles or ".f64" not in ptx
    bounds = dict(re.findall(r"\.entry (\w+)\([^)]*\)\s*\.maxntid (\d+)", ptx))
    sizes = sources.BLOCK_SIZES | dict(re.findall(r"^#define (TILE_THREADS) (\d+)", source.partition("//")[0], re.M))
    entries = re.findall(r"\.entry (\w+)", ptx)
    assert bounds == {name: str(sizes[sources.kernels()[name].block_size]) for name in entries}
    assert not re.search(r"\b(atom|red)\.\S*f32", ptx)
    return ptx, max(map(int, re.findall(r"Used (\d+) registers", log)))


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("channels", [1, 3])
def test_default_kernels(architecture, channels):
    models = [Detector.load(name).model for name in ("person", "face")]
    scanned = [HOG.dalal_triggs().descriptor, *(model.hog.descriptor for model in models)]
    lattices = [Lattice(descriptor, descriptor.block_stride) for descriptor in scanned]
    for lattice in lattices + [Lattice.of_one_window(model.refiner.proposals.descriptor) for model in models]:
        assert FusedTiles.of(lattice)
        for file in DALAL_TRIGGS_FILES:
            source = sources.specialised(file, DalalTriggsEngine.macros(lattice, channels))
            assert compile_cleanly(source, architecture)[1] <= (255 if lattice.lone else 168)  # three tiles at once


def scoring_source(lattice, templates):
    return sources.specialised("score.cu", LatticeEngine.macros(lattice, 3) | Patches.of(lattice, templates).macros())


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize(
    ("hog", "templates"),
    [
        (HOG.dalal_triggs(), 1),
        (HOG.dalal_triggs((84, 42), cell=6), 3),
        (HOG.dalal_triggs((44, 40), cell=4), 4),
        (HOG.dalal_triggs(88), 5),
    ],
    ids=range(4),
)
def test_scoring_is_mostly_multiply_adds(hog, templates, architecture):
    lattice = Lattice(hog.descriptor, hog.descriptor.block_stride)
    ptx, _ = compile_cleanly(scoring_source(lattice, templates), architecture)
    loop = max(ptx.split("$L__BB"), key=lambda block: block.count("fma.rn"))
    assert loop.count("fma.rn") > 0.85 * loop.count(";")


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_the_kernels_before_and_after_the_scan(architecture):
    """Boxes, and the choice of levels, are defined in doubles. Plain bytes are packed without any."""
    for channels in (1, 3):
        compile_cleanly(sources.specialised("pack.cu", pack_macros(np.dtype("u1"), channels, True)), architecture)
        compile_cleanly(sources.specialised("chain.cu", {"CHANNELS": channels}), architecture, doubles=True)
    for channels, dtype in [(1, "?"), (3, "u1"), (1, "u2"), (3, "i8"), (3, "f2"), (3, "f4"), (1, "f8")]:
        for file in PIXEL_FILES:
            source = sources.specialised(file, pack_macros(np.dtype(dtype), channels, False))
            compile_cleanly(source, architecture, doubles=True)


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_all_that_the_built_in_models_launch(emulator, monkeypatch, architecture):
    launched, compile_source = {}, emulator.compile

    def noting(source, name):
        launched[source] = sources.kernels()[name].file
        return compile_source(source, name)

    monkeypatch.setattr(emulator, "compile", noting)
    for name in ("person", "face", "pedestrian", "dlib"):
        Detector.load(name, "cuda").detect(np.zeros((100, 100, 3), np.uint8))
    assert {*SEARCH_FILES, "convolve.cu", "layer.cu"} <= set(launched.values())
    for source, file in launched.items():
        compile_cleanly(source, architecture, doubles=file in SEARCH_FILES)


@pytest.mark.parametrize("architecture", [50, 60, 70])
def test_old_gpus(architecture):
    nvrtc = compiler()
    if architecture not in nvrtc.nvrtcGetSupportedArchs()[1]:
        pytest.skip("only the NVRTC of CUDA 12 compiles for this GPU")
    options = [f"-arch=sm_{architecture}".encode(), *CUPY_OPTIONS]
    for file in FILES:
        _, program = nvrtc.nvrtcCreateProgram(sources.text(file).encode(), file.encode(), 0, [], [])
        assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,), file


@pytest.mark.parametrize("file", FILES)
def test_each_file_compiles_with_no_macros(file):
    assert "#include" not in sources.text(file)
    ptx, _ = compile_cleanly(sources.text(file), 90, doubles=file in [*SKIMAGE_FILES, *SEARCH_FILES, *PIXEL_FILES])
    assert set(re.findall(r"\.entry (\w+)", ptx)) == {
        name for name, (home, _, _) in sources.kernels().items() if home == file
    }


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize(
    ("hog", "channels", "dtype"),
    [
        (HOG.skimage(), 1, "uint8"),
        (HOG.skimage(), 3, "float64"),
        (HOG.skimage((1080, 1920)), 3, "uint8"),
        (HOG.skimage((1080, 1920), 40, 2, 3), 4, "uint16"),  # fills the shared memory
        (HOG.skimage(200, 8, 16, 1, transform_sqrt=True), 1, "uint8"),
        (HOG.skimage(block_norm="L1-sqrt", transform_sqrt=True), 3, "float32"),
        (HOG.skimage((1080, 1920), 100, 1, 1, "L1", transform_sqrt=True), 5, "uint16"),
    ],
    ids=range(7),
)
def test_skimage_kernels(hog, channels, dtype, architecture):
    """scikit-image defines its bins and its resampled pixels in doubles."""
    for file in SKIMAGE_FILES:
        macros = skimage.macros(hog.descriptor, channels, dtype)
        if file == "skimage_fused.cu":
            if not (parts := Parts.of(hog.descriptor, channels, np.dtype(dtype))):
                continue
            macros |= parts.macros() | {"ROW_STRIDE": 0}
        source = sources.specialised(file, macros)
        compile_cleanly(source, architecture, doubles=file != "skimage_blocks.cu")


GEOMETRIES = [
    *((HOG.dalal_triggs(), stride) for stride in (1, 2, 4, 16, 64, (8, 1))),
    (HOG.dalal_triggs(bins=18, signed=True), 8),
    (HOG.dalal_triggs(cell=4), 4),
    (HOG.dalal_triggs(cell=16), 16),
    (HOG.dalal_triggs(cell=16, bins=18), 16),
    (HOG.dalal_triggs(cell=16, block=64, bins=6), 16),
    (HOG.dalal_triggs(block=24), 8),
    (HOG.dalal_triggs(block=8, bins=36), 8),
    (HOG.dalal_triggs((256, 256)), 8),
    (HOG.dalal_triggs((192, 280), block=(192, 280)), 8),
    (HOG.dalal_triggs(16, bins=300), 8),
]


@pytest.mark.parametrize(("hog", "stride"), GEOMETRIES, ids=range(len(GEOMETRIES)))
def test_other_geometries(hog, stride):
    lattice = Lattice(hog.descriptor, stride if isinstance(stride, tuple) else (stride, stride))
    for file in ("blocks_fused.cu" if FusedTiles.of(lattice) else "blocks_staged.cu", "descriptors.cu"):
        compile_cleanly(sources.specialised(file, DalalTriggsEngine.macros(lattice, 3)), 90)
    for templates in (1, 5):
        compile_cleanly(scoring_source(lattice, templates), 90)


@pytest.mark.parametrize(
    ("window", "cell", "stride", "chained", "channels", "architecture"),
    [
        *((80, 8, 8, True, 3, architecture) for architecture in (75, 80, 90, 120)),
        (96, 8, 8, True, 1, 90),
        (80, 8, 8, False, 3, 90),
        (80, 8, 4, False, 1, 90),
        (35, 5, 5, False, 3, 90),
        (2, 1, 1, True, 3, 90),
        (128, 64, 64, False, 3, 90),
    ],
)
def test_felzenszwalb_kernels(window, cell, stride, chained, channels, architecture):
    lattice = Lattice(HOG.felzenszwalb(window, cell).descriptor, (stride, stride), chained=chained)
    compile_cleanly(sources.specialised("felzenszwalb.cu", FelzenszwalbEngine.macros(lattice, channels)), architecture)
    compile_cleanly(scoring_source(lattice, 5 if window == 80 else 1), architecture)
