"""Testing a run empirically."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from typing_extensions import override

from lightning_graphtrust.callbacks._privacy_audit import attack_graphs, attack_nodes
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.models.loaders import collection_of, stage_loaders, whole_graph
from lightning_graphtrust.models.scoring import served_graph
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.audit import AuditResult
from lightning_graphtrust.report.claims.scores import audit_claim


def audit(options: Namespace, _: list[str]) -> None:
    run = Run(options.run_dir, [])
    require(
        run.report["privacy"] or run.unlearning,
        f"{options.run_dir} is neither private nor sharded, so it has no guarantee to audit.",
    )
    privacy = _audit_privacy(run, options) if run.report["privacy"] else None
    run.report.remove("audit")
    if privacy:
        run.report.add(audit_claim("privacy", privacy.to_dict()))
    run.save()
    if run.unlearning:
        try:
            run.report.add(audit_claim("unlearning", run.unlearning.membership_score(options.forgotten).to_dict()))
        except GraphTrustError as error:
            if privacy is None:
                raise
            warn(f"The shards were not audited. {error}")
    run.close()
    if privacy and not privacy.passed:
        raise GraphTrustError(f"The audit failed. {privacy.statement}")


def _audit_privacy(run: Run, options: Namespace) -> AuditResult:
    privacy, claim = run.cli.guarantees["privacy"], run.report["privacy"]
    privacy._record(Ledger.from_list(claim["ledger"]), claim["unit"])
    result: AuditResult = privacy.audit(options.canaries, options.confidence)
    attack = _LossAttack(run)
    if is_overridden("test_step", run.module) and is_overridden("test_dataloader", run.datamodule):
        run.evaluate("test", attack)
    if attack.scores is None:
        warn("The loss attack needs a test loader, logits, and labelled training and held-out data. It was left out.")
        return result
    return replace(result, auc=attack.scores[0], tpr_at_1_percent_fpr=attack.scores[1])


class _LossAttack(Callback):
    """Runs within a test, where the module has its weights and the data has gone through its own hooks."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.scores: tuple[float, float] | None = None

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, loaders = self._run, stage_loaders(trainer, "test")
        try:
            if run.report["privacy"]["unit"] == "graph":
                data: Any = run.datamodule
                data.setup("fit")
                members, held_out = collection_of([data.train_dataloader()]), collection_of(loaders)
                self.scores = attack_graphs(pl_module, members, held_out) if members and held_out else None
            else:
                graph = served_graph(pl_module, whole_graph(loaders, "The loss attack")).to(pl_module.device)
                self.scores = attack_nodes(pl_module, graph, run.cli.logits_fn)
        except (GraphTrustError, TypeError, NotImplementedError) as error:  # A forward that takes other arguments.
            warn(str(error))
