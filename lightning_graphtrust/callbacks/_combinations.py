"""The table of what cannot be combined. A trait is a guarantee's key, or something that it or the module does."""

from collections.abc import Collection, Iterator

from torch import nn

from lightning_graphtrust.certify.pagerank.model import NO_SHARDS
from lightning_graphtrust.models.architectures import ClosedForm

_NO_WEIGHTS = (
    "cannot be used with label propagation, which has no weights to protect or retrain: it reads the training labels "
    "at every prediction. Use arch=ppnp or feature_propagation."
)
_STORED = "EdgePrivacy serves votes that were released once, for one graph"
REFUSED = {
    ("privacy", "label_propagation"): f"DifferentialPrivacy {_NO_WEIGHTS}",
    ("unlearning", "label_propagation"): f"ShardedUnlearning {_NO_WEIGHTS}",
    ("privacy", "robust_training"): (
        "Robust PageRank training cannot be private, since the worst graph ties every node's gradient to all others. "
        "Drop robust_loss: the certificate itself works on a private model."
    ),
    ("training_noise", "robust_training"): (
        "Robust PageRank training needs the whole, unchanged graph in each step. Train without the voting "
        "certificates, which can be applied afterwards."
    ),
    ("label_propagation", "robust_training"): "Label propagation has no weights, so robust_loss has nothing to train.",
    ("privacy", "ridge"): (
        "DifferentialPrivacy cannot be used with arch=ridge, which is solved from the whole graph without noise. Use "
        "arch=class_sums or linear."
    ),
    ("edge_privacy", "privacy"): (
        "EdgePrivacy's votes carry the training labels, which DifferentialPrivacy protects. Keep one of the two: "
        "DifferentialPrivacy also protects the edges of training nodes."
    ),
    ("edge_privacy", "unlearning"): (
        f"{_STORED}, and a request would spend ε on new ones. To be private and able to forget, use "
        "DifferentialPrivacy with arch=class_sums."
    ),
    ("edge_privacy", "certificate"): (
        f"{_STORED}, so no later change to the graph moves a prediction, and a certificate would read the private "
        "edges. Drop the certificate."
    ),
    ("edge_privacy", "label_propagation"): f"EdgePrivacy {_NO_WEIGHTS}",
    ("unlearning", "pagerank"): NO_SHARDS,
}


def refusals(traits: Collection[str], module: nn.Module) -> Iterator[str]:
    if any(getattr(layer, "reads_labels", False) for layer in module.modules()):
        traits = {*traits, "label_propagation"}
    if isinstance(getattr(module, "net", None), ClosedForm):
        traits = {*traits, getattr(module, "hparams", {}).get("arch", "")}
    return (reason for pair, reason in REFUSED.items() if all(trait in traits for trait in pair))
