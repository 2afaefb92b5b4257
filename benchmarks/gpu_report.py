"""On a machine with a GPU: every interface's speed, the device tests and the sanitizer, in one report, in ten minutes.

It runs from a checkout that need not be installed, with CuPy beside the usual scientific packages, and skips what needs
a package that is absent. compute-sanitizer comes with the CUDA toolkit.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PYTHON = [sys.executable, "-u", "-m"]
SANITIZER = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
SECONDS = 570

KERNELS = """
import gpuhog
from gpuhog.backends import choose, selftest
from gpuhog.bench.stage import Stage
selftest.compare_with_reference(choose("cuda", 1))
photo = Stage().photo((250, 250))
for name in ("person", "face"):
    gpuhog.Detector.load(name, "cuda").detect(photo / 255, -1, 80)
gpuhog.HOG.dalal_triggs(32, bins=40).windows(photo, 16, "cuda")
gpuhog.HOG.felzenszwalb().windows(photo, device="cuda")
gpuhog.HOG.skimage().describe([photo[:62, :47, 0]] * 10, "cuda")
gpuhog.hog(photo / 255, channel_axis=-1, device="cuda")
"""


class Step(NamedTuple):
    title: str
    command: list[str]
    reserved: float  # seconds that earlier steps may not take from it
    is_installed: bool = True


def steps(tiny: bool) -> list[Step]:
    workers = ["-n", "auto", "--maxprocesses", "8"] if importlib.util.find_spec("xdist") and not tiny else []
    chosen = ["-k", "stay_on_the_device"] if tiny else []
    tests = [*PYTHON, "pytest", "-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider", *workers, *chosen]
    sanitized = [sys.executable, "-c", KERNELS]
    has_sanitizer = Path(SANITIZER).exists()
    return [
        Step("Check", [*PYTHON, "gpuhog", "check", "--device", "cuda"], 40),
        Step("Interfaces", [*PYTHON, "benchmarks.gpu_interfaces", *["--tiny"] * tiny], 280),
        Step("Tests", tests, 170, importlib.util.find_spec("pytest") is not None),
        *(
            Step(f"Sanitizer: {tool}", [SANITIZER, "--error-exitcode=1", "--tool", tool, *sanitized], 40, has_sanitizer)
            for tool in ("memcheck", "racecheck")
        ),
    ]


def run(step: Step, limit: float | None) -> tuple[str, str]:
    """The verdict and the output. A step that runs out of time is ended with all its children."""
    if not step.is_installed:
        return "skipped", "It is not installed."
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    with TemporaryFile() as output:
        child = subprocess.Popen(step.command, cwd=ROOT, env=environment, stdout=output, stderr=output, process_group=0)
        try:
            verdict = "FAILED" if child.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        output.seek(0)
        return verdict, output.read().decode(errors="replace")


def main(report: Path, tiny: bool) -> int:
    verdicts, left, end = [], steps(tiny), time.monotonic() + SECONDS
    with report.open("x", encoding="utf-8") as file:
        print("# gpuhog on a GPU", file=file)
        while left:
            step, start = left.pop(0), time.monotonic()
            limit = end - start - sum(each.reserved for each in left if each.is_installed)
            verdict, output = run(step, None if tiny else limit)
            print(heading := f"{step.title}: {verdict}, {time.monotonic() - start:.0f} s", flush=True)
            print(f"\n## {heading}\n\n```\n{output[-20_000:].strip()}\n```", file=file, flush=True)
            verdicts.append(verdict)
            if verdicts[0] != "passed":
                break  # without a working GPU, the rest would pass on the CPU
    print(f"Saved {report}.")
    return int(not set(verdicts) <= {"passed", "skipped"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, default=time.strftime("gpu-report-%Y%m%d-%H%M%S.md"))
    parser.add_argument("--tiny", action="store_true", help="only show whether it all runs, with no time limit")
    arguments = parser.parse_args()
    sys.exit(main(arguments.report, arguments.tiny))
