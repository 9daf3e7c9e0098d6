"""Keeping a run's deletions and corrections in a new fit from its ``config.yaml``."""

from itertools import pairwise
from pathlib import Path

import yaml

from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.errors import require


def inherit_deletions(cli: GraphTrustCLI, settings: list[str]) -> None:
    """The source may still hold what that run has forgotten, and the new fit must not bring it back."""
    words = [part for word in settings for part in (word.split("=", 1) if word.startswith("-") else [word])]
    files = (Path(name) for flag, name in pairwise(words) if flag in ("-c", "--config"))
    paths = (path for file in files for path in (file.resolve(), file) if path.name == "config.yaml")
    runs = {path.parent.resolve(): RunDir(path.parent) for path in paths}
    earlier = [run for run in runs.values() if run.holds_run and _has_deletions(run)]
    if not earlier:
        return
    require(len(earlier) == 1, "These configs are of several runs with deletions. Give one of them.")
    require(
        cli.unlearning,
        f"{earlier[0].path} has forgotten or updated data, which a fit without unlearning would undo. Leave unlearning "
        "on, or make those changes in the source and fit from a copy of the config.",
    )
    require(
        not _names_another_store(cli, earlier[0]),
        f"forgotten_in names another store, but this config is of {earlier[0].path}, whose deletions would be undone. "
        "Leave it unset, and give the config of the latest run.",
    )
    cli.unlearning.forgotten_in = earlier[0].path
    # The config may hold this declaration from the run's own fit, which came before its corrections.
    cli.unlearning.source_is_corrected &= any(word.endswith(".source_is_corrected") for word in words)


def _names_another_store(cli: GraphTrustCLI, run: RunDir) -> bool:
    """Whether a flag or a further config has set ``forgotten_in`` to anything but this run, or what it set itself."""
    chosen = cli.config.get("unlearning.init_args.forgotten_in")
    own = (yaml.safe_load(run.config.read_bytes()).get("unlearning") or {}).get("init_args", {})
    known = (run.path, run.store, own.get("forgotten_in") or run.path)
    return bool(chosen) and all(Path(chosen).resolve() != Path(path).resolve() for path in known)


def _has_deletions(run: RunDir) -> bool:
    """Also if the store may be ahead of the report, since a request was cut off."""
    recorded = (run.read()["unlearning"] or {}).get("receipts", ())
    is_ahead = (run.store / "journal.json").exists() or len(list(run.store.glob("receipts/*.json"))) > len(recorded)
    return is_ahead or any(receipt["kind"] != "repartition" for receipt in recorded)
