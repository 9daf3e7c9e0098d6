"""The arguments with which a run's certificates last ran. They may hold ids, so the report does not have them."""

from pathlib import Path
from typing import Any

import yaml

from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.migration import certificate_arguments


def recall(run_dir: RunDir, report: Report) -> dict[str, Any]:
    """A config, with a key for each certificate that has run."""
    stored = _stored(run_dir)
    for key, entry in stored.items():
        entry["init_args"] |= {name: str(run_dir.path / file) for name, file in entry.pop("files").items()}
        stored[key] = entry if "class_path" in entry else entry["init_args"]
    older = (key for key in report["certificates"] or () if key not in stored)
    return stored | {key: certificate_arguments(key, report, run_dir.fixed_edges) for key in older}


def remember(run_dir: RunDir, config: dict[str, Any], results: dict[str, Any]) -> dict[str, bytes]:
    """The files to commit with these results. A file that an argument names is copied, since it may move or change."""
    stored, files = _stored(run_dir), {}
    for key, result in results.items():
        settings = result.to_dict()["settings"]
        entry = {"init_args": {}, **(config.get(key) or {}), "files": {}}
        for name, value in settings.items():
            if isinstance(value, str) and (path := Path(value)).is_absolute() and path.is_file():
                copy = f"{key}.{name}.argument.{path.name.rpartition('.argument.')[2]}"
                files[copy], entry["files"][name], entry["init_args"][name] = path.read_bytes(), copy, None
            elif not config.get(key):  # It came from the Trainer's list of callbacks, or ran with its defaults.
                entry["init_args"][name] = value
        stored[key] = entry
    return files | {run_dir.certificates.name: yaml.safe_dump(stored).encode()}


def _stored(run_dir: RunDir) -> dict[str, Any]:
    return yaml.safe_load(run_dir.certificates.read_bytes()) if run_dir.certificates.is_file() else {}
