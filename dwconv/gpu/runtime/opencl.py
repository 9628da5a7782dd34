"""PyOpenCL, imported so that it also works under a read-only home folder."""

import atexit
import importlib
import os
import shutil
import tempfile
import warnings
from typing import Any

from platformdirs import user_cache_path

from dwconv.core.errors import BackendUnavailableError


def _can_cache() -> bool:
    try:
        tempfile.TemporaryFile(dir=user_cache_path(ensure_exists=True)).close()
    except OSError:
        return False
    return True


def _load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except Exception as error:  # A build for another NumPy or OpenCL library fails in many ways.
        raise BackendUnavailableError(
            f"PyOpenCL does not load ({error}): run `pip install --force-reinstall pyopencl`"
        ) from error


if not _can_cache():
    # Without these PyOpenCL raises OSError, and PoCL offers no device.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    if "POCL_CACHE_DIR" not in os.environ:
        os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="dwconv-pocl-")
        atexit.register(shutil.rmtree, os.environ["POCL_CACHE_DIR"], ignore_errors=True)

# The loader in PyOpenCL 2026.1's wheel takes an empty list for one driver, and writes past its table.
if os.environ.get("OCL_ICD_FILENAMES") == "":
    del os.environ["OCL_ICD_FILENAMES"]

cl = _load("pyopencl")
cl_array = _load("pyopencl.array")
cl_tools = _load("pyopencl.tools")

# The public `set_arg` tries every other kind of argument before bytes, which takes longer than a launch.
set_bytes = getattr(cl.Kernel, "_set_arg_buf", cl.Kernel.set_arg)
# In PyOpenCL 2024 the public `set_arg` refuses None.
set_null = getattr(cl.Kernel, "_set_arg_null", lambda kernel, index: kernel.set_arg(index, None))


def build(context: Any, device: Any, text: str, *options: str) -> Any:
    # NVIDIA's and Intel's drivers leave a remark in every build log, which PyOpenCL turns into a warning.
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return cl.Program(context, text).build(["-cl-std=CL1.2", "-w", *options], [device])
