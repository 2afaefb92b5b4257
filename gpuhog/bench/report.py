"""`gpuhog bench`: every usable back end against every installed peer. docs/performance.md gives the method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from PIL import Image

from gpuhog import charts
from gpuhog.bench import breakdown, detection, faces, features
from gpuhog.bench.harness import Race
from gpuhog.bench.stage import Stage
from gpuhog.detection import Detector


@dataclass(frozen=True)
class Report:
    stage: Stage
    races: list[Race]
    stages: dict[str, dict[str, float]]  # seconds a frame, by device
    crossovers: dict[str, int | None]
    limit: dict[str, float]

    @property
    def agrees(self) -> bool:
        return all(all(race.timings.values()) for race in self.races)

    def to_dict(self) -> dict[str, Any]:
        stage = self.stage
        return {
            "hardware": stage.hardware(),
            "versions": stage.versions(),
            "unusable": stage.missing,
            "quick": stage.quick,
            "races": [race.to_dict() for race in self.races],
            "stage_seconds": self.stages,
            "gpu_overtakes_at_batch": self.crossovers,
            "decoding_limit": self.limit,
        }

    def chart(self) -> Image.Image:
        hardware = self.stage.hardware()
        return charts.ratios(
            {race.title: race.ratios() for race in self.races}, "; ".join([hardware["cpu"], *hardware["gpus"]])
        )

    def conclusions(self) -> str:
        lines = []
        for device, seconds in self.stages.items():
            parts = ", ".join(f"{name} {1000 * spent:.3g} ms" for name, spent in seconds.items())
            lines.append(f"Stages of a {'small' if self.stage.quick else '1080p'} frame on {device}: {parts}.")
        for device, count in self.crossovers.items():
            outcome = (
                f"overtakes the CPU from a batch of {count:,}" if count else "is behind the CPU at the largest batch of"
            )
            lines.append(f"With its copies, {device} {outcome} crops.")
        job, decoding, gain = self.limit.values()
        lines.append(
            f"The job on these files runs at {job:,.1f} images a second, and decoding alone at {decoding:,.1f}."
        )
        lines.append(f"So a GPU could make it at most {gain:.1f} times as fast.")
        return "\n".join(lines)


def heading(stage: Stage) -> str:
    hardware, versions = stage.hardware(), ", ".join(f"{name} {version}" for name, version in stage.versions().items())
    gpus = ", ".join(hardware["gpus"]) or "No GPU is in use, so there are no GPU figures; `gpuhog check` says why"
    return f"{hardware['cpu']}; {stage.threads} threads. {gpus}.\n{versions}"


def run(stage: Stage, detector: Detector, on_race: Callable[[Race], object]) -> Report:
    """`detector` is for the times of stages and the limit that decoding sets. Races use models that peers can run."""
    with detection.sample_files(stage) as files:
        races = []
        for race in _races(stage, files):
            races.append(race)
            on_race(race)
        limit = breakdown.decoding_limit(stage, detector, files)
    frame = stage.photo((140, 100) if stage.quick else detection.SIZES["1080p"])
    stages = {"one CPU thread": breakdown.cpu_stages(stage, detector, frame)}
    gpus = {device: gpu for device, gpu in stage.gpus.items() if device != "numba-cuda"}
    stages |= {
        device: breakdown.gpu_stages(gpu, detector, frame, 1 if stage.quick else 16) for device, gpu in gpus.items()
    }
    return Report(stage, races, stages, {device: features.crossover(stage, device) for device in gpus}, limit)


def _races(stage: Stage, files: list[str]) -> Iterator[Race]:
    yield from features.races(stage)
    for name, size in ({"100x160": (160, 100)} if stage.quick else detection.SIZES).items():
        yield detection.frame_race(stage, name, size, 1 if name == "640x480" else stage.threads)
    yield from faces.races(stage)
    yield detection.files_race(stage, files)
