"""Building an ensemble's members from the shards' entries in a manifest."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.aggregation import log_prior
from lightning_graphtrust.unlearning.learner import Learner
from lightning_graphtrust.unlearning.store import Document


def load_ensemble(
    learner: Learner,
    plan: Document,
    entries: list[Document],
    read: Callable[[str], bytes],
    ensemble: ShardEnsemble | None = None,
    unchanged: Collection[int] = (),
) -> ShardEnsemble:
    """A new ensemble, or the given one brought up to date. Its ``unchanged`` members are kept."""
    if ensemble is None:
        ensemble = ShardEnsemble(plan["repair"], learner.logits_fn)
        ensemble.private = learner.private
    kept = {number: ensemble.members[str(number)] for number in unchanged}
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
    return ensemble
