"""Running a sweep's trials, and keeping the record in ``sweep.json``."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from typing_extensions import override

from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.cli.sweep_file import Parameters, SweepFile
from lightning_graphtrust.core.files import read_json, write_json
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.trainers import planned_steps
from lightning_graphtrust.report.comparison import Spend

FORMAT = 1


class Sweep:
    """Each attempt at a trial is charged in the record before it starts, so no crash can hide what it spent."""

    def __init__(self, folder: Path, file: SweepFile, settings: list[str], seed: int) -> None:
        self._folder = folder
        self._file = file
        self._settings = settings
        self._path = folder / "sweep.json"
        definition = {"method": file.method, "parameters": list(map(list, file.parameters.items()))}
        self._record: dict[str, Any] = {
            "format": FORMAT,
            "definition": definition | {"command": file.command, "settings": settings, "seed": seed},
            "trials": {},
        }
        if self._path.exists():
            stored = read_json(self._path, FORMAT)
            changed = [key for key, value in self._record["definition"].items() if stored["definition"][key] != value]
            require(
                not changed,
                f"{folder} holds a sweep with other {' and '.join(changed)}. Restore them, or use another --run_dir.",
            )
            self._record = stored
        else:
            require(
                not (any(folder.glob("trial-*")) or RunDir(folder).report.exists() or RunDir(folder).page.exists()),
                f"{folder} holds a run, a report or trials, but no sweep.json. Choose another --run_dir.",
            )

    @classmethod
    @contextmanager
    def open(cls, folder: Path, file: SweepFile, settings: list[str], seed: int) -> Iterator[Sweep]:
        require(not folder.is_file(), f"{folder} is a file. Give a folder as --run_dir.")
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # The logs show what ε does not cover.
        try:
            lock = FileLock(folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise GraphTrustError(f"Another sweep is running in {folder}. Wait for it to end.") from None
        with lock:
            yield cls(folder, file, settings, seed)

    @property
    def finished(self) -> list[str]:
        trials = self._record["trials"]
        return [name for name in trials if trials[name]["status"] == "done" and self._has_run(name)]

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "parameters": trial["parameters"], "reason": trial["reason"]}
            for name, trial in self._record["trials"].items()
            if trial["status"] == "failed"
        ]

    @property
    def discarded(self) -> list[Spend]:
        """What was charged for the attempts that left no run. A finished run has its own ledger."""
        finished, trials = self.finished, self._record["trials"]
        return [spend for name in trials for spend in trials[name]["attempts"][: -1 if name in finished else None]]

    def run(self, trials: Sequence[Parameters], retry_failed: bool) -> None:
        for number, parameters in enumerate(trials, 1):
            name = f"trial-{number:03}"
            trial = self._record["trials"].setdefault(name, {"parameters": parameters, "status": None, "attempts": []})
            if name in self.finished or (trial["status"] == "failed" and not retry_failed):
                continue
            shown = " ".join(f"{key}={value}" for key, value in parameters.items())
            print(f"Trial {number} of {len(trials)}: {shown}", file=sys.stderr, flush=True)
            reason = self._attempt(name, trial)
            self._save(trial, status="failed" if reason else "done", reason=reason)

    def _attempt(self, name: str, trial: dict[str, Any]) -> str | None:
        """Returns why it failed, in words that quote no data."""
        arguments = self._file.arguments(trial["parameters"], self._settings)
        try:
            spend = planned_spend(arguments)
        except GraphTrustError as error:
            print(f"  refused: {error}", file=sys.stderr)
            return f"Refused before training. {error}"
        self._save(trial, status="started", attempts=[*trial["attempts"], spend])
        log = self._folder / f"{name}.log"
        if status := run_trial([*arguments, "--run_dir", str(self._folder / name), "--overwrite"], log):
            last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
            print(f"  failed: {last_line}", file=sys.stderr)
            return f"It ended with status {status}. See {log.name}."
        return None if self._has_run(name) else f"It wrote no run. See {log.name}."

    def _has_run(self, name: str) -> bool:
        return RunDir(self._folder / name).report.is_file()

    def _save(self, trial: dict[str, Any], **changes: Any) -> None:
        trial.update(changes)
        write_json(self._path, self._record)


def run_trial(arguments: list[str], log: Path) -> int:
    """In a process of its own, which may crash, run out of memory or start others. W&B needs no account offline."""
    environment = {"WANDB_MODE": "offline", "PYTHONUTF8": "1", **os.environ}
    with log.open("ab") as output:
        command = [sys.executable, "-m", "lightning_graphtrust", "fit", *arguments]
        return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)


def planned_spend(arguments: list[str]) -> Spend:
    """The most that a fit with these arguments can spend."""
    cli = _WithoutData(arguments)
    if cli.privacy is None:
        return None
    mechanism = cli.privacy.mechanism
    ledger = mechanism.events(planned_steps(cli.config.trainer, "A private trial"))
    return {"ledger": ledger.to_list(), "delta": mechanism.delta}


class _WithoutData(GraphTrustCLI):
    @override
    def _fill_sizes(self) -> None:
        return None
