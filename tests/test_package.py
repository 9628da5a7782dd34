"""The rules of the package's shape."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import dwconv

ROOT = Path(dwconv.__file__).parent
BACKENDS = ("cpu", "gpu", "reference")


def loaded_by(code):
    """Which of the heavy libraries a new process has loaded after `code`."""
    report = "import sys; print(*{'numba', 'llvmlite', 'pyopencl', 'onnx', 'tflite'} & sys.modules.keys())"
    script = f"import dwconv; ones = [[[1.0]]]; {code}; {report}"
    return set(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT.parent, text=True).split())


def imported_by(folder):
    """The parts of dwconv that any module under `folder` imports."""
    names = []
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("dwconv.")}


def test_importing_validating_and_the_reference_load_no_compiler():
    uses = "dwconv.validate('depthwise_conv2d', ones, ones); dwconv.reference.depthwise_conv2d(ones, ones)"
    assert loaded_by(f"{uses}; dwconv.DepthwiseConv2D(ones); dwconv.quantize(ones)") == set()


def test_a_backend_loads_only_its_own_compiler(compiled_backend):
    expected = {"cpu": {"numba", "llvmlite"}, "gpu": {"pyopencl"}}[compiled_backend]
    assert loaded_by(f"dwconv.{compiled_backend}.depthwise_conv2d(ones, ones)") == expected


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("core", {"core"}),
        ("runtime", {"core", "runtime"}),
        ("ops", {"core", "runtime", "ops"}),
        *((name, {"core", "runtime", "ops", name}) for name in (*BACKENDS, "graph")),
        *((f"{name}/kernels", {"core", "runtime", name}) for name in BACKENDS),
    ],
)
def test_imports_go_one_way(folder, allowed):
    assert set() < imported_by(folder) <= allowed


@pytest.mark.parametrize("name", ["dwconv", *(f"dwconv.{name}" for name in BACKENDS)])
def test_no_public_function_shares_a_name_with_a_submodule(name):
    """Importing the submodule would replace the function."""
    package = importlib.import_module(name)
    functions = {public for public in package.__all__ if callable(getattr(package, public))}
    assert "depthwise_conv2d" in functions
    assert not functions & {module.name for module in pkgutil.iter_modules(package.__path__)}
