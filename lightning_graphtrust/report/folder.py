"""The folder that holds a report. One process changes it at a time, and each change is all or nothing."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_graphtrust.core.files import listed_files, read_json, readable_json, sync_directory
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.report.builder import FORMAT, Report
from lightning_graphtrust.report.migration import from_format_1
from lightning_graphtrust.report.page import run_page
from lightning_graphtrust.report.settings import read_config
from lightning_graphtrust.unlearning.store import Store

_SILENT_WAIT = 2  # Seconds.
_OBSOLETE = "obsolete.json"
_OURS = re.compile(
    r"\.lock|\.unfinished|logs|store(\.key)?|report\.(json|html)|(config|certificates)\.yaml|model\.ckpt|"
    r"fixed_edges\.csv|.*\.(state|argument)\..*"
)


@dataclass(frozen=True)
class ReportFolder:
    """A change is written to ``.unfinished/``, and is committed by renaming that to ``.committed/``.

    Whoever holds the lock next moves those files into place, should the writer not live to. The report goes last, and
    an old one goes before the weights do, so that no claim ever stands beside other weights.
    """

    path: Path

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def page(self) -> Path:
        return self.path / "report.html"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def store(self) -> Path:
        return self.path / "store"

    @property
    def holds_run(self) -> bool:
        return self.config.is_file() and self.report.is_file()

    @property
    def lock(self) -> FileLock:
        return FileLock(self.path.resolve() / ".lock", mode=0o600, is_singleton=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other processes, and complete or remove what a killed one left."""
        if not (self.path.is_dir() and os.access(self.path, os.W_OK)):  # Nobody changes a read-only copy.
            require(not self._committed.exists(), f"{self.path} was copied in mid-change. Make it writable.")
            yield
            return
        lock = self.lock
        try:
            lock.acquire(timeout=_SILENT_WAIT)
        except Timeout:
            warn(f"Another command is using {self.path}. Waiting for it to end.")
            lock.acquire()
        try:
            if lock.lock_counter == 1:
                self._complete()
                remove(self._unfinished)  # It may hold a copy of the graph.
            yield
        finally:
            lock.release()

    def read(self) -> Report:
        stored = read_json(self.report, FORMAT)
        try:
            report = from_format_1(stored) if stored["format"] == 1 else Report.from_dict(stored)
        except (KeyError, TypeError, AttributeError) as error:
            raise GraphTrustError(f"{self.report} is damaged ({error!r}). Restore it from a copy.") from None
        if stored["format"] == 1 and self.config.is_file():
            report.config = read_config(self.config.read_bytes(), self.config)
        return report

    def write(self, report: Report, files: Mapping[str, bytes] | None = None, page: bool = True) -> None:
        """Commit the report with these files. One that only the old report lists, such as stale state, is deleted."""
        files = {**(files or {}), self.report.name: readable_json(report.to_dict())}
        if page:
            files[self.page.name] = run_page(report)
        with self.locked(), self.staged() as folder:
            for name, content in files.items():
                (folder / name).write_bytes(content)
            self.commit([self.page.name, *(name for name in listed_files(self.report) if name not in report.files)])

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """The place to write a change. Call :meth:`commit` inside the block, or it is dropped."""
        remove(self._unfinished)
        self._unfinished.mkdir(mode=0o700)
        try:
            yield self._unfinished
        finally:
            self._complete()  # After Ctrl-C, too.
            remove(self._unfinished)

    def commit(self, obsolete: Iterable[str]) -> bool:
        """Move the staged files into place, after deleting the ``obsolete`` ones in their order.

        Returns False, and changes nothing, if that would delete a store that holds a request.
        """
        self.keep_private()
        (self._unfinished / _OBSOLETE).write_text(json.dumps(list(obsolete)), encoding="utf-8")
        for path in self._unfinished.iterdir():
            path.chmod(0o700 if path.is_dir() else 0o600)
            if path.is_file():
                with path.open("ab") as file:
                    os.fsync(file.fileno())
        sync_directory(self._unfinished)
        self._unfinished.rename(self._committed)
        sync_directory(self.path)
        self._complete()
        return not self._unfinished.exists()

    def keep_private(self) -> None:
        """Close the folder to other users, unless it also holds files that are not ours. Those of ours are closed."""
        if all(_OURS.fullmatch(path.name) for path in self.path.iterdir()):
            with suppress(PermissionError):
                self.path.chmod(0o700)

    @property
    def has_requests(self) -> bool:
        """Whether the store has had a request or, should it be lost or rolled back, the report records one."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            if json.loads(self.report.read_bytes())["unlearning"]["requests"]:
                return True
        return any(self.store.glob("receipts/*.json")) or (self.store / "journal.json").exists()

    @property
    def _unfinished(self) -> Path:
        return self.path / ".unfinished"

    @property
    def _committed(self) -> Path:
        return self.path / ".committed"

    def _complete(self) -> None:
        """Every step can be taken again, so this may itself be cut off."""
        if not self._committed.is_dir():
            return
        if (listed := self._committed / _OBSOLETE).exists():
            names = json.loads(listed.read_bytes())
            paths = [self.path / name for name in names if not (Path(name).anchor or ".." in Path(name).parts)]
            if self.store in paths and not self._retire_store():
                self._committed.rename(self._unfinished)
                return
            for path in paths:
                remove(path)
            listed.unlink()
        last = (self.report.name, self.page.name)
        for path in sorted(self._committed.iterdir(), key=lambda path: (path.name in last, path.name == last[1])):
            path.replace(self.path / path.name)
        sync_directory(self.path)
        self._committed.rmdir()

    def _retire_store(self) -> bool:
        """False if a request has reached the old store, which must then stay. Later ones find no store to change."""
        with Store(self.store).locked() if self.store.is_dir() else nullcontext():
            if self.has_requests:
                return False
            remove(self.store if self.store.is_symlink() else self.store / "manifest.json")  # A link's target stays.
        return True


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
