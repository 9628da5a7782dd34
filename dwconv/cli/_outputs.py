"""Guards on what a command prints, and on where it writes."""

import tempfile
from pathlib import Path

from dwconv.core.errors import ArgumentValueError


def printable(text: str) -> str:
    """Names and labels come from files, and must not break a table or steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def empty_folder(path: Path) -> Path:
    """Checks, before any long work, that results can go there. It leaves nothing behind."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ArgumentValueError(
            f"--out must be a new or empty folder, so that nothing is overwritten; got {path}"
        )
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, [path, *path.absolute().parents]))).close()
    except OSError as error:
        raise ArgumentValueError(
            f"--out must be a folder that can be written; {path}: {error.strerror}"
        ) from error
    return path
