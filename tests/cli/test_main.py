import subprocess
import sys

import pytest

import dwconv
from dwconv.cli import main


def test_it_runs_as_a_module(pytestconfig):
    command = [sys.executable, "-m", "dwconv", "--version"]
    assert (
        subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
        == f"dwconv {dwconv.__version__}\n"
    )


@pytest.mark.parametrize("arguments", [[], ["train"], ["demo", "--backend", "tpu"]], ids=str)
def test_bad_usage_shows_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: dwconv")


def test_an_error_is_one_line(monkeypatch, capsys):
    def fail(args):
        raise dwconv.DwconvError("the build failed:\n  line 3")

    monkeypatch.setattr("dwconv.cli.info.run", fail)
    assert main(["info"]) == 1
    assert capsys.readouterr().err == "dwconv: the build failed: line 3\n"
