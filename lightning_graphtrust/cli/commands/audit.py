"""Testing a run empirically."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from typing_extensions import override

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core.graph import to_batch
from lightning_graphtrust.core.predictor import served_graph
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.integration.loaders import source_of
from lightning_graphtrust.integration.packages import Callback, is_overridden
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.audit import AuditResult
from lightning_graphtrust.privacy.membership import attack_graphs, attack_nodes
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
    privacy: Any = run.cli.privacy
    claim, attack = run.report["privacy"], _Attack(run)
    privacy.record(Ledger.from_list(claim["ledger"]), claim["unit"])
    privacy.include_uncovered = True  # The attack needs the training nodes.
    if is_overridden("test_step", run.module) and is_overridden("test_dataloader", run.datamodule):
        run.evaluate("test", attack)
    result: AuditResult = replace(privacy.audit(options.canaries, options.confidence), epsilon_claimed=claim["epsilon"])
    if not attack.scores:
        warn(f"The attack on the real data was left out. {attack.obstacle}")
        return result
    return replace(result, **attack.scores)


class _Attack(Callback):
    """Runs within a test, where the module has its weights and the data has gone through its own hooks."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.scores: dict[str, Any] = {}
        self.obstacle = "It needs a test loader."

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data: Any = self._run.datamodule
        try:
            source, logits_fn = source_of(trainer, "test"), self._run.cli.logits_fn
            if self._run.report["privacy"]["unit"] == "edge":
                privacy: Any = self._run.cli.privacy
                self.scores = privacy.steal_links(to_batch(source.graph))
                return
            if source.level == "graph":
                data.setup("fit")
                members = read_source(data.train_dataloader(), pl_module).items
                auc, tpr = attack_graphs(pl_module, members, source.items, logits_fn)
            else:
                auc, tpr = attack_nodes(pl_module, served_graph(pl_module, to_batch(source.graph)), logits_fn)
            self.scores = {"auc": auc, "tpr_at_1_percent_fpr": tpr}
        except (GraphTrustError, TypeError, NotImplementedError) as error:  # A forward that takes other arguments.
            self.obstacle = str(error)
