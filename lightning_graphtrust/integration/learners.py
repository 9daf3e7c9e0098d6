"""Which learner keeps a store up to date, and what a fit gives it. A method without shards is a row here."""

from pathlib import Path

from lightning.pytorch import LightningModule

from lightning_graphtrust.core.files import numbered_folder
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.class_sums import ClassSumsLearner
from lightning_graphtrust.integration.ridge import RidgeLearner
from lightning_graphtrust.integration.shards.setup import restore_shards
from lightning_graphtrust.integration.solved import SolvedLearner
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.report.folder import ReportFolder
from lightning_graphtrust.unlearning.inheritance import Inheritance
from lightning_graphtrust.unlearning.learner import Blueprint, Learner
from lightning_graphtrust.unlearning.store import Store

_SOLVED: dict[str, type[SolvedLearner]] = {each.arch: each for each in (RidgeLearner, ClassSumsLearner)}


def solved_learner(module: LightningModule) -> type[SolvedLearner] | None:
    """None if the module needs shards."""
    is_stock = isinstance(module, NodeClassifier) and (module.net is None or hasattr(module.net, "solve"))
    return _SOLVED.get(module.hparams["arch"]) if is_stock else None


def restore_learner(blueprint: Blueprint, module: LightningModule, logits_fn: LogitsFn | None) -> Learner:
    if "learner" not in blueprint.recipe:
        return restore_shards(blueprint, module, logits_fn)
    solved = _SOLVED[blueprint.recipe["learner"]]
    solved.check_module(module, blueprint.recipe)
    return solved(blueprint.recipe)


def new_store(logs: str) -> Path:
    require("://" not in logs, f"A store must be on a local disk, and the Trainer logs to {logs}. Set store=.")
    folder = numbered_folder(Path(logs, "stores"))
    (folder / ".gitignore").write_text("*\n")  # It may lie in a repository, and will hold the data and the secret key.
    return folder / "store"


def inheritance_from(path: Path, is_corrected: bool) -> Inheritance | None:
    """Of a store or its run. A run's report also knows the requests that its store has lost by a rollback."""
    run = ReportFolder(path if ReportFolder(path).holds_run else path.parent)
    store = Store(run.store if run.path == path else path)
    recorded = run.read()["unlearning"] if run.holds_run and store.path.name == run.store.name else None
    return Inheritance.read(store, recorded["receipts"] if recorded else (), is_corrected)
