"""On a machine with a GPU: the device tests, the sanitizer and the benchmark, within ten minutes, in one report.

    python -m benchmarks.gpu_report [REPORT.md]

It needs the test extra and CuPy. compute-sanitizer comes with the CUDA toolkit.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTHON = [sys.executable, "-m"]
SANITIZER = [
    shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer",
    "--error-exitcode=1",
    "--tool",
]
KERNELS = """
import gpuhog, skimage.data
from gpuhog.backends import choose, selftest
selftest.compare_with_reference(choose("cuda", 1))
photo = skimage.data.astronaut()[:250, 100:350]
for name in ("person", "face"):
    gpuhog.Detector.load(name, "cuda").detect(photo, -1, 80)
gpuhog.HOG.dalal_triggs(32, bins=40).windows(photo, 16, "cuda")
gpuhog.HOG.skimage().describe([photo[:62, :47, 0]] * 9, "cuda")
"""
STEPS = {  # with the seconds that each may take
    "Check": ([*PYTHON, "gpuhog", "check", "--device", "cuda"], 40),
    "Tests": ([*PYTHON, "pytest", "-q", "-n", "auto", "--maxprocesses", "8", "-m", "gpu", "--tb=short"], 230),
    "Sanitizer: memory": ([*SANITIZER, "memcheck", sys.executable, "-c", KERNELS], 50),
    "Sanitizer: races": ([*SANITIZER, "racecheck", sys.executable, "-c", KERNELS], 70),
    "Benchmark": ([*PYTHON, "gpuhog", "bench", "--device", "cuda", "--seconds", "2"], 160),
    "Ceilings": ([*PYTHON, "benchmarks.ceilings"], 40),
}


def run(command: list[str], limit: float) -> tuple[str, str]:
    """The verdict and the output."""
    try:
        done = subprocess.run(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired as error:
        return "OUT OF TIME", (error.output or b"").decode(errors="replace")
    except FileNotFoundError:
        return "NOT RUN", f"{command[0]} is not installed."
    return "FAILED" if done.returncode else "passed", done.stdout.decode(errors="replace")


def main(report: Path) -> int:
    verdicts = []
    with report.open("x", encoding="utf-8") as file:
        print("# gpuhog on a GPU", file=file)
        for title, (command, limit) in STEPS.items():
            start = time.perf_counter()
            verdict, output = run(command, limit)
            print(heading := f"{title}: {verdict}, {time.perf_counter() - start:.0f} s", flush=True)
            print(f"\n## {heading}\n\n```\n{output[-20_000:].strip()}\n```", file=file, flush=True)
            verdicts.append(verdict)
            if verdicts[0] != "passed":
                break  # without a working GPU, the rest would pass on the CPU
    print(f"Saved {report}.")
    return int(set(verdicts) != {"passed"})


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else time.strftime("gpu-report-%Y%m%d-%H%M%S.md"))))
