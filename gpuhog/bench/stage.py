"""What a benchmark runs on: the machine, its back ends and peers, and photos."""

import importlib
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpuhog.backends import DEVICES, Backend, choose, usable_threads
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.bench.harness import wall_clock
from gpuhog.errors import DeviceError, Size
from gpuhog.features.pixels import displayable
from gpuhog.io.frames import open_frames

_PEERS = {"scikit-image": "skimage.feature", "OpenCV": "cv2", "dlib": "dlib"}
_PACKAGES = ("gpuhog", "numpy", "numba", "pillow", "cupy-cuda12x", "cupy-cuda13x", "numba-cuda")


@dataclass(frozen=True)
class Stage:
    files: list[str] = field(default_factory=list)  # the user's own images
    device: str = "auto"  # or the only one to time beside `cpu`
    threads: int = field(default_factory=lambda: usable_threads(None))
    seconds: float = 3.0  # for each race
    quick: bool = False  # tiny sizes

    @cached_property
    def missing(self) -> dict[str, str]:
        """Why each unusable back end is so."""
        reasons = {}
        for device in DEVICES if self.device == "auto" else []:
            try:
                choose(device, 1)
            except DeviceError as error:
                reasons[device] = str(error)
        return reasons

    @cached_property
    def devices(self) -> list[str]:
        wanted = [*DEVICES[1:], "numpy"] if self.device == "auto" else ["cpu", self.device]
        return [device for device in dict.fromkeys(wanted) if device not in self.missing]

    @cached_property
    def gpus(self) -> dict[str, Backend]:
        backends = {device: choose(device, 1) for device in self.devices}
        return {device: backend for device, backend in backends.items() if backend.device.runtime}

    def clock(self, device: str) -> Callable[[Callable[[], object]], float]:
        gpu = self.gpus[device].device.runtime if device in self.gpus else None
        return partial(_by_events, gpu) if gpu else wall_clock

    @cached_property
    def peers(self) -> dict[str, Any]:
        found = {}
        for name, module in _PEERS.items():
            with suppress(ImportError):
                found[name] = importlib.import_module(module)
        if not hasattr(found.get("OpenCV"), "HOGDescriptor"):  # as in the main wheel of OpenCV 5
            found.pop("OpenCV", None)
        return found

    @contextmanager
    def opencv_threads(self, threads: int) -> Iterator[None]:
        if cv2 := self.peers.get("OpenCV"):
            before = cv2.getNumThreads()
            cv2.setNumThreads(threads)
        try:
            yield
        finally:
            if cv2:
                cv2.setNumThreads(before)

    @cached_property
    def _photos(self) -> list[Image.Image]:
        from sklearn.datasets import load_sample_images

        photos = []
        for path in self.files[:8]:
            with suppress(ValueError):
                photos.append(displayable(next(open_frames(path)).decode()))
        if self.files and not photos:
            raise ValueError(f"the first images cannot be read: see `gpuhog detect {self.files[0]}`")
        return [
            Image.fromarray(np.broadcast_to(each, (*each.shape[:2], 3)))
            for each in photos or load_sample_images().images
        ]

    def photo(self, size: Size, shift: int = 0) -> np.ndarray:
        """RGB photos side by side, at their own resolution."""
        picture, (width, height) = Image.new("RGB", size[::-1]), np.min([each.size for each in self._photos], axis=0)
        for n, (y, x) in enumerate((y, x) for y in range(0, size[0], height) for x in range(0, size[1], width)):
            picture.paste(self._photos[(n + shift) % len(self._photos)], (x, y))
        return np.roll(np.asarray(picture), 7 * shift, axis=1)

    def hardware(self) -> dict[str, Any]:
        info = Path("/proc/cpuinfo").read_text(encoding="utf-8") if platform.system() == "Linux" else ""
        name = re.search(r"model name\s*: (.*)", info)
        processor = (name[1] if name else platform.processor()) + (", AVX-512" if "avx512f" in info else "")
        gpus = list(dict.fromkeys(backend.name for backend in self.gpus.values()))
        return {"cpu": processor, "threads": self.threads, "gpus": gpus, "system": platform.platform()}

    def versions(self) -> dict[str, str]:
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        return versions | {name: importlib.import_module(_PEERS[name].split(".")[0]).__version__ for name in self.peers}


def _by_events(gpu: Runtime, work: Callable[[], object]) -> float:
    with gpu.active():
        return gpu.elapsed(work)


def label(device: str, threads: int) -> str:
    return f"gpuhog {device}" + (f", {threads} thread{'s' * (threads > 1)}" if device == "cpu" else "")
