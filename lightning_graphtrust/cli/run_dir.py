"""The files of a run directory."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from lightning_graphtrust.core.files import numbered_folder
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.store import Store

_RESULTS = ("store", "store.key", "model.ckpt", "fixed_edges.csv", "config.yaml", "report.html", "report.json")


@dataclass(frozen=True)
class RunDir:
    """No file in it names its own location, so it can be moved."""

    path: Path

    @classmethod
    def numbered(cls) -> RunDir:
        """A new folder under ``runs/``."""
        return cls(numbered_folder(Path("runs")))

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    @property
    def page(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoint(self) -> Path:
        return self.path / "model.ckpt"

    @property
    def fixed_edges(self) -> Path:
        return self.path / "fixed_edges.csv"

    @property
    def store(self) -> Path:
        return self.path / "store"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def require_run(self) -> None:
        require(
            self.config.is_file() and self.report.is_file(),
            f"{self.path} holds no run: it lacks config.yaml or report.json. Give the --run_dir of `graphtrust fit`.",
        )

    def share(self, ranks: Ranks) -> None:
        """Copy rank 0's run, without its store, into the scratch folder that each other rank has as its own."""
        files = {}
        with ranks.together():
            if ranks.leads:
                self.require_run()
                wanted = (self.config, self.report, self.checkpoint) if ranks.size > 1 else ()
                files = {path.name: path.read_bytes() for path in wanted if path.exists()}
        for name, content in ranks.broadcast(files).items():
            if not ranks.leads:
                self.path.mkdir(exist_ok=True)
                (self.path / name).write_bytes(content)

    @contextmanager
    def staging(self, overwrite: bool) -> Iterator[RunDir]:
        """Yield a place to write a new run. It replaces the old one only if the block ends without an error."""
        require(not self.path.is_file(), f"{self.path} is a file. Give a folder as --run_dir.")
        present = ", ".join(name for name in _RESULTS if (self.path / name).exists())
        require(
            not present or self.report.is_file(),
            f"{self.path} holds {present}, but not from a finished run. Choose another --run_dir.",
        )
        require(
            not present or overwrite, f"{self.path} already holds a run. Choose another --run_dir, or pass --overwrite."
        )
        self._refuse_requests()
        old_logs = list(self.logs.glob("version_*")) if present else []
        self.remove_unfinished()
        staged = RunDir(self.path / ".unfinished")
        staged.path.mkdir(parents=True)
        try:
            try:
                yield staged
            except Exception:
                self._refuse_requests()  # A request deletes the unfinished fit, which is then the cause.
                raise
            with Store(self.store).locked() if self.store.is_dir() else nullcontext():
                self._refuse_requests()  # One may have come in during the fit.
                # Whoever waits for the lock then finds no store to change. What a link points to is not ours.
                _remove(self.store if self.store.is_symlink() else self.store / "manifest.json")
            for path in (*old_logs, *(self.path / name for name in _RESULTS)):
                _remove(path)
            for name in _RESULTS:
                if (staged.path / name).exists():
                    (staged.path / name).rename(self.path / name)
        finally:
            self.remove_unfinished()
            with suppress(OSError):
                self.path.rmdir()  # Only if a failed fit left it empty.

    def remove_unfinished(self) -> None:
        """What a killed fit left behind, which may include a copy of the graph."""
        _remove(self.path / ".unfinished")

    def _refuse_requests(self) -> None:
        require(
            not any(self.store.glob("receipts/*")) and not (self.store / "journal.json").exists(),
            f"{self.path} holds deletion requests. A new fit would lose their receipts and could bring the data back. "
            "Remove that data from the source, and choose another --run_dir.",
        )


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
