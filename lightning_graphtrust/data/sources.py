"""Where a named data set's files come from: ``$GRAPHTRUST_DATA``, then the user's cache, then a download."""

import hashlib
import http.client
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.files import write_atomically
from lightning_graphtrust.progress import progress_bar

_TIMEOUT = 20  # Seconds without an answer.


@dataclass(frozen=True)
class Source:
    """``folder`` is relative to a data root. ``sha256`` is that of all ``files`` joined in order."""

    folder: str
    files: tuple[str, ...]
    url: str
    sha256: str


def locate(source: Source, root: str | None = None) -> Path:
    """The folder that holds all the files. Only the cache is ever written to, and an explicit root has no fallback."""
    cache = user_cache_path("lightning_graphtrust")
    roots = [root] if root else [os.environ.get("GRAPHTRUST_DATA"), cache]
    folders = [Path(candidate).expanduser() / source.folder for candidate in roots if candidate]
    for folder in folders:
        if all((folder / name).is_file() for name in source.files):
            return folder
    missing = ", ".join(name for name in source.files if not (folders[0] / name).is_file())
    advice = f"Fetch {missing} from {source.url} and put them in {folders[0]}"
    require(not root, f"The data set is not under {root}. {advice}.")
    try:
        contents = [_download(f"{source.url}/{name}") for name in source.files]
    except (OSError, http.client.HTTPException) as error:
        raise GraphTrustError(
            f"The data set is not on this machine and could not be downloaded ({error}). {advice}, or set "
            f"GRAPHTRUST_DATA to a folder that holds {source.folder}."
        ) from None
    require(
        hashlib.sha256(b"".join(contents)).hexdigest() == source.sha256,
        f"The download does not have the expected checksum, so it was discarded. {advice}.",
    )
    folders[-1].mkdir(parents=True, exist_ok=True)
    for name, content in zip(source.files, contents, strict=True):
        write_atomically(folders[-1] / name, content)
    return folders[-1]


def _download(url: str) -> bytes:
    content = bytearray()
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT) as response,
        progress_bar(url.rpartition("/")[2], "B", shown=True, total=response.length, unit_scale=True) as bar,
    ):
        while chunk := response.read(2**16):
            content += chunk
            bar.update(len(chunk))
    return bytes(content)
