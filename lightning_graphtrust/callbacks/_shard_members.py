"""Building an ensemble's members from the shards' entries in a manifest."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lightning_graphtrust.callbacks._shard_learner import ShardLearner
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.aggregation import log_prior
from lightning_graphtrust.unlearning.store import Document


def predict_with(
    learner: Any, graph: Graph, plan: Document, entries: list[Document], read: Callable[[str], bytes]
) -> Tensor:
    """The log-probabilities of an ensemble that need not be in the store."""
    ensemble = ShardEnsemble(plan["repair"], learner.logits_fn)
    load_members(ensemble, learner, plan, entries, read, {})
    with torch.no_grad():
        return ensemble.graph_logits(graph)


def load_members(
    ensemble: ShardEnsemble,
    learner: ShardLearner,
    plan: Document,
    entries: list[Document],
    read: Callable[[str], bytes],
    kept: Mapping[int, nn.Module],
) -> None:
    """``kept`` are the members that are in memory and have not changed."""
    active = {number: entry for number, entry in enumerate(entries) if entry["objects"]}

    def tensors(number: int, purpose: str) -> dict[str, Tensor]:
        return codec.decode_tensors(read(active[number]["objects"][purpose]))

    with torch.inference_mode(False):
        members = {n: kept[n] if n in kept else learner.member(tensors(n, "weights")) for n in active}
        counts = [entry["class_counts"] if plan["aggregate"] == "prior" else None for entry in active.values()]
        priors = [log_prior(each, learner.num_classes) for each in counts]
        pieces = [tensors(number, "histograms")["histograms"] for number in active if plan["aggregate"] == "similarity"]
        ensemble.set_members(
            members,
            torch.stack(priors) if priors else torch.empty(0, learner.num_classes),
            pad_sequence(pieces, batch_first=True) if pieces else None,
        )
