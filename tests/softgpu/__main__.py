"""`python -m tests.softgpu MODULE [ARGUMENT...]` is `python -m MODULE [ARGUMENT...]` with software GPUs."""

import os
import sys
from pathlib import Path

here = Path(__file__).resolve().parent
folders = [here / "startup", here.parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, folders))
os.execv(sys.executable, [sys.executable, "-m", *sys.argv[1:]])
