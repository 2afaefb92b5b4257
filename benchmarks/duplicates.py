"""The accuracy of `find_duplicates`, and its time and memory.

python -m benchmarks.duplicates FOLDER               against pHash on photos; needs `pip install imagehash`
python -m benchmarks.duplicates FOLDER lookalikes    on bordered photos, screenshots and forms
python -m benchmarks.duplicates COUNT                on many made-up images
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import lookalikes
from gpuhog import find_duplicates

Pairs = set[tuple[int, int]]
LARGEST_CUTS = (0.0, 0.05, 0.1)
"""The share of a side that a copy may lose at each edge. A tenth of the photos gets a copy for each of these."""


def cropped(picture: Image.Image, largest_cut: float, random: np.random.Generator) -> Image.Image:
    cuts = random.uniform(0, largest_cut, 4) * np.tile(picture.size, 2)
    return picture.crop((*cuts[:2], *(picture.size - cuts[2:])))


def against_phash(folder: Path) -> None:
    import imagehash

    paths, random = sorted(map(str, folder.rglob("*.jpg"))), np.random.default_rng(0)
    photos, truths = len(paths), [Pairs() for _ in LARGEST_CUTS]
    with tempfile.TemporaryDirectory() as copies:
        for number in range(photos):
            if (kind := number % 10) < len(LARGEST_CUTS):
                truths[kind].add((number, len(paths)))
                paths.append(f"{copies}/{number}.jpg")
                with Image.open(paths[number]) as picture:
                    cropped(picture, LARGEST_CUTS[kind], random).reduce(2).save(paths[-1], quality=20)
        find_duplicates(paths[:2])  # so that loading the kernels is not timed
        start, numbers = time.process_time(), {path: n for n, path in enumerate(paths)}
        groups = [sorted(numbers[path] for path in group) for group in find_duplicates(paths, threads=1)]
        middle = time.process_time()
        bits = np.array([imagehash.phash(Image.open(path)).hash.ravel() for path in paths], np.float32)
        differing = bits @ (1 - bits).T + (1 - bits) @ bits.T
        print(f"{photos:,} photos and {len(paths) - photos} copies.", end=" ")
        print(f"Processor time: gpuhog {middle - start:.1f} s, pHash {time.process_time() - middle:.1f} s")

    def report(name: str, found: Pairs) -> None:
        right = found & Pairs.union(*truths)
        recalls = " ".join(f"{len(found & truth) / len(truth):.3f}" for truth in truths)
        print(
            f"{name:<16} precision {len(right) / len(found):.3f}, recall {len(right) / sum(map(len, truths)):.3f}",
            end="",
        )
        print(f"; by cut: {recalls}")

    ours = {pair for group in groups for pair in combinations(group, 2)}
    report("gpuhog", ours)
    for most in range(6, 20, 2):
        report(f"pHash, {most} bits", set(map(tuple, np.argwhere(np.triu(differing <= most, 1)).tolist())))
    for pair in sorted(ours - Pairs.union(*truths)):
        print("Also paired:", *(Path(paths[n]).name for n in pair))


def among_lookalikes(folder: Path, seeds: range = range(2, 4), count: int = 20) -> None:
    """For each kind and seed, `count` different pictures, and a copy of every second one."""
    paths = np.random.default_rng(1).permutation(sorted(folder.rglob("*.jpg")))[: count * len(seeds)]
    photos = [Image.open(path).convert("RGB") for path in paths]
    find_duplicates(paths[:2])  # so that loading the kernels is not timed
    for kind in lookalikes.KINDS:
        with tempfile.TemporaryDirectory() as files:
            for seed in seeds:
                for own in range(seed * count, (seed + 1) * count):
                    picture = kind(photos, seed, 1000 + own)
                    picture.save(f"{files}/{own}.png", compress_level=1)
                    if own % 2:
                        copier = lookalikes.COPIERS[own // 2 % len(lookalikes.COPIERS)]
                        suffix = "jpg" if copier.quality else "png"
                        Path(files, f"{own}.copy.{suffix}").write_bytes(copier.saved(picture))
            start = time.process_time()
            groups = [[Path(path).name.split(".")[0] for path in group] for group in find_duplicates(files, threads=1)]
        pairs = [first == second for group in groups for first, second in combinations(group, 2)]
        print(f"{kind.__name__:<12} {sum(pairs)} of {count * len(seeds) // 2} copies found,", end=" ")
        print(f"{pairs.count(False)} false pairs, {time.process_time() - start:.1f} s of processor time")


def clouds(count: int) -> Iterator[np.ndarray]:
    """Smooth noise, whose features have no clusters to help the search. Every 20th is a crop of the one before."""
    random, picture = np.random.default_rng(0), Image.new("L", (48, 48))
    for number in range(count):
        if number % 20 == 19:
            yield np.asarray(cropped(picture, 0.1, random))
        else:
            picture = Image.frombytes("L", (8, 8), random.bytes(64)).resize((48, 48), Image.Resampling.BICUBIC)
            yield np.asarray(picture)


def at_scale(count: int) -> None:
    starts = {"reading": time.process_time()}
    groups = list(
        find_duplicates(
            clouds(count), threads=1, progress=lambda step, *_: starts.setdefault(step, time.process_time())
        )
    )
    right = sum(len(group) == 2 and sorted(int(n) % 20 for n in group) == [18, 19] for group in groups)
    print(f"{count:,} images: {right:,} of {count // 20:,} copies found, and {len(groups) - right} other groups")
    for step, seconds in zip(starts, np.diff([*starts.values(), time.process_time()]), strict=True):
        print(f"  from {step} on: {seconds:.0f} s of processor time")
    print(f"  peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [count] if count.isdecimal():
            at_scale(int(count))
        case [folder]:
            against_phash(Path(folder))
        case [folder, "lookalikes"]:
            among_lookalikes(Path(folder))
        case _:
            sys.exit(__doc__)
