"""Where a named data set's files come from: ``$GRAPHTRUST_DATA``, then the user's cache, then a download."""

import hashlib
import http.client
import os
import shutil
import urllib.request
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock
from platformdirs import user_cache_path

from lightning_graphtrust.core.files import TEMPORARY_SUFFIX, sync_directory
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.errors import GraphTrustError, require

_TIMEOUT = 20  # Seconds without an answer.
_CHUNK = 2**20
_FAILURES = (OSError, EOFError, http.client.HTTPException, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Source:
    """The files of one data set.

    Attributes:
        folder: Where they lie, relative to a data root.
        files: Their names there.
        url: The address of the folder that serves them, or one address per file. An address that ends in ``.zip``
            where the file's name does not is an archive that holds the file, at any depth.
        sha256: That of all ``files`` joined in order, if known. Only downloads are held to it.
    """

    folder: str
    files: tuple[str, ...]
    url: str | tuple[str, ...]
    sha256: str | None = None

    @property
    def addresses(self) -> dict[str, str]:
        """Each file's address."""
        urls = [f"{self.url}/{name}" for name in self.files] if isinstance(self.url, str) else self.url
        return dict(zip(self.files, urls, strict=True))


def cache_folder() -> Path:
    return user_cache_path("lightning_graphtrust")


def locate(source: Source, root: str | os.PathLike[str] | None = None) -> Path:
    """The folder that holds all the files. Only the cache is ever written to, and an explicit root has no fallback."""
    roots = [root] if root else [os.environ.get("GRAPHTRUST_DATA"), cache_folder()]
    folders = [Path(candidate).expanduser() / source.folder for candidate in roots if candidate]
    for folder in folders:
        if not _missing(source, folder):
            return folder
    advice = _advice(source, folders[0])
    require(not root, f"The data set is not under {root}. {advice}.")
    try:
        _fetch(source, folders[-1])
    except _FAILURES as error:
        raise GraphTrustError(
            f"The data set is not on this machine and could not be downloaded ({error}). {advice}, or set "
            f"GRAPHTRUST_DATA to a folder that holds {source.folder}."
        ) from None
    return folders[-1]


def _missing(source: Source, folder: Path) -> list[str]:
    return [name for name in source.files if not (folder / name).is_file()]


def _is_archived(name: str, url: str) -> bool:
    return url.endswith(".zip") and not name.endswith(".zip")


def _advice(source: Source, folder: Path) -> str:
    missing = _missing(source, folder)
    if isinstance(source.url, str):
        origins = f"{', '.join(missing)} from {source.url}"
    else:
        origins = ", ".join(
            f"{name} from {'the archive ' * _is_archived(name, url)}{url}"
            for name, url in source.addresses.items()
            if name in missing
        )
    return f"Fetch {origins} and put {'it' if len(missing) == 1 else 'them'} in {folder}"


def _fetch(source: Source, folder: Path) -> None:
    """Files get their names only when all are whole and checked, so an interruption leaves none that is broken."""
    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / f"download{TEMPORARY_SUFFIX}"
    with FileLock(folder / "download.lock"):
        if not _missing(source, folder):  # Another process was faster.
            return
        shutil.rmtree(staging, ignore_errors=True)  # What a killed process left.
        staging.mkdir()
        try:
            _stage(source, staging)
            for name in source.files:
                (staging / name).replace(folder / name)
            sync_directory(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _stage(source: Source, staging: Path) -> None:
    archives: dict[str, Path] = {}
    for name, url in source.addresses.items():
        if not _is_archived(name, url):
            _download(url, staging / name)
            continue
        if url not in archives:
            archives[url] = staging / f"archive{len(archives)}"
            _download(url, archives[url])
        _extract(archives[url], staging / name)
    if source.sha256 is not None and _checksum([staging / name for name in source.files]) != source.sha256:
        raise OSError("it does not have the expected checksum, so it was discarded")


def _download(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
        if response.headers.get_content_type() == "text/html":
            raise OSError(f"{url} answered with a web page")
        announced = response.headers.get("Content-Length", "")
        size = int(announced) if announced.isdigit() else None
        written = _save(response, path, size, url.rpartition("/")[2])
    if size not in (None, written):  # Python takes a closed connection for the end of the file.
        raise OSError(f"{url} broke off after {written:,} of {size:,} bytes")


def _extract(archive: Path, path: Path) -> None:
    """The archive's own paths are never used to write, so no member can land elsewhere."""
    with zipfile.ZipFile(archive) as opened:
        members = [member for member in opened.infolist() if PurePosixPath(member.filename).name == path.name]
        if len(members) != 1:
            raise OSError(f"the archive holds {len(members)} files called {path.name}")
        with opened.open(members[0]) as stream:
            _save(stream, path, members[0].file_size, path.name)


def _save(stream: IO[bytes], path: Path, size: int | None, description: str) -> int:
    free = shutil.disk_usage(path.parent).free
    if size is not None and size > free:
        raise OSError(f"{description} needs {size:,} bytes, and the cache's disk has {free:,} free")
    with path.open("wb") as file, progress_bar(description, "B", shown=True, total=size, unit_scale=True) as bar:
        while chunk := stream.read(_CHUNK):
            bar.update(file.write(chunk))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def _checksum(paths: list[Path]) -> str:
    state = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                state.update(chunk)
    return state.hexdigest()
