"""Each kernel's share of this processor's measured ceilings, for the default descriptor in a 1080p frame."""

from functools import partial

import numba
import numpy as np

from benchmarks import begin
from benchmarks.floors import PIXEL_OPERATIONS
from gpuhog.backends.cpu.simd import LANES, fma, lane_sum, registers
from gpuhog.bench import breakdown, detection
from gpuhog.bench.harness import Contender, take_turns
from gpuhog.detection import search_of

CHAINS, STEPS = 12, 1 << 20


@numba.njit
def multiply_add(factor: float) -> float:
    sums, total = registers(CHAINS), 0.0
    for k in range(CHAINS):
        sums[k] = sums[k] + k
    for _ in range(STEPS):
        for k in range(CHAINS):
            sums[k] = fma(sums[k], factor, factor)
    for k in range(CHAINS):
        total += lane_sum(sums[k])
    return total


def seconds(contender: Contender) -> float:
    contender.clock(contender.run)
    return take_turns([contender], 1)[contender.name].median


def cpu_ceilings() -> tuple[float, float]:
    """Operations and bytes a second, on one core."""
    source, target = np.ones((2, 1 << 28), np.uint8)
    arithmetic, copy = (
        seconds(Contender("", run)) for run in (partial(multiply_add, 0.5), partial(np.copyto, target, source))
    )
    return CHAINS * STEPS * LANES / arithmetic, 2 * source.nbytes / copy


def report(
    title: str, ceilings: tuple[float, float], times: dict[str, float], work: dict[str, tuple[float, float]]
) -> None:
    print(f"\n{title}: {ceilings[0] / 1e9:,.0f} G multiply-adds and {ceilings[1] / 1e9:,.0f} GB a second")
    for name in [name for name in times if name in work]:
        arithmetic, memory = np.divide(work[name], ceilings) / times[name]
        print(f"  {name:<18}{times[name] * 1000:8.3f} ms{arithmetic:6.0%} of arithmetic{memory:6.0%} of bandwidth")


if __name__ == "__main__":
    stage = begin()
    frame = stage.photo(detection.SIZES["1080p"])
    detector = detection.template(frame)
    plan = search_of(detector.replace(device="cpu")).prepare(frame).plan
    pixels, source = int(plan.level_sizes.prod(axis=1).sum()), frame[..., 0].size
    block_bytes = pixels / 64 * 36 * 4
    blocks, scores = (
        (PIXEL_OPERATIONS["dalal_triggs"] * pixels, 3 * source + block_bytes),
        (3780 * plan.window_count, block_bytes),
    )
    work = {"pixels to blocks": blocks, "scoring": scores}
    report("One CPU core", cpu_ceilings(), breakdown.cpu_stages(stage, detector, frame), work)
