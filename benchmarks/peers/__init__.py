"""Other runtimes, each given a 2-D case as a model of one operator.

Each module has `paths(case, threads)`, which yields every way to run the case that may be its fastest.
"""

import os
import sys

# Both report to their makers when imported, OpenVINO from its model converter, which is not needed here.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
