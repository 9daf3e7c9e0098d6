"""The files of a run directory. Nothing here imports torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from lightning_graphtrust.core.files import file_digest, listed_files, numbered_folder
from lightning_graphtrust.errors import require
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.folder import ReportFolder
from lightning_graphtrust.report.settings import read_config

# An old run goes in this order: its claims first.
_RESULTS = (
    "report.html",
    "report.json",
    "store",
    "store.key",
    "model.ckpt",
    "fixed_edges.csv",
    "config.yaml",
    "certificates.yaml",
)


class RunDir(ReportFolder):
    """No file in it names its own location, so it can be moved."""

    @classmethod
    def numbered(cls) -> RunDir:
        """A new folder under ``runs/``."""
        return cls(numbered_folder(Path("runs")))

    @property
    def checkpoint(self) -> Path:
        return self.path / "model.ckpt"

    @property
    def certificates(self) -> Path:
        """The arguments with which each certificate last ran."""
        return self.path / "certificates.yaml"

    @property
    def fixed_edges(self) -> Path:
        return self.path / "fixed_edges.csv"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def require_run(self) -> None:
        require(
            self.holds_run,
            f"{self.path} holds no run: it lacks config.yaml or report.json. Give the --run_dir of `graphtrust fit`.",
        )

    def checked_report(self) -> Report:
        """The report, unless a file or a setting that its claims rest on has changed."""
        self.require_run()
        report = self.read()
        for name, recorded in report.files.items():
            path = self.path / name
            require(
                path.is_file() and file_digest(path) == recorded,
                f"{path} is missing, damaged or replaced, so what report.json claims of this run would not hold. "
                "Restore it from a copy. To go on from other weights, start a run with `fit --ckpt_path`.",
            )
        config = read_config(self.config.read_bytes(), self.config)
        trained = ("model", *(claim.key for claim in report.of("privacy", "unlearning")))
        for key, value in report.config.items():
            require(
                key.partition(".")[0] not in trained or key.endswith("class_path") or config.get(key) == value,
                f"{self.config} has changed since the fit, when {key} was {value!r}. Change it back, or fit again.",
            )
        return report

    def visited(self) -> AbstractContextManager[None]:
        """Hold the lock, but leave no lock file in a folder that is not a run's."""
        return self.locked() if self.config.exists() or (self.path / ".lock").exists() else nullcontext()

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """Create the folder for its owner alone, and hold its lock. A fit that leaves nothing leaves no folder."""
        require(not self.path.is_file(), f"{self.path} is a file. Give a folder as --run_dir.")
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self.locked():
            try:
                yield
            finally:
                if (names := [path.name for path in self.path.iterdir()]) == [".lock"]:
                    with suppress(OSError):
                        (self.path / names[0]).unlink()
                        self.path.rmdir()

    @contextmanager
    def staging(self, overwrite: bool) -> Iterator[RunDir]:
        """Yield a place to write a new run. It replaces the old one only if the block ends without an error."""
        with self.locked():
            present = ", ".join(name for name in _RESULTS if (self.path / name).exists())
            require(
                not present or self.holds_run,
                f"{self.path} holds {present}, but not from a finished run. Choose another --run_dir.",
            )
            require(
                not present or overwrite,
                f"{self.path} already holds a run. Choose another --run_dir, or pass --overwrite.",
            )
            self._refuse_requests()
            logs = [str(path.relative_to(self.path)) for path in self.logs.glob("version_*")]
            obsolete = [*_RESULTS, *listed_files(self.report), *logs]
            self.logs.mkdir(mode=0o700, exist_ok=True)
            try:
                with self.staged() as folder:
                    yield RunDir(folder)
                    self._refuse_requests()  # One may have come from Python during the fit.
                    replaced = self.commit(obsolete if present else ())
                require(replaced, f"A deletion request reached {self.path} during the fit, so the old run stays.")
            except OSError:
                self._refuse_requests()  # A request deletes the unfinished fit, which is then the cause.
                raise
            finally:
                with suppress(OSError):
                    self.logs.rmdir()  # Only if no logger has used it.

    def _refuse_requests(self) -> None:
        require(
            not self.has_requests,
            f"{self.path} holds deletion requests. A new fit would lose their receipts and could bring the data back. "
            "Fit from its config.yaml into another --run_dir, which keeps them.",
        )
