"""A pretrained ImageNet classifier as a scorer of tiles. PyTorch and transformers are an extra."""

import os
import re
from typing import Any

import numpy as np
from PIL import Image

from gpuhog.backends import PixelRule
from gpuhog.backends.common.levels import to_bytes
from gpuhog.errors import DeviceError, MissingDependencyError, optional
from gpuhog.features.pixels import checked_colours

_GROUPS = {"cat": range(281, 294), "dog": range(151, 269)}
"""Of ImageNet's 1,000 classes. The cats include the big ones."""


class ImageNetScorer:
    """A pretrained image classifier as the `scorer` of `heatmap`. It needs the `network` extra.

    Args:
        network: The network's name on Hugging Face, or its folder. It must have safetensors weights.
        classes: The classes whose probabilities are added up, as a list or separated by commas. Each is a number, a
            range such as "281-293", one of the network's names, "cats" (281 to 293) or "dogs" (151 to 268).
        device: PyTorch's name of a device. By default it is a GPU if PyTorch has one.
        threads: The number of CPU threads. By default PyTorch chooses.

    Attributes:
        classes: The numbers of the chosen classes, in rising order.

    Raises:
        MissingDependencyError: PyTorch or transformers is not installed, or timm for a network that needs it.
        OSError: The network cannot be loaded.
        ValueError: The network has no such class.
        DeviceError: PyTorch cannot use the device.
    """

    def __init__(
        self, network: str | os.PathLike[str], classes: Any, device: str | None = None, threads: int | None = None
    ) -> None:
        self._torch, transformers = optional("torch", "network"), optional("transformers", "network")
        name, self._threads = os.fspath(network), threads
        try:
            # Only safetensors, and none of the repository's code: loading must not run anything.
            loader = transformers.AutoModelForImageClassification
            model = loader.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
            self._size, self._mean, self._deviation = _preprocessing(name, model.config, transformers)
        except ImportError as error:
            raise MissingDependencyError(
                f"{name} needs timm: run `pip install timm` ({str(error).strip():.200})"
            ) from error
        except OSError as error:
            raise OSError(f"the network {name} cannot be loaded: {' '.join(str(error).split()):.300}") from error
        self.classes = _class_numbers(classes, model.config.id2label)
        try:
            self._model = model.to(device or ("cuda" if self._torch.cuda.is_available() else "cpu")).eval()
        except (RuntimeError, AssertionError) as error:
            raise DeviceError(f'PyTorch cannot use {device} ({error}): use device="cpu"') from error

    def __call__(self, tiles: Any) -> np.ndarray:
        """Score a batch of tiles. Each is stretched to the size of the network's input.

        Args:
            tiles: Grey or RGB images, shaped (N, height, width[, channels]).

        Returns:
            The summed probability of the classes in each tile, shaped (N,).
        """
        tiles = np.asarray(tiles)
        pixels = to_bytes(checked_colours(tiles if tiles.ndim == 4 else tiles[..., None]), PixelRule())
        pictures = (Image.fromarray(np.broadcast_to(tile, (*tile.shape[:2], 3))) for tile in pixels)
        values = np.stack([np.asarray(each.resize(self._size, Image.Resampling.BICUBIC)) for each in pictures])
        inputs = self._torch.from_numpy(((values / 255 - self._mean) / self._deviation).transpose(0, 3, 1, 2))
        usual_threads = self._torch.get_num_threads()
        self._torch.set_num_threads(self._threads or usual_threads)
        try:
            with self._torch.inference_mode():
                logits = self._model(pixel_values=inputs.to(self._model.device, self._model.dtype)).logits
        finally:
            self._torch.set_num_threads(usual_threads)
        return logits.float().softmax(1)[:, self.classes].sum(1).cpu().numpy()


def _preprocessing(name: str, config: Any, transformers: Any) -> tuple[tuple[int, int], Any, Any]:
    """(width, height), and the channels' means and deviations. transformers' own code for this needs torchvision."""
    if timm := getattr(config, "pretrained_cfg", None):
        return (timm["input_size"][2], timm["input_size"][1]), timm["mean"], timm["std"]
    settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    size = settings.get("crop_size") or settings.get("size", 224)
    sides: Any = [
        size.get(side, size.get("shortest_edge")) if isinstance(size, dict) else size for side in ("width", "height")
    ]
    if not settings.get("do_normalize", True):
        return (sides[0], sides[1]), 0, 1
    return (sides[0], sides[1]), settings.get("image_mean", 0), settings.get("image_std", 1)


def _class_numbers(classes: Any, labels: dict[int, str]) -> list[int]:
    names = {n: [word.strip().casefold() for word in label.split(",")] for n, label in labels.items()}
    numbers: set[int] = set()
    for wanted in ",".join(map(str, [classes] if np.isscalar(classes) else classes)).split(","):
        word = wanted.strip().casefold().replace("_", " ")
        if ends := re.fullmatch(r"([0-9]+)(?:\s*-\s*([0-9]+))?", word):
            chosen: Any = range(int(ends[1]), int(ends[2] or ends[1]) + 1)
            if not chosen or chosen[-1] >= len(names):
                raise ValueError(f"the network's classes run from 0 to {len(names) - 1}, which {word} does not fit")
        elif len(names) == 1000 and word.removesuffix("s") in _GROUPS:
            chosen = _GROUPS[word.removesuffix("s")]
        elif not (
            chosen := [n for n, synonyms in names.items() if word in [each.replace("_", " ") for each in synonyms]]
        ):
            near = [f"{n} ({labels[n]})" for n in names if word and word in labels[n].casefold()][:8]
            raise ValueError(
                f"the network has no class {wanted.strip()!r}: give a number"
                + f", such as {'; '.join(near)}" * bool(near)
            )
        numbers.update(chosen)
    return sorted(numbers)
