"""The figures of the manual that `gpuhog bench` does not give. Run each as python -m benchmarks.NAME."""

from gpuhog import bench
from gpuhog.bench.harness import Race
from gpuhog.bench.stage import Stage


def begin() -> Stage:
    stage = Stage()
    print(bench.heading(stage))
    return stage


def show(race: Race) -> None:
    print(f"\n{race}", flush=True)
    if not all(race.timings.values()):
        raise SystemExit(1)
