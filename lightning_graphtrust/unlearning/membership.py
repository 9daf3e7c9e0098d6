"""GUIDE's membership-inference score: do the predictions for forgotten nodes move more than those for unseen ones?"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.unlearning.model import StoredModel
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.objects import Scratch
from lightning_graphtrust.unlearning.subjects import Request


@dataclass(frozen=True)
class MembershipScore:
    """How well ‖p_before − p_after‖₂ tells ``forgotten`` training nodes from ``held_out`` test nodes."""

    auc: float
    forgotten: int
    held_out: int
    private: bool
    unit: str = "node"

    @property
    def statement(self) -> str:
        return (
            f"After a trial deletion of {self.forgotten} training {self.unit}s, the change in their predictions tells "
            f"them from {self.held_out} test {self.unit}s with AUC {self.auc:.2f}, where 0.5 is chance. This attacker "
            "holds the models from before and after, so even exact retraining can score above chance: the score does "
            "not measure whether data was forgotten, which verify does."
        ) + " It is computed from training data without noise, and lies outside ε." * self.private

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "statement": self.statement}


def membership_score(load: Callable[..., Any], num_nodes: int, seed: int, model: StoredModel) -> MembershipScore:
    """The deletion happens in memory. The store, its receipts and its privacy ledger stay as they are."""
    from sklearn.metrics import roc_auc_score

    require_count("num_nodes", num_nodes)
    scratch = Scratch(model.store)
    with model.opened() as manifest:
        graph = StoredGraph.of(manifest, model.store.get).in_order()
        require(graph.level != "edge", "The membership score needs a prediction for each node or graph, not for pairs.")
        ids, training = np.array(graph.ids, dtype=object), graph.mask("train_mask")
        members = sorted(set(ids[training.numpy()]))
        unit, tested = graph.level, graph.mask("test_mask") if "test_mask" in graph.nodes else training
        held_out = tested & ~_among(graph, set(members))
        require(held_out.any(), f"The membership score needs stored test {unit}s that were never trained on.")
        require(len(members) > 1, f"The membership score needs at least two training {unit}s.")
        order = np.random.default_rng(seed).permutation(len(members))
        chosen = [members[number] for number in order[: min(num_nodes, len(members) // 2)]]

        _, operation = Request.of(**{f"{unit}s": chosen}).resolve(model.store, manifest)
        unspent = [entry | {"ledger": []} for entry in manifest["shards"]]  # These weights are never released.
        entries = model.learner.learn(model.applied(operation, manifest | {"shards": unspent}, scratch))
        ensembles = (load(model.learner, manifest["plan"], each, scratch.get) for each in (manifest["shards"], entries))
        with torch.no_grad():
            before, after = (each.task.probabilities(each.graph_logits(graph)) for each in ensembles)
    rows = graph.first_rows if graph.is_collection else slice(None)
    forgotten, held_out = (training & _among(graph, set(chosen)))[rows], held_out[rows]
    change, scored = (before - after).norm(dim=1), forgotten | held_out
    auc = float(roc_auc_score(forgotten[scored].numpy(), change[scored].float().numpy()))
    return MembershipScore(auc, len(chosen), int(held_out.sum()), model.learner.private, unit)


def _among(graph: Graph, ids: set[str]) -> Tensor:
    return torch.tensor([node in ids for node in graph.ids], dtype=torch.bool)
