"""The callback for the PageRank certificate."""

import math
from functools import partial
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from typing_extensions import override

from lightning_graphtrust.callbacks._base import find, ranks_of
from lightning_graphtrust.callbacks._certificate import Certificate, is_sampled
from lightning_graphtrust.callbacks._pagerank_model import NO_SHARDS, logits_before_propagation, pagerank_layer
from lightning_graphtrust.callbacks._pagerank_threat import ThreatModel
from lightning_graphtrust.callbacks._robust_training import RobustStep
from lightning_graphtrust.certify.pagerank.decision import decide
from lightning_graphtrust.certify.pagerank.relaxation import check_size
from lightning_graphtrust.certify.pagerank.result import PageRankResult
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require, require_choice, warn
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.loaders import only_graph, stage_loaders
from lightning_graphtrust.models.node_classifier import NodeClassifier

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
        baseline: Also train an MLP, which no attack on the edges can move, and report its accuracy.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
    """

    role = "pagerank"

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
    ) -> None:
        super().__init__(logits_fn, baseline)
        require_choice("robust_loss", robust_loss or "rce", ("rce", "cem"))
        require(0 <= margin < math.inf, f"margin must be finite and not negative, not {margin!r}.")
        self._attacker = ThreatModel(threat, strength, global_budget, local_budget, fragile, both_directions, fixed)
        self._robust_loss, self._margin = robust_loss, margin
        self._step: RobustStep | None = None

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        require(not find(trainer, "unlearning"), NO_SHARDS)
        require(
            stage != "fit" or not (self._robust_loss and find(trainer, "privacy")),
            "Robust PageRank training cannot be private, since the worst graph ties every node's gradient to all "
            "others. Drop robust_loss: the certificate itself works on a private model.",
        )
        is_stock = type(pl_module).forward is NodeClassifier.forward and pl_module._stock
        require(
            "mixed" not in str(trainer.precision) or is_stock,
            f"Under precision={trainer.precision} your network would serve other logits than those that "
            "PageRankCertificate certifies. Use 32-true, or a stock arch, which ignores autocast.",
        )

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Whatever can be known now is said now, not after the training.
        layer = pagerank_layer(pl_module)
        loaders = stage_loaders(trainer, "fit")
        self._check_loaders(loaders)
        data = only_graph(loaders)
        if data is not None:
            graph = check_graph(from_data(data, cuttable=False))
            threat = self._attacker.on(graph, partial=True)
            if self._attacker.global_budget is not None:
                check_size(threat, targets=1)
            logits_before_propagation(pl_module, graph, self._logits_fn)
        if self._robust_loss:
            require(
                not any(getattr(each, "reads_labels", False) for each in pl_module.modules()),
                "Label propagation has no weights, so robust_loss has nothing to train. Drop it.",
            )
            self._step = RobustStep(self._attacker, self._robust_loss, self._margin, layer.damping, ranks_of(trainer))

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._undo.close()
        if self._step is None:
            return
        require(
            not is_sampled(batch) and not (find(trainer, "smoothing") or find(trainer, "edge_hash")),
            "Robust PageRank training needs the whole, unchanged graph in each step. Train without neighbour sampling "
            "and without the voting certificates, which can be applied afterwards.",
        )
        self._step.start(from_data(batch, cuttable=False))
        self._undo.enter_context(pagerank_layer(pl_module).register_forward_hook(self._step, with_kwargs=True))

    @override
    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._step is not None:
            self._step.add_hinge(loss, 1 / trainer.accumulate_grad_batches)

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._undo.close()

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._step = None

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pagerank_layer(pl_module)
        super().on_test_start(trainer, pl_module)

    @override
    def _compute(
        self, module: nn.Module, graph: Graph, targets: Tensor, ranks: Ranks, progress: bool
    ) -> PageRankResult:
        attacker, damping = self._attacker, pagerank_layer(module).damping
        logits = logits_before_propagation(module, check_graph(graph), self._logits_fn)
        threat, rows = attacker.on(graph), targets.nonzero().view(-1).numpy()
        found = decide(
            logits, damping, partial(attacker.at, threat), attacker.level, attacker.global_budget, rows, ranks, progress
        )
        if not threat.budget.any():
            warn("This budget allows no flip anywhere in the graph. Raise strength, or set local_budget.")
        if len(found.label[targets].unique()) == 1 < len(graph.labels.cpu()[targets].unique()):
            warn(
                "The model gives every test node the same class, which is easy to certify and of no use. After robust "
                "training, train against a lower strength."
            )
        predictions = Rows(graph.ids, found.label, found.probabilities, {attacker.unit: found.radius}, found.details)
        return PageRankResult(
            classifier=f"the plain forward pass of {type(module).__name__}",
            settings=attacker.settings() | {"baseline": self._baseline},
            damping=damping,
            attacker=attacker.description,
            max_radius=attacker.level,
            no_flip_share=float((threat.budget == 0).mean()),
            _ids=graph.ids,
            _threat=threat,
            _flips=found.flips,
            **self._facts(module, graph, targets, predictions),
        )
