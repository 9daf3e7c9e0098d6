"""The callback for the PageRank certificate."""

import math
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.callbacks.certificate import Certificate
from lightning_graphtrust.certify.pagerank.attacker import ThreatModel
from lightning_graphtrust.certify.pagerank.certifier import PageRankCertifier
from lightning_graphtrust.certify.pagerank.layer import pagerank_layers
from lightning_graphtrust.certify.pagerank.result import PageRankResult
from lightning_graphtrust.certify.pagerank.training import RobustStep
from lightning_graphtrust.core.predictor import LogitsFn, graph_of
from lightning_graphtrust.core.source import is_sampled
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.errors import require, require_choice
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.models.node_classifier import NodeClassifier
from lightning_graphtrust.report.predictions import as_text

Edges = str | list[tuple[int | str, int | str]] | None


class PageRankCertificate(Certificate[PageRankResult]):
    """Certifies π-PPNP, label propagation and feature propagation against edge flips, exactly and without sampling.

    test ends with the certificate of the test nodes. It covers the plain forward pass. With robust_loss, fit trains
    against the worst case. The method is that of Bojchevski and Günnemann (NeurIPS 2019).

    Args:
        threat: remove lets the attacker delete edges outside a spanning tree. add_remove also lets it add any edge.
        strength: The attacker may flip max(degree - 11 + strength, 0) of each node's out-edges.
        global_budget: The most flips in all, each direction counted. It costs linear programs for each failing node.
        local_budget: This many flips at every node, in place of strength.
        fragile: The only pairs that may flip, present or absent: a table with two columns of node ids, or a list of
            pairs of ids.
        both_directions: Whether each fragile pair also stands for its reverse.
        fixed: The edges that never change, in place of the spanning tree. Given like fragile, with each direction.
        robust_loss: rce trains on the cross-entropy of the worst margins. cem adds a hinge on them to the loss.
        margin: The worst margin that cem aims at.
        baseline: Also score a student of the model that ignores the edges, and so every attack on them.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.

    >>> from lightning_graphtrust import NodeClassifier
    >>> from lightning_graphtrust.data import SyntheticDataModule
    >>> data = SyntheticDataModule(num_nodes=100)
    >>> model = NodeClassifier(data.num_features, data.num_classes, arch="ppnp")
    >>> PageRankCertificate(local_budget=1, baseline=False).certify(model, data.graph).radius_unit
    'flips_per_node'
    """

    def __init__(
        self,
        threat: Literal["remove", "add_remove"] = "remove",
        strength: int = 6,
        global_budget: int | None = None,
        *,
        local_budget: int | None = None,
        fragile: Edges = None,
        both_directions: bool = True,
        fixed: Edges = None,
        robust_loss: Literal["rce", "cem"] | None = None,
        margin: float = 1.0,
        baseline: bool = True,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        require_choice("robust_loss", robust_loss or "rce", ("rce", "cem"))
        require(0 <= margin < math.inf, f"margin must be finite and not negative, not {margin!r}.")
        attacker = ThreatModel(threat, strength, global_budget, local_budget, fragile, both_directions, fixed, _pairs)
        super().__init__(PageRankCertifier(attacker), baseline, logits_fn=logits_fn, task=task)
        self._step = RobustStep(attacker, robust_loss, margin) if robust_loss else None

    @override
    def traits(self) -> set[str]:
        return {self.role, "robust_training"} if self._step else {self.role}

    @override
    def prepare(self, job: Job) -> None:
        super().prepare(job)
        is_stock = type(job.module).forward is NodeClassifier.forward and job.module._stock
        job.problems.require(
            "mixed" not in str(job.trainer.precision) or is_stock,
            f"Under precision={job.trainer.precision} your network would serve other logits than those that "
            "PageRankCertificate certifies. Use 32-true, or a stock arch, which ignores autocast.",
        )

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.undo.close()
        if self._step:
            require(not is_sampled(batch), "Robust PageRank training needs the whole graph. Train without sampling.")
            [layer] = pagerank_layers(pl_module)
            self._step.start(graph_of(batch), layer.damping, self.job.ranks)
            self.undo.enter_context(layer.register_forward_hook(self._step, with_kwargs=True))

    @override
    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._step:
            self._step.add_penalty(loss, 1 / trainer.accumulate_grad_batches)

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._step = self._step and self._step.unused()


def _pairs(table: Any, ids: list[str]) -> list[tuple[str, str]]:
    from lightning_graphtrust.data.tables.edges import read_edges  # pandas is slow to import.
    from lightning_graphtrust.data.tables.ids import IdIndex

    # Our own CSV files put an apostrophe before an id that looks like a formula.
    known = {as_text(node): node for node in ids} | {node: node for node in ids}
    listed = read_edges(table, IdIndex(list(known)), unlisted="add")
    names = [*known.values(), *listed.added]
    return [(names[source], names[target]) for source, target in listed.index.T.tolist()]
