"""Keeping a run's deletions and corrections in a new fit from its ``config.yaml``."""

from itertools import pairwise
from pathlib import Path

from lightning_graphtrust.cli.configs import sections_with
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.learners import inheritance_from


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
        not chosen or _adds_nothing(Path(chosen), run, cli),
        f"forgotten_in names {chosen}, but this config is of {run.path}, which may lack some of its requests. Repeat "
        "those there, and fit with --unlearning.forgotten_in null.",
    )
    cli.unlearning.forgotten_in = run.path


def _adds_nothing(other: Path, run: RunDir, cli: GraphTrustCLI) -> bool:
    """Whether it is the run itself, or has had no request since the run took over its deletions."""
    if other.resolve() in (run.path.resolve(), run.store.resolve()):
        return True
    try:
        inherited, receipts = inheritance_from(other, is_corrected=True), run.read()["unlearning"]["receipts"]
    except GraphTrustError:  # A store that the run took over from may have been deleted since.
        own = sections_with("forgotten_in", cli.parser.parse_args(["--config", str(run.config)]))
        if any(each.forgotten_in and Path(each.forgotten_in) == other for each in own):
            return True
        raise
    if inherited is None:
        return True
    return bool(receipts) and inherited.history[-1].get("signature", "pending") == receipts[0]["previous"]


def _has_deletions(run: RunDir) -> bool:
    """Also if the store may be ahead of the report, since a request was cut off."""
    recorded = (run.read()["unlearning"] or {}).get("receipts", ())
    is_ahead = (run.store / "journal.json").exists() or len(list(run.store.glob("receipts/*.json"))) > len(recorded)
    return is_ahead or any(receipt["kind"] != "repartition" for receipt in recorded)
