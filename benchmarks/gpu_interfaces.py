"""Every interface on a GPU, beside its floor and the CPU, after checking that the two agree. Then each kernel's time.

`benchmarks.gpu_report` runs this. What needs a package that is not installed is skipped.
"""

import argparse
import io
import json
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import gpuhog
from benchmarks.floors import PIXEL_OPERATIONS, Ceilings, Work, scan_operations
from gpuhog import HOG, Detections, Detector, DeviceError, Index, MissingDependencyError
from gpuhog.backends import choose, jpeg, svm, usable_threads
from gpuhog.bench import breakdown
from gpuhog.bench.features import crops
from gpuhog.bench.harness import Contender, agree, take_turns, wall_clock
from gpuhog.bench.stage import Stage
from gpuhog.geometry import plan_pyramid
from gpuhog.io.frames import open_frames
from gpuhog.streaming import ordered_map

BOXES = 10
"""Thresholds are set so that a frame has about this many."""


class Sizes(NamedTuple):
    frame: tuple[int, int] = (1080, 1920)
    frames: int = 256
    crops: int = 1 << 18
    files: int = 1024
    vectors: int = 100_000
    queries: int = 1000
    copied_bytes: int = 1 << 28
    seconds: float = 0.7  # for each row


TINY = Sizes((136, 104), frames=2, crops=16, files=2, vectors=40, queries=3, copied_bytes=1 << 14, seconds=0)


class Skipped(Exception):
    pass


@dataclass(frozen=True)
class Row:
    """`cpu` does the first `cpu_items` of the items that `gpu` does, and `agrees` compares what the two give."""

    name: str
    items: int
    gpu: Callable[[], Any]
    cpu_items: int
    cpu: Callable[[], Any]
    agrees: Callable[[Any, Any], bool]
    floor: tuple[float, str]  # seconds an item, and what sets them


@dataclass(frozen=True)
class Bench:
    sizes: Sizes
    folder: Path

    @cached_property
    def backend(self) -> Any:
        return choose("cuda", None)

    @cached_property
    def cpu(self) -> str:
        try:
            choose("cpu", None)
        except DeviceError:
            return "numpy"
        return "cpu"

    @cached_property
    def ceilings(self) -> Ceilings:
        return Ceilings.measured(self.backend.device.runtime, self.sizes.copied_bytes)

    @cached_property
    def frame(self) -> np.ndarray:
        return Stage().photo(self.sizes.frame)

    def on_device(self, array: np.ndarray) -> Any:
        return self.backend.device.to_device(array)

    def waited(self, work: Callable[[], Any]) -> Any:
        with self.backend.device.serving(None):
            result = work()
            self.backend.device.runtime.wait()
        return result

    def line(self, row: Row) -> str:
        expected, run = row.cpu(), partial(self.waited, row.gpu)
        if not row.agrees(run(), expected):
            raise AssertionError(f"{row.name}: the GPU's results differ from those of {self.cpu}")
        seconds = take_turns([Contender("", run)], self.sizes.seconds)[""].median / row.items
        on_cpu, (floor, bound) = wall_clock(row.cpu) / row.cpu_items, row.floor
        figures = f"{1 / seconds:,.0f}", _microseconds(seconds), _microseconds(floor), bound, f"{floor / seconds:.0%}"
        return f"| {row.name} | {' | '.join(figures)} | {on_cpu / seconds:,.1f} |"

    def detector(self, name: str) -> Detector:
        """On the CPU, with a threshold in a wide gap between scores, so that both sides find the same boxes."""
        detector = _MODELS[name]().replace(device=self.cpu)
        part = self.frame[:480, :640]  # suppression among all of a frame's windows would take many seconds
        lowest = detector.detect(part, -np.inf).scores[: 2 * BOXES].min(initial=0)
        scores = detector.detect(self.frame, float(lowest)).scores[: 2 * BOXES]
        first = len(scores) // 4
        widest_first = first + np.argsort(np.diff(scores[first:]))
        thresholds = [*(float(scores[n : n + 2].mean()) for n in widest_first), -np.inf]
        # A low threshold also opens a second stage's gate, so a score above it may need a lower one to be found at all.
        return detector.replace(threshold=next(each for each in thresholds if len(detector.detect(self.frame, each))))


def _seeded(hog: HOG, templates: int, **settings: Any) -> Detector:
    weights = np.random.default_rng(0).normal(0, 0.03, (templates, hog.length))
    return Detector(hog, weights - weights.mean(), smooth=False, **settings)


def _dlib() -> Detector:
    try:
        return Detector.load("dlib")
    except MissingDependencyError:
        print("dlib's weights are absent, so five seeded templates stand in, on an ordinary pyramid.", file=sys.stderr)
        return _seeded(HOG.felzenszwalb(), 5, scale_step=1.2)


_MODELS: dict[str, Callable[[], Detector]] = {
    "opencv": partial(_seeded, HOG.dalal_triggs(), 1, padding=0),
    "person": partial(Detector.load, "person"),
    "face": partial(Detector.load, "face"),
    "dlib": _dlib,
}


def same_boxes(found: list[Detections], expected: list[Detections]) -> bool:
    """Every frame is the same picture. The limits are those that docs/devices.md gives for a second stage."""
    scores, boxes = np.sort(expected[0].scores), np.sort(expected[0].xyxy, axis=0)
    return all(
        agree(np.sort(each.scores), scores, 0.02) and agree(np.sort(each.xyxy, axis=0), boxes, 1) for each in found
    )


def detection_rows(bench: Bench, name: str) -> Iterator[Row]:
    on_cpu, frame, count = bench.detector(name), bench.frame, bench.sizes.frames
    on_gpu, plan = on_cpu.replace(device="cuda"), on_cpu.model.plan(frame.shape[:2])
    work = Work(scan_operations(plan, len(on_cpu.model.templates)), frame.nbytes)

    def stream(detector: Detector, frames: Callable[[], Any]) -> list[Detections]:
        return list(detector.detect_many(frames()))

    def rows(where: str, image: Any, floor: tuple[float, str]) -> Iterator[Row]:
        one, few = lambda: [on_cpu.detect(frame)], min(count, usable_threads(None))
        yield Row(f"detect, {name}, {where}", 1, lambda: [on_gpu.detect(image)], 1, one, same_boxes, floor)
        many, some = partial(stream, on_gpu, lambda: [image] * count), partial(stream, on_cpu, lambda: [frame] * few)
        yield (row := Row(f"detect_many, {name}, {where}", count, many, few, some, same_boxes, floor))
        if image is frame and name == "person":
            from_generator = partial(stream, on_gpu, lambda: (frame for _ in range(count)))
            yield replace(row, name=f"detect_many, {name}, from a generator", gpu=from_generator)

    yield from rows("on the device", bench.on_device(frame), bench.ceilings.floor(work))
    yield from rows("main memory", frame, bench.ceilings.floor(work._replace(uploaded=frame.nbytes)))
    KERNELS[f"{name}, a frame"] = breakdown.gpu_stages(bench.backend, on_gpu, frame, min(count, 8))


def feature_rows(
    bench: Bench, name: str, call: Callable[..., Any], pixels: np.ndarray, is_batch: bool, operations: float = 0
) -> Iterator[Row]:
    """An item is an image. The CPU takes only the first of a large batch."""
    items = len(pixels) if is_batch else 1
    cpu_items = min(items, 4096 if bench.cpu == "cpu" else 64)
    on_cpu = partial(call, pixels[:cpu_items] if is_batch else pixels, device=bench.cpu)
    given, returned = pixels.nbytes / items, 4 * on_cpu().size / cpu_items
    work = Work(operations, given + returned)

    def agrees(found: Any, expected: np.ndarray) -> bool:
        """Between floats, a gradient on the very edge of a bin may fall on its other side."""
        close = np.abs(bench.backend.device.to_host(found[: len(expected)]) - expected) <= 1e-4
        return close.mean() >= (1 if pixels.dtype == np.uint8 else 0.99)

    for where, images, moved in [
        ("on the device", bench.on_device(pixels), work),
        ("main memory", pixels, work._replace(uploaded=given, downloaded=returned)),
    ]:
        on_gpu = partial(call, images, device="cuda")
        yield Row(f"{name}, {where}", items, on_gpu, cpu_items, on_cpu, agrees, bench.ceilings.floor(moved))


def describe_rows(bench: Bench) -> Iterator[Row]:
    skimage, dalal_triggs, count = HOG.skimage(), HOG.dalal_triggs(), bench.sizes.crops
    grey, colour = (
        crops(bench.frame[..., 1], skimage.window, count),
        crops(bench.frame, dalal_triggs.window, count // 16),
    )
    planes = np.ascontiguousarray(crops(bench.frame, skimage.window, count // 8).transpose(0, 3, 1, 2)) / np.float32(
        255
    )
    yield from feature_rows(bench, "describe, skimage, grey bytes", skimage.describe, grey, True)
    yield from feature_rows(bench, "describe, skimage, 64 crops a call", skimage.describe, grey[:64], True)
    yield from feature_rows(
        bench, "describe, skimage, float NCHW", partial(skimage.describe, channel_axis=1), planes, True
    )
    operations = PIXEL_OPERATIONS["dalal_triggs"] * colour[0, ..., 0].size
    yield from feature_rows(bench, "describe, dalal_triggs", dalal_triggs.describe, colour, True, operations)
    for hog, images in [(skimage, grey[..., None]), (dalal_triggs, colour)]:
        plan, on_device = plan_pyramid(hog.descriptor, hog.window, hog.descriptor.block_stride), bench.on_device(images)
        work = methodcaller("describe", on_device, plan)
        KERNELS[f"{hog.descriptor.name}, a crop"] = breakdown.kernel_seconds(bench.backend, work, len(images))


def image_rows(bench: Bench) -> Iterator[Row]:
    scene = np.ascontiguousarray(bench.frame[:480, :640])
    yield from feature_rows(bench, "windows, skimage, 480p", HOG.skimage().windows, scene[..., 1].copy(), False)
    yield from feature_rows(bench, "windows, dalal_triggs, 480p", HOG.dalal_triggs().windows, scene, False)
    yield from feature_rows(bench, "hog, a colour frame", partial(gpuhog.hog, channel_axis=-1), bench.frame, False)


def file_rows(bench: Bench, gpu_decode: bool) -> Iterator[Row]:
    """From the disk's cache to JSON Lines. The floor is decoding alone, on all the cores."""
    if gpu_decode:
        jpeg.require()
    Image.fromarray(bench.frame).save(encoded := io.BytesIO(), "JPEG", quality=90)
    files, threads = [str(bench.folder / f"{n}.jpg") for n in range(bench.sizes.files)], usable_threads(None)
    for name in files:
        Path(name).write_bytes(encoded.getvalue())
    detector, few = bench.detector("person"), files[: threads if bench.cpu == "cpu" else 1]

    def job(names: list[str], model: Detector, **options: Any) -> Path:
        gpuhog.detect_files(names, output := bench.folder / f"{model.device}.jsonl", model, overwrite=True, **options)
        return output

    def best_scores(output: Path) -> list[float]:
        return [
            max(json.loads(line)["scores"], default=detector.settings.threshold)
            for line in output.read_bytes().splitlines()
        ]

    def agrees(found: Path, expected: Path) -> bool:
        tolerance = 0.3 if gpu_decode else 0.02  # another decoder gives other pixels
        return agree(best_scores(found), best_scores(expected)[:1] * len(files), tolerance)

    def decode_all() -> None:
        list(ordered_map(lambda name: next(open_frames(name)).decode().shape, files, threads))

    floor = wall_clock(decode_all) / len(files), f"decoding on {threads} threads"
    on_gpu = partial(job, files, detector.replace(device="cuda"), gpu_decode=gpu_decode)
    name = "JPEG files to JSON Lines, person" + ", decoded on the GPU" * gpu_decode
    yield Row(name, len(files), on_gpu, len(few), partial(job, few, detector), agrees, floor)


def index_rows(bench: Bench) -> Iterator[Row]:
    """An item is a query. The vectors are on the device after the first search."""
    sizes, path = bench.sizes, bench.folder / "index.safetensors"
    patches = crops(bench.frame[..., 1], (30, 30), sizes.vectors + sizes.queries)
    patches ^= np.random.default_rng(0).integers(0, 4, patches.shape, np.uint8)  # so that none is a copy
    on_cpu = Index(device=bench.cpu)
    on_cpu.add(patches[sizes.queries :])
    on_cpu.save(path)
    on_gpu, values = Index.load(path, "cuda"), sizes.vectors * on_cpu.store.signature.length

    def agrees(found: list[Any], expected: list[Any]) -> bool:
        return agree(*([each.distances for each in matches] for matches in (found, expected)), 1e-6)

    for count in (sizes.queries, 1):
        queries, floor = on_cpu.vectors(patches[:count]), bench.ceilings.floor(Work(values, 4 * values / count))
        gpu, cpu = (partial(index.search_vectors, queries, 10) for index in (on_gpu, on_cpu))
        yield Row(f"Index of {sizes.vectors:,}, {count:,} at a time", count, gpu, count, cpu, agrees, floor)


def cuml_rows(bench: Bench) -> Iterator[Row]:
    """An item is a sample. The floor is a single pass over the features, and a solver makes dozens."""
    if svm.cuml_svm() is None:
        raise Skipped("cuML cannot be imported")
    features = HOG.skimage().describe(crops(bench.frame[..., 1], (62, 47), bench.sizes.crops // 8), "cuda")
    margins = features @ np.random.default_rng(0).normal(size=features.shape[1])
    problem = margins > np.median(margins), np.ones(len(features)), 0.01
    on_device = bench.on_device(features)

    def agrees(found: Any, expected: Any) -> bool:
        found_scores = bench.waited(partial(found.scores, on_device))
        return np.mean((found_scores > 0) == (expected.scores(features) > 0)) > 0.97

    gpu, cpu = (partial(svm.fit, each, *problem) for each in (on_device, features))
    floor = bench.ceilings.floor(Work(device_bytes=features[0].nbytes))
    yield Row("cuML's SVM, against the CPU's", len(features), gpu, len(features), cpu, agrees, floor)


def _microseconds(seconds: float) -> str:
    return np.format_float_positional(seconds * 1e6, precision=3, fractional=False, trim="-")


KERNELS: dict[str, dict[str, float]] = {}
"""Seconds, by job and kernel."""

GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "describe": describe_rows,
    **{name: partial(detection_rows, name=name) for name in _MODELS},
    "files": partial(file_rows, gpu_decode=False),
    "gpu-decode": partial(file_rows, gpu_decode=True),
    "images": image_rows,
    "index": index_rows,
    "cuml": cuml_rows,
}


def main(sizes: Sizes, groups: list[str]) -> int:
    """One group's failure costs no other."""
    failures = []
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("error", ".* decoded on the CPU")  # or the CPU's time would pass for the GPU's
        bench = Bench(sizes, Path(folder))
        if bench.cpu == "numpy":  # without Numba, checking larger jobs would take minutes
            bench = Bench(sizes := sizes._replace(frame=(240, 320), vectors=min(sizes.vectors, 2000)), Path(folder))
        print(f"{bench.backend.name}: {bench.ceilings}.")
        print(f"Frames are {sizes.frame[1]}x{sizes.frame[0]}. The CPU is {choose(bench.cpu, None).name}.\n")
        print("| Interface | A second | µs each | Floor | Set by | Share of the floor | Times the CPU |")
        print("| --- " * 7 + "|")
        for name in groups:
            try:
                for row in GROUPS[name](bench):
                    print(bench.line(row), flush=True)
            except (Skipped, MissingDependencyError) as reason:
                print(f"| {name} | skipped: {reason} |", flush=True)
            except Exception:
                print(f"| {name} | FAILED |", flush=True)
                failures.append(traceback.format_exc())
            bench.backend.device.release_memory()
    for job, kernels in KERNELS.items():
        print(f"\nµs for {job}: " + ", ".join(f"{name} {_microseconds(seconds)}" for name, seconds in kernels.items()))
    print(*failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="sizes that only show whether it all runs")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    arguments = parser.parse_args()
    sys.exit(main(TINY if arguments.tiny else Sizes(), arguments.only))
