import shutil

import pytest

from dwconv import QTensor
from dwconv.cpu.kernels import jit
from tests.cpu.processes import run
from tests.data import operands
from tests.oracle import check

COUNT_COMPILES = """
from numba.core import event

with event.install_recorder("numba:run_pass") as compiles:
    check("cpu", **operands((1, 6, 7, 16), (1, 2)))
print(len(compiles.buffer))
"""


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numba")
    assert run(COUNT_COMPILES, NUMBA_CACHE_DIR=folder) != "0"
    return folder


@pytest.fixture
def cache(filled_cache, tmp_path):
    return shutil.copytree(filled_cache, tmp_path / "numba")


def test_a_second_process_compiles_nothing(cache):
    assert run(COUNT_COMPILES, NUMBA_CACHE_DIR=cache) == "0"


@pytest.mark.parametrize("files", ["*.nbc", "*.nbi"])
def test_a_truncated_cache_is_compiled_again(cache, files):
    for path in cache.rglob(files):
        path.write_bytes(path.read_bytes()[:60])
    assert run(COUNT_COMPILES, NUMBA_CACHE_DIR=cache) != "0"
    run(COUNT_COMPILES, NUMBA_CACHE_DIR=cache)
    assert run(COUNT_COMPILES, NUMBA_CACHE_DIR=cache) == "0"


def test_no_cache_folder_is_needed():
    no_folders = "from numba.core.caching import CacheImpl; CacheImpl._locator_classes = []"
    assert run(no_folders + COUNT_COMPILES) != "0"


def test_an_edited_source_is_compiled_again(cache):
    edit = "from dwconv.cpu.kernels import jit; jit._source_digest = lambda: 'edited'"
    assert run(edit + COUNT_COMPILES, NUMBA_CACHE_DIR=cache) != "0"


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
@pytest.mark.parametrize(("layout", "channels"), [("NHWC", 37), ("NHWC", 3), ("NCHW", 3)])
def test_sizes_scales_and_zero_points_compile_nothing(layout, channels, dtype, monkeypatch):
    options = {"dtype": dtype, "layout": layout, "padding": "same"}
    check("cpu", **operands((4, 90, 90, channels), **options))
    monkeypatch.setattr(jit, "_compile", lambda *_: pytest.fail("a kernel was compiled"))
    for seed, size in enumerate([(1, 1, 1), (1, 1, 40), (3, 7, 1), (2, 33, 65), (1, 300, 17)], start=1):
        arguments = operands((*size, channels), seed=seed, **options)
        if isinstance(x := arguments["x"], QTensor):
            arguments["x"] = QTensor(x.values, x.scale * 30.0 ** (seed - 3), x.zero_point)
        check("cpu", **arguments)


def test_a_fork_during_a_compile_leaves_the_child_able_to_compile(tmp_path):
    script = """
    from dwconv.cpu.kernels import jit

    compiling, compile_now = threading.Event(), jit._compile
    jit._compile = lambda *arguments: compiling.set() or compile_now(*arguments)
    threading.Thread(target=lambda: check("cpu", **operands((1, 6, 7, 16), (1, 2)))).start()
    compiling.wait()
    if (child := os.fork()) == 0:
        check("cpu", **operands((1, 6, 7, 16), (1, 1)))
        os._exit(0)
    print(os.waitpid(child, 0)[1])
    """
    assert run(script, NUMBA_CACHE_DIR=tmp_path) == "0"
