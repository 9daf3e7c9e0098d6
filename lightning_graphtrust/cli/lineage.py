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
    run = earlier[0]
    if cli.unlearning.forgotten_in:
        _require_nothing_further(Path(cli.unlearning.forgotten_in), run, cli)
    cli.unlearning.forgotten_in = run.path
    for section in sections_with("forgotten_in", cli.config):  # So that a fit from the new run checks the right store.
        section.forgotten_in = _lasting_name(run.path)


def _lasting_name(path: Path) -> str:
    """A link to a run, or ``.``, soon means another run. The rest stays as given, so that a copy checks its own."""
    while path.is_symlink():
        path = path.parent / path.readlink()
    if path.name in ("", ".."):
        path = path / ".." / path.resolve().name
    return str(path) if path.parent.parts else f"./{path}"  # A bare name such as null would be read as a value.


def _require_nothing_further(other: Path, run: RunDir, cli: GraphTrustCLI) -> None:
    """The new fit follows ``run`` alone, so the store that forgotten_in names must have no request that it lacks."""
    saved = sections_with("forgotten_in", cli.parse(["--config", str(run.config)]))
    # A saved name means the store that the run took over from, whatever has that name by now.
    is_saved = any(each.forgotten_in and Path(each.forgotten_in) == other for each in saved)
    if not is_saved and other.resolve() in (run.path.resolve(), run.store.resolve()):
        return
    setting = "the flag --unlearning.forgotten_in" if cli.config.unlearning else "the config's forgotten_in"
    try:
        inherited = inheritance_from(other, is_corrected=True)
    except GraphTrustError as error:  # A deleted store looks like one that was moved, and has had requests.
        raise GraphTrustError(
            f"forgotten_in names {other}, which cannot be read and may have requests that {run.path} lacks. {error} "
            f"If it has moved, set {setting} to its place. If it is gone, set that to null, which keeps the deletions "
            f"of {run.path}."
        ) from error
    receipts = run.read()["unlearning"]["receipts"]
    first = receipts[0] if receipts else {}
    if inherited is None:
        adds_nothing = not (is_saved and first.get("kind") == "refit")
    else:
        adds_nothing = inherited.history[-1].get("signature", "pending") == first.get("previous")
    require(
        adds_nothing,
        f"forgotten_in names {other}, but this config is of {run.path}, which may lack some of the requests to the "
        f"store that has or had that name. If that store has moved, set {setting} to its place. Otherwise repeat its "
        f"requests in {run.path}, and set that to null.",
    )


def _has_deletions(run: RunDir) -> bool:
    """Also if the store may be ahead of the report, since a request was cut off."""
    recorded = (run.read()["unlearning"] or {}).get("receipts", ())
    is_ahead = (run.store / "journal.json").exists() or len(list(run.store.glob("receipts/*.json"))) > len(recorded)
    return is_ahead or any(receipt["kind"] != "repartition" for receipt in recorded)
