"""The tuner's results on disk: JSON, by device and driver, then by configuration."""

import json
import os
import tempfile
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from dwconv.core.errors import ArgumentValueError
from dwconv.gpu.kernels.depthwise.tile import FAMILIES, Tile
from dwconv.gpu.runtime.device import Device

FORMAT = "dwconv-tuning"
VERSION = 1

_Devices = dict[str, dict[str, Tile]]
_UNUSABLE = (OSError, ValueError, RecursionError)


@dataclass(frozen=True, eq=False)
class Tiles:
    path: Path
    by_id: dict[str, Tile]


def location() -> Path:
    return _location(os.environ.get("DWCONV_TUNING_FILE"))


def current(device: Device) -> Tiles:
    """The device's tiles. A process reads the file once, and again after it has saved to it."""
    return _tiles(location(), _key(device))


def save(path: Path, device: Device, tiles: dict[str, Tile]) -> None:
    """Add to the file. Readers see the old file or the new one, never a part."""
    try:
        devices = _read(path)
    except _UNUSABLE as error:
        raise ArgumentValueError(
            f"{path} is not a usable tuning file ({error}), and is left as it is: delete it or name another"
        ) from error
    devices.setdefault(_key(device), {}).update(tiles)
    entries = {key: {name: tile._asdict() for name, tile in found.items()} for key, found in devices.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, "devices": entries}, indent=1, sort_keys=True)
    try:
        _replace(path.resolve(), text + "\n")
    except OSError as error:
        raise ArgumentValueError(f"the tuning file {path} cannot be written: {error}") from error
    _tiles.cache_clear()


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


@lru_cache(maxsize=8)
def _location(chosen: str | None) -> Path:
    return Path(chosen) if chosen else user_cache_path("dwconv") / "tuning.json"


def _key(device: Device) -> str:
    return f"{device.name}, driver {device.driver}"


@lru_cache(maxsize=16)
def _tiles(path: Path, key: str) -> Tiles:
    try:
        devices = _read(path)
    except _UNUSABLE as error:
        warnings.warn(
            f"{path} is not a usable tuning file ({error}), so the default tiles are used", stacklevel=2
        )
        devices = {}
    if devices and key not in devices:
        warnings.warn(
            f"{path} was tuned for {' and '.join(devices)}, not for {key}, so the default tiles are used: "
            "run `dwconv tune` or delete the file",
            stacklevel=2,
        )
    return Tiles(path, devices.get(key, {}))


def _read(path: Path) -> _Devices:
    try:
        # From bytes, json finds the encoding and skips a byte order mark.
        return _parse(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _parse(document: Any) -> _Devices:
    if _mapping(document).get("format") != FORMAT:
        raise ValueError(f"its format is not {FORMAT!r}")
    if document.get("version") != VERSION:
        raise ValueError(f"its version is {document.get('version')!r}, and this dwconv reads {VERSION}")
    return {
        key: {name: _tile(name, fields) for name, fields in _mapping(found).items()}
        for key, found in _mapping(document.get("devices")).items()
    }


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"it has {type(value).__name__} where an object belongs")
    return value


def _tile(name: str, fields: Any) -> Tile:
    if set(_mapping(fields)) == set(Tile._fields):
        tile = Tile(**fields)
        if tile.family in FAMILIES and all(type(size) is int for size in tile[1:]):
            return tile
    raise ValueError(f"the entry for {name!r} is not a tile")
