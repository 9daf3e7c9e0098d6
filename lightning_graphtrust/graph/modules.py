"""Ways in which a module or a transform can see more of a graph than the batch that it is handed."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch_geometric import transforms
from torch_geometric.data import Data, Dataset

from lightning_graphtrust.errors import GraphTrustError, require, warn

Module = TypeVar("Module", bound=nn.Module)

# PyG transforms whose result for a node or an edge depends on that record alone.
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


def clone(module: Module) -> Module:
    """A deep copy. Tensors that a past forward pass left on a layer are copied without their autograd history."""
    leftovers = {
        id(value): value.detach().clone()
        for _, value in attributes(module)
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(module, leftovers)
    except Exception as error:
        raise GraphTrustError(
            f"{type(module).__name__} cannot be copied ({error}). Keep open files, locks and connections out of it."
        ) from error


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode, after which each layer is back in the mode that it had."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Every buffer and plain attribute of the module and its layers, and the items of containers, by dotted name."""
    for prefix, layer in module.named_modules():
        for name, value in {**vars(layer), **layer._buffers}.items():
            if name not in ("_parameters", "_buffers", "_modules"):
                items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
                for item in (value, *items):
                    yield f"{prefix}.{name}".lstrip("."), item


def refuse_hidden_graph(module: nn.Module, consequence: str) -> None:
    """Refuse a module that caches a graph or keeps its own, and so ignores changes to the one it is handed."""
    for name, layer in module.named_modules():
        require(
            getattr(layer, "cached", False) is not True,
            f"Layer `{name}` has cached=True, so it reuses the first graph that it sees and {consequence}. "
            "Build it with cached=False.",
        )
    for name, value in attributes(module):
        adjacency = isinstance(value, Tensor) and (
            value.layout != torch.strided or (value.dtype == torch.long and value.dim() == 2 and len(value) == 2)
        )
        require(
            not adjacency and not isinstance(value, Data | Dataset),
            f"The module keeps a graph of its own in `{name}`, so {consequence}. "
            "Remove it, and read the graph from the batch.",
        )


def refuse_global_transforms(transform: Any) -> None:
    """Refuse transforms that compute a node's features from other nodes, and warn of those we cannot judge."""
    if transform is None:
        return
    if isinstance(transform, transforms.Compose):
        for part in transform.transforms:
            refuse_global_transforms(part)
        return
    name = getattr(transform, "__name__", type(transform).__name__)
    if not type(transform).__module__.startswith("torch_geometric."):
        warn(
            f"The data set's transform {name} cannot be inspected. The guarantees hold only if it computes each "
            "node's attributes from that node alone."
        )
        return
    hint = " (it subtracts a minimum over all nodes; divide each row by its own sum)" * (name == "NormalizeFeatures")
    require(
        name in _RECORD_LOCAL,
        f"The data set's transform {name} lets one node change other nodes' data{hint}, which leaks under privacy "
        "and survives unlearning. Remove it, or compute the same thing inside the model's forward pass.",
    )
