"""Which learner keeps a store up to date. A method without shards is a row here, and a file of its own."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule

from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.unlearning.learner import Blueprint, Learner

SHARDS = "shards"


class Method(NamedTuple):
    """The modules, under ``integration``, that hold a learner's three functions.

    Attributes:
        checks: Has ``check_fit(job, plan, problems)``.
        setup: Has ``prepare_fit(job, plan, threads, reset)``, which returns the graph to store, the plan and the
            learner, and ``restore_learner(blueprint, module, logits_fn)``.
    """

    checks: str
    setup: str

    def function(self, name: str) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"{__package__}.{self.checks if name == 'check_fit' else self.setup}:{name}")


# By the recipe's ``learner``, which is also the ``arch`` of the NodeClassifier that needs no shards.
METHODS = {
    SHARDS: Method("shards.checks", "shards.setup"),
    "ridge": Method("shards.checks", "ridge"),
    "class_sums": Method("class_sums", "class_sums"),
}


def method_for(module: LightningModule) -> str:
    is_stock = isinstance(module, NodeClassifier) and (module.net is None or hasattr(module.net, "solve"))
    return module.hparams["arch"] if is_stock and module.hparams["arch"] in METHODS else SHARDS


def restore_learner(blueprint: Blueprint, module: LightningModule, logits_fn: LogitsFn | None) -> Learner:
    return METHODS[blueprint.recipe.get("learner", SHARDS)].function("restore_learner")(blueprint, module, logits_fn)
