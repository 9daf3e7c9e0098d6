"""Finding the logits of a module that knows nothing of us."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Sequential

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.modules import evaluating
from lightning_graphtrust.errors import GraphTrustError, require

LogitsFn = Callable[[Any, Any], Tensor]

_ADVICE = "Pass logits_fn=lambda module, data: ... to the callback, returning scores of shape [nodes, classes]."
_EDGE_ARGUMENTS = ("edge_weight", "edge_attr", "edge_type")


def logits_of(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None = None) -> Tensor:
    """``[nodes, classes]`` scores from ``logits_fn(module, data)``, or else from the module's own ``forward``."""
    if logits_fn is not None and not hasattr(module, "member_predictors"):
        scores = logits_fn(module, to_batch(graph))
    elif callable(own := getattr(module, "graph_logits", None)):
        scores = own(graph)
    else:
        scores = call_forward(module, graph)
    if not isinstance(scores, Tensor) or scores.dim() != 2 or len(scores) != graph.num_nodes or scores.size(1) < 2:
        found = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise GraphTrustError(
            f"{type(module).__name__} returned {found} for {graph.num_nodes} nodes, not one score for each of two or "
            f"more classes. {_ADVICE}"
        )
    return scores


def call_forward(module: nn.Module, graph: Graph) -> Any:
    """Call ``forward(data)``, ``forward(x)`` or ``forward(x, edge_index, ...)``, with further arguments by name."""
    names, required = _arguments(getattr(module.forward, "__func__", module.forward), inspect.ismethod(module.forward))
    if not names and isinstance(module, Sequential):  # Its forward may take *args.
        names = required = tuple(module.signature.param_dict)
    require(names, f"{type(module).__name__} has no forward(x, edge_index) or forward(data). {_ADVICE}")
    if len(required) < 2 and "edge_index" not in names:
        return module(graph.x if names[0] in ("x", "features", "input") else to_batch(graph))
    available = graph.constants | graph.nodes | graph.edges
    if "batch" in required:
        available.setdefault("batch", graph.edge_index.new_zeros(graph.num_nodes))
    for name in required[2:]:
        require(name in available, f"forward needs `{name}`, which the graph does not have. {_ADVICE}")
    extra = {name: available[name] for name in names[2:] if name in available and name in required + _EDGE_ARGUMENTS}
    return module(graph.x, graph.edge_index, **extra)


def count_classes(module: nn.Module, like: Graph, logits_fn: LogitsFn | None) -> int:
    """The width of the module's output, seen on a made-up graph. This also gives lazy layers their shapes."""
    with evaluating(module), torch.no_grad():
        return logits_of(module, lookalike(like, [6], num_classes=2), logits_fn).size(1)


@lru_cache(maxsize=64)
def _arguments(forward: Callable[..., Any], skip: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the ordinary parameters after the first ``skip``, and of those among them without a default."""
    parameters = [
        parameter
        for parameter in list(inspect.signature(forward).parameters.values())[skip:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    return tuple(p.name for p in parameters), tuple(p.name for p in parameters if p.default is p.empty)
