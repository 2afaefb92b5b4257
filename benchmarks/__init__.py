"""The figures of the manual that `gpuhog bench` does not give. Run each as python -m benchmarks.NAME."""

from collections.abc import Sequence

from gpuhog import bench
from gpuhog.bench.harness import Contender, Race, race
from gpuhog.bench.stage import Stage


def begin() -> Stage:
    stage = Stage()
    print(bench.heading(stage))
    return stage


def show(title: str, items: int, contenders: Sequence[Contender], tolerance: float, seconds: float = 6) -> Race:
    result = race(title, items, contenders, tolerance, seconds)
    print(f"\n{result}", flush=True)
    if not all(result.timings.values()):
        raise SystemExit(1)
    return result
