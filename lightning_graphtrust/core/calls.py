"""Calling a module that knows nothing of us, by the names of its arguments."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import nn
from torch_geometric.nn import Sequential

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.errors import require

ADVICE = "Pass logits_fn=lambda module, data: ... to the callback, returning one row of scores for each prediction."
_OPTIONAL = ("edge_weight", "edge_attr", "edge_type")


def call_forward(module: nn.Module, graph: Graph) -> Any:
    """Call ``forward(data)``, ``forward(x)`` or ``forward(x, edge_index, ...)``, with further arguments by name."""
    names, required = argument_names(module)
    require(names, f"{type(module).__name__} has no forward(x, edge_index) or forward(data). {ADVICE}")
    if len(required) < 2 and "edge_index" not in names:
        return module(graph.x if names[0] in ("x", "features", "input") else to_batch(graph))
    available = graph.constants | graph.nodes | graph.edges
    if graph.is_collection or "batch" in required:
        available = to_batch(graph).to_dict()
    for name in required[2:]:
        require(name in available, f"forward needs `{name}`, which the graph does not have. {ADVICE}")
    wanted = names if graph.is_collection else required + _OPTIONAL
    extra = {name: available[name] for name in names[2:] if name in available and name in wanted}
    return module(graph.x, graph.edge_index, **extra)


def argument_names(module: nn.Module) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the ordinary parameters of ``forward``, and of those among them without a default."""
    forward = inspect.unwrap(getattr(module, "_orig_mod", module).forward, stop=inspect.ismethod)  # If compiled.
    names, required = _parameters(getattr(forward, "__func__", forward), inspect.ismethod(forward))
    if not names and isinstance(module, Sequential):  # Its forward may take *args.
        names = required = tuple(module.signature.param_dict)
    return names, required


@lru_cache(maxsize=64)
def _parameters(forward: Callable[..., Any], skip: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    parameters = [
        parameter
        for parameter in list(inspect.signature(forward).parameters.values())[skip:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    return tuple(p.name for p in parameters), tuple(p.name for p in parameters if p.default is p.empty)
