"""Keeping reports in step with a store, whichever process makes a request."""

import os
from pathlib import Path
from typing import Any

from lightning_graphtrust.core.files import read_json, write_json
from lightning_graphtrust.report.builder import FORMAT
from lightning_graphtrust.report.folder import ReportFolder

_LIST = "reports.json"


def enrol(store: Path, folder: Path) -> None:
    """Note in the store that the report in ``folder`` describes it. The two can then be moved together."""
    store, folder = store.resolve(), folder.resolve()
    entry = {"report": os.path.relpath(folder, store), "store": os.path.relpath(store, folder)}
    if entry not in (entries := _entries(store)) and os.access(store, os.W_OK):
        write_json(store / _LIST, {"format": FORMAT, "reports": [*entries, entry]})


def update_reports(unlearning: Any) -> None:
    """Bring the reports of a ``ShardedUnlearning``'s store up to date. Call it without the store's lock.

    Raises:
        GraphTrustError: If the store was rolled back behind one of them.
    """
    store = Path(unlearning.store)
    run = ReportFolder(store.parent)
    folders = [run] if run.store == store and run.holds_run else []
    for entry in _entries(store):
        folder = ReportFolder((store / entry["report"]).resolve())
        if (folder.path / entry["store"]).resolve() == store.resolve():  # A copy of the store speaks for no report.
            folders.append(folder)
    for folder in folders:
        # A command of this process that holds the lock writes its report itself.
        if not folder.lock.is_locked and _update(folder, unlearning, write=False):
            with folder.locked():
                _update(folder, unlearning, write=os.access(folder.path, os.W_OK))


def _update(folder: ReportFolder, unlearning: Any, write: bool) -> bool:
    """Whether the report was behind. It is read before the store, so that it cannot seem to be ahead."""
    if not folder.report.is_file():
        return False
    report = folder.read()
    recorded, present = report["unlearning"], unlearning.result.to_dict()
    if not recorded or (not folder.holds_run and recorded.get("store_id") != present["store_id"]):
        return False  # The folder has been taken for another model.
    report.follow_store(unlearning)
    is_behind = (
        recorded["requests"] != present["requests"] or recorded.get("state", present["state"]) != present["state"]
    )
    if is_behind and write:
        folder.write(report)
    return is_behind


def _entries(store: Path) -> list[dict[str, str]]:
    return read_json(store / _LIST, FORMAT)["reports"] if (store / _LIST).is_file() else []
