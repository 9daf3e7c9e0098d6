"""Judging the transforms of a PyG data set, which run before any callback sees the graph."""

from collections.abc import Iterator
from typing import Any

from torch_geometric.transforms import Compose

from lightning_graphtrust.errors import require, warn

# Their result for a node or an edge depends on that record alone.
_RECORD_LOCAL = (
    "AddRemainingSelfLoops",
    "AddSelfLoops",
    "Constant",
    "IndexToMask",
    "RemoveDuplicatedEdges",
    "RemoveSelfLoops",
    "ToDevice",
    "ToUndirected",
)
# These look at several nodes, but put nothing that depends on the edges into an attribute.
_EDGE_BLIND = (
    "LargestConnectedComponents",
    "NormalizeFeatures",
    "RandomNodeSplit",
    "RemoveIsolatedNodes",
    "RemoveTrainingClasses",
    "SVDFeatureReduction",
)
_SPREAD_FEATURES = ("FeaturePropagation", "HalfHop", "SIGN")


def refuse_global_transforms(loader: Any) -> None:
    """Refuse transforms that compute a node's data from other nodes."""
    for name in _stock_transforms(loader, "computes each node's attributes from that node alone"):
        hint = " (it subtracts a minimum over all nodes; scale each row by itself)" * (name == "NormalizeFeatures")
        require(
            name in _RECORD_LOCAL,
            f"The data set's transform {name} lets one node change other nodes' data{hint}, which leaks under privacy "
            "and survives unlearning. Remove it, or compute the same thing inside the model's forward pass.",
        )


def refuse_edge_transforms(loader: Any) -> None:
    """Refuse transforms that turn edges into attributes, which edge noise would not reach but an attacker would."""
    for name in _stock_transforms(loader, "derives no attribute from the edges"):
        require(
            name in _RECORD_LOCAL + _EDGE_BLIND,
            f"The data set's transform {name} may compute attributes from the edges before the noise is applied, so "
            "the certificate would not cover an attacker's edges. Compute the same thing inside the model.",
        )


def refuse_feature_transforms(loader: Any) -> None:
    """Refuse transforms that copy features elsewhere, where feature noise would not reach but an attacker would."""
    for name in _stock_transforms(loader, "copies no feature to another node or attribute"):
        require(
            name not in _SPREAD_FEATURES,
            f"The data set's transform {name} copies features before the noise is applied, so the certificate would "
            "not cover an attacker's features. Compute the same thing inside the model.",
        )


def transforms_of(source: Any) -> list[tuple[str, bool]]:
    """The names of the transforms behind a loader or data set, each with whether it is PyG's own."""
    found: list[tuple[str, bool]] = []
    pending = []
    while source is not None:  # Through wrappers such as Subset.
        found += getattr(source, "applied_transforms", ())  # Our loaders have only the data set's graphs.
        pending += [getattr(source, name, None) for name in ("transform", "pre_transform")]
        source = getattr(source, "dataset", None)
    while pending:
        transform = pending.pop()
        if isinstance(transform, Compose):
            pending += transform.transforms
        elif transform is not None:
            name = getattr(transform, "__name__", type(transform).__name__)
            found.append((name, type(transform).__module__.startswith("torch_geometric.")))
    return found


def _stock_transforms(loader: Any, condition: str) -> Iterator[str]:
    """The names of PyG's own transforms. Any other gets a warning, since we cannot judge it."""
    for name, is_stock in transforms_of(loader):
        if is_stock:
            yield name
        else:
            warn(f"The data set's transform {name} cannot be inspected. The guarantee holds only if it {condition}.")
