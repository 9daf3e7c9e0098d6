"""Where a named data set's files come from: ``$GRAPHTRUST_DATA``, then the user's cache, then a download."""

import hashlib
import os
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_graphtrust.core.files import cache_folder
from lightning_graphtrust.errors import GraphTrustError, require


@dataclass(frozen=True)
class Source:
    """The files of one data set.

    Attributes:
        folder: Where they lie, relative to a data root.
        files: Each one's address. One that ends in ``.zip``, where the name does not, is an archive with the file.
        checksums: What ``checksum`` must give for a downloaded file, where that is known.
    """

    folder: str
    files: Mapping[str, str]
    checksums: Mapping[str, str] = field(default_factory=dict)


def checksum(path: Path) -> str:
    """SHA-256. That of a text file leaves out carriage returns, since the hosts have served both line endings."""
    state, is_text = hashlib.sha256(), path.suffix in (".csv", ".json", ".txt")
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            state.update(chunk.replace(b"\r", b"") if is_text else chunk)
    return state.hexdigest()


def locate(source: Source, root: str | None = None, notes: dict[str, int | str] | None = None) -> Path:
    """The folder that holds all the files. Only the cache is ever written to, and an explicit root has no fallback."""
    roots = [root] if root else [os.environ.get("GRAPHTRUST_DATA"), cache_folder()]
    folders = [Path(candidate).expanduser() / source.folder for candidate in roots if candidate]
    folder = next((folder for folder in folders if not _missing(source, folder)), folders[-1])
    if _missing(source, folder):
        origins = ", ".join(f"{name} from {url}" for name, url in _missing(source, folders[0]).items())
        advice = f"Fetch {origins}, and put the files in {folders[0]}"
        require(not root, f"The data set is not under {root}. {advice}.")
        try:
            _download(source, folder)
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise GraphTrustError(
                f"The data set is not on this machine and could not be downloaded ({error}). {advice}, or set "
                f"GRAPHTRUST_DATA to a folder that holds {source.folder}."
            ) from None
    if notes is not None and folder.is_relative_to(cache_folder()):
        notes["downloaded files"] = f"kept in the cache under {source.folder}; no deletion request edits them"
    return folder


def _missing(source: Source, folder: Path) -> dict[str, str]:
    return {name: url for name, url in source.files.items() if not (folder / name).is_file()}


def _download(source: Source, folder: Path) -> None:
    """A file gets its name only when it is whole and checked."""
    import pooch

    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / "download.partial"
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, hooks={"response": _refuse_web_page})
    with FileLock(folder / "download.lock"):
        shutil.rmtree(staging, ignore_errors=True)  # What a killed process left.
        try:
            for name, url in _missing(source, folder).items():
                if url.endswith(".zip") and not name.endswith(".zip"):
                    members = pooch.retrieve(url, None, path=staging, downloader=downloader, processor=pooch.Unzip())
                else:
                    members = [pooch.retrieve(url, None, name, staging, downloader=downloader)]
                found = [Path(member) for member in members if Path(member).name == name]
                if len(found) != 1:
                    raise OSError(f"the archive holds {len(found)} files called {name}")
                if name in source.checksums and checksum(found[0]) != source.checksums[name]:
                    raise OSError(f"{name} does not have the expected checksum, so it was discarded")
                found[0].replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _refuse_web_page(response: Any, **_: Any) -> None:
    if response.status_code == 200 and response.headers.get("Content-Type", "").startswith("text/html"):
        raise OSError(f"{response.url} answered with a web page")
