"""Keeping a run's deletions and corrections in a new fit from its ``config.yaml``."""

from itertools import pairwise
from pathlib import Path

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
    run, chosen = earlier[0], cli.unlearning.forgotten_in
    require(
        not chosen or Path(chosen).resolve() in (run.path.resolve(), run.store.resolve()),
        f"forgotten_in names another store, but this config is of {run.path}, whose deletions would be undone. Leave "
        "it unset, and give the config of the latest run.",
    )
    cli.unlearning.forgotten_in = run.path


def _has_deletions(run: RunDir) -> bool:
    """Also if the store may be ahead of the report, since a request was cut off."""
    recorded = (run.read()["unlearning"] or {}).get("receipts", ())
    is_ahead = (run.store / "journal.json").exists() or len(list(run.store.glob("receipts/*.json"))) > len(recorded)
    return is_ahead or any(receipt["kind"] != "repartition" for receipt in recorded)
