"""Fair timing: check that results agree, warm up, take turns, and give medians with their spread."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 31


def wall_clock(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Contender(NamedTuple):
    name: str
    run: Callable[[], Any]
    result: Callable[[Any], Any] = np.asarray  # from what `run` gives to what is compared; not timed
    clock: Callable[[Callable[[], object]], float] = wall_clock
    repeats: int = 1  # how many times one run does the work


class Timing(NamedTuple):
    """In seconds: the median, and half the range between the quartiles."""

    median: float
    spread: float
    rounds: int

    def __str__(self) -> str:
        digits = int(np.clip(2 - np.floor(np.log10(self.median * 1000)), 0, 4))
        return f"{self.median * 1000:.{digits}f} ± {self.spread * 1000:.{digits}f} ms"


@dataclass(frozen=True)
class Race:
    """The first contender is the baseline. One whose results differ from it has no timing."""

    title: str
    items: int
    timings: dict[str, Timing | None]

    def ratios(self) -> dict[str, float]:
        medians = {name: timing.median for name, timing in self.timings.items() if timing}
        return {name: next(iter(medians.values())) / median for name, median in medians.items()}

    def to_dict(self) -> dict[str, Any]:
        def row(name: str, timing: Timing | None) -> dict[str, Any]:
            if timing is None:
                return {"name": name, "agrees": False}
            times = {"seconds": timing.median, "spread": timing.spread, "rounds": timing.rounds}
            return {
                "name": name,
                "agrees": True,
                **times,
                "per_second": self.items / timing.median,
                "ratio": self.ratios()[name],
            }

        return {"title": self.title, "items": self.items, "contenders": [row(*each) for each in self.timings.items()]}

    def __str__(self) -> str:
        lines = [self.title]
        for name, timing in self.timings.items():
            figures = timing and f"{timing!s:>20}{self.items / timing.median:14,.1f} /s{self.ratios()[name]:9.2f} x"
            lines.append(f"  {name:<34}{figures or 'RESULTS DIFFER, so it was not timed'}")
        return "\n".join(lines)


def agree(first: Any, second: Any, tolerance: float) -> bool:
    """False for NaN, and for nothing."""
    same_shape = np.shape(first) == np.shape(second) and np.size(first) > 0
    return same_shape and bool(np.all(np.abs(np.subtract(first, second)) <= tolerance))


def race(title: str, items: int, contenders: Sequence[Contender], tolerance: float, seconds: float) -> Race:
    """The run whose result is compared also warms up."""
    expected = contenders[0].result(contenders[0].run())
    fit = [
        each
        for n, each in enumerate(contenders)
        if agree(each.result(each.run()) if n else expected, expected, tolerance)
    ]
    return Race(title, items, dict.fromkeys(each.name for each in contenders) | take_turns(fit, seconds))


def take_turns(contenders: Sequence[Contender], seconds: float) -> dict[str, Timing]:
    """So that a slow spell of the machine falls on all. Each stops once it has used its share of the time."""
    times: dict[str, list[float]] = {each.name: [] for each in contenders}
    for number in range(_MOST_ROUNDS):
        for each in contenders:
            if number < _FEWEST_ROUNDS or sum(times[each.name]) * each.repeats < seconds / len(contenders):
                times[each.name].append(each.clock(each.run) / each.repeats)
    quartiles = {name: np.percentile(each, [25, 50, 75]).tolist() for name, each in times.items()}
    return {name: Timing(middle, (high - low) / 2, len(times[name])) for name, (low, middle, high) in quartiles.items()}
