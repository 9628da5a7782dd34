"""Other processes help to compile a model, and nothing depends on them."""

import os
import subprocess
import sys

import pytest

from dwconv.runtime.system import allowed_cpus

SCRIPT = """
import sys, numpy as np, dwconv
from dwconv.cpu.codegen import compiler, helpers
dwconv.set_num_threads(2)
ours, compile = [], compiler.COMPILER.compile
compiler.COMPILER.compile = lambda name, write: (ours.append(name), compile(name, write))[1]
if sys.argv[1] == "broken":
    helpers._PROGRAM = helpers._PROGRAM.replace("work(*kernel)", "sys.exit(1)")
else:  # The caller leaves every kernel to its helper.
    helpers.Helpers.claim = lambda self, index: not self.processes
graph, x = dwconv.graph.Graph(), np.linspace(0, 1, 32, dtype="f4").reshape(1, 2, 2, 8)
y = graph.conv2d(graph.input("x", dwconv.TensorInfo(x.shape, x.dtype)), np.ones((1, 1, 8, 8)))
results = [graph.activation(y, name) for name in ("relu", "tanh", "sqrt", "square", "abs", "logistic")]
for got, wanted in zip(graph.compile(results, "cpu")(x), graph.compile(results, "reference")(x)):
    np.testing.assert_allclose(got, wanted, 1e-5)
print(len(ours))
"""


@pytest.mark.skipif(len(allowed_cpus()) < 2, reason="one CPU gets no helper")
@pytest.mark.parametrize(("helper", "compiled_here"), [("working", 2), ("broken", 9)])
def test_a_helper(helper, compiled_here, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, helper], env=environment)
    assert int(output) == compiled_here
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
