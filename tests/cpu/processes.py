"""Runs a script in a new Python process, for what a process can do only once."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_PRELUDE = """
import os, threading, time
import numpy as np
import dwconv
from tests.data import operands
from tests.oracle import check
"""


def run(script, first_on_path=None, **environment):
    """What the script prints. It must succeed."""
    path = f"import sys; sys.path.insert(0, {str(first_on_path)!r})" if first_on_path else ""
    finished = subprocess.run(
        [sys.executable, "-c", path + _PRELUDE + textwrap.dedent(script)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()
