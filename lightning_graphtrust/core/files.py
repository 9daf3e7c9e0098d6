"""Durable writes and versioned JSON, shared by every stored format."""

import hashlib
import json
import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from lightning_graphtrust.errors import GraphTrustError, require

TEMPORARY_SUFFIX = ".partial"
STATE_SUFFIX = ".state.safetensors"  # After its key, the file of a guarantee's own state.


def cache_folder() -> Path:
    return user_cache_path("lightning_graphtrust")


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """After a crash, ``path`` holds its old content or the new one in full."""
    temporary = path.with_name(path.name + TEMPORARY_SUFFIX)
    temporary.unlink(missing_ok=True)
    with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    if os.name != "posix":  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def numbered_folder(parent: Path) -> Path:
    """Create the first of ``parent/1``, ``parent/2``, ... that does not exist."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (parent / str(number)).mkdir()
            break
    return parent / str(number)


def canonical_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=_plain).encode()


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    if getattr(value, "shape", None) != ():
        raise TypeError(f"a {type(value).__name__} is not a JSON value")
    return value.item()


def readable_json(value: dict[str, Any]) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def write_json(path: Path, value: dict[str, Any]) -> None:
    write_atomically(path, readable_json(value))


def file_digest(path: Path) -> str:
    """The SHA-256 that ``sha256sum`` prints."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def listed_files(path: Path) -> list[str]:
    """The files beside it that a report or a schema names as its own. A missing or damaged one names none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return [name for name in json.loads(path.read_bytes())["files"] if name == Path(name).name != ".."]
    return []


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a JSON object whose ``format`` lies between 1 and ``newest_format``. The caller migrates an older one."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise GraphTrustError(f"{path} is missing. Restore it from a copy.") from None
    except ValueError as error:
        raise GraphTrustError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    require(isinstance(value, dict) and "format" in value, f"{path} has no format version, so it is not ours.")
    require(
        value["format"] in range(1, newest_format + 1),
        f"{path} has format {value['format']!r}, and this release reads up to format {newest_format}. "
        "Upgrade lightning_graphtrust.",
    )
    return dict(value)
