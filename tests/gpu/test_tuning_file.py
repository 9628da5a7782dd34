import json
import warnings
from pathlib import Path

import pytest

from dwconv.gpu.kernels.depthwise.tile import Tile
from dwconv.gpu.tuning import tuning_file
from tests.gpu.devices import checked_kernel, device_of, new_queue, plain

VERSION_1 = Path(__file__).with_name("tuning-v1.json").read_text(encoding="utf-8")
"""As the first release wrote it. Every later release must read it."""
TUNED = "sliding_nhwc_3x3_c2w3h2"

UNUSABLE = {
    "empty": ("", "Expecting value"),
    "cut short": (VERSION_1[:200], "line"),
    "a list": ("[1]", "list where an object belongs"),
    "another program's": ('{"name": "mine"}', "its format is not"),
    "a later version": (VERSION_1.replace('"version": 1', '"version": 2'), "its version is 2"),
    "an unknown kernel": (VERSION_1.replace("sliding", "gliding"), "is not a tile"),
    "a size as text": (VERSION_1.replace('"rows": 2', '"rows": "2"'), "is not a tile"),
    "a field missing": (VERSION_1.replace('"rows": 2,', ""), "is not a tile"),
    "nested deeply": ("[" * 100_000, "recursion"),
}


@pytest.fixture(scope="module")
def queue():
    queue = new_queue()
    device_of(queue).name, device_of(queue).driver = "Example GPU", "1.0"
    return queue


def kernel(queue, **options):
    return checked_kernel(queue, plain(**options)[2])


def test_a_version_1_file_is_used(queue, tuning_path):
    tuning_path.write_text(VERSION_1)
    assert kernel(queue) == TUNED
    assert kernel(queue, dtype="uint8", layout="NCHW") == "planar_nchw_3x3_c1w2h3"
    assert kernel(queue, shape=(1, 6, 7, 8)) != TUNED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_used(queue, tuning_path, encoding):
    tuning_path.write_text(VERSION_1, encoding, newline="\r\n")
    assert kernel(queue) == TUNED


def test_no_file_is_no_warning(queue):
    with warnings.catch_warnings(action="error"):
        assert kernel(queue) != TUNED


@pytest.mark.parametrize(("text", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_file_gives_a_warning_and_is_never_overwritten(queue, device, tuning_path, text, cause):
    tuning_path.write_text(text)
    with pytest.warns(UserWarning, match=f"tuning.json is not a usable tuning file .*{cause}"):
        assert kernel(queue) != TUNED
    with pytest.raises(ValueError, match=f"{cause}.*left as it is"):
        tuning_file.save(tuning_path, device, {})
    assert tuning_path.read_text() == text


@pytest.mark.parametrize("other", ["Other GPU, driver 1.0", "Example GPU, driver 0.9"])
def test_a_file_for_another_device_or_driver_gives_a_warning(queue, tuning_path, other):
    tuning_path.write_text(VERSION_1.replace("Example GPU, driver 1.0", other))
    with pytest.warns(UserWarning, match=f"was tuned for {other}, not for Example GPU, driver 1.0"):
        assert kernel(queue) != TUNED


@pytest.mark.parametrize("size", [0, -1, 10**12])
@pytest.mark.parametrize("field", ["lanes", "columns", "rows", "ahead", "group"])
def test_a_tile_that_cannot_run_gives_a_warning(queue, tuning_path, field, size):
    document = json.loads(VERSION_1)
    next(iter(document["devices"]["Example GPU, driver 1.0"].values()))[field] = size
    tuning_path.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="does not suit"):
        assert kernel(queue) != TUNED


def test_saving_keeps_the_other_entries_and_the_format(device, tuning_path):
    stored = VERSION_1.replace("Example", "Other")
    tuning_path.write_text(stored)
    tuning_file.save(tuning_path, device, {"first": Tile("general")})
    tuning_file.save(tuning_path, device, {"second": Tile("staged")})
    assert tuning_file.current(device).by_id == {"first": Tile("general"), "second": Tile("staged")}
    document = json.loads(tuning_path.read_text())
    del document["devices"]["Example GPU, driver 1.0"]
    assert document == json.loads(stored)


def test_a_failed_save_leaves_the_old_file_whole(device, tuning_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    tuning_path.write_text(VERSION_1)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(ValueError, match="cannot be written: No space left"):
        tuning_file.save(tuning_path, device, {"new": Tile("general")})
    assert tuning_path.read_text() == VERSION_1
    assert list(tuning_path.parent.iterdir()) == [tuning_path]
