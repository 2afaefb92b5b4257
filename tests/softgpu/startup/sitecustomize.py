"""Python runs this as it starts, if this folder is on PYTHONPATH. So child processes get the software GPUs too."""

import os
import traceback

try:
    from tests.softgpu.install import install

    install()
except Exception:  # Python would go on without a GPU, and the tests would be skipped
    traceback.print_exc()
    os._exit(1)
