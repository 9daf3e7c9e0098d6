"""Calling a module that knows nothing of us: by the names of its arguments, or through its own step."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Sequential

from lightning_graphtrust.core.graph import PAIR, Graph, to_batch
from lightning_graphtrust.core.graph.forms import FORM, Form, form_of, with_form
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.core.trial.steps import in_every_split, scores_of_step
from lightning_graphtrust.errors import GraphTrustError, require

LogitsFn = Callable[[Any, Any], Tensor]

ADVICE = "Pass logits_fn=lambda module, data: ... to the callback, returning one row of scores for each prediction."
_OPTIONAL = ("edge_weight", "edge_attr", "edge_type", "edge_label_index", "node_id")


@dataclass(frozen=True)
class Call:
    """The way to get a module's scores, in JSON values. By default they are what it returns.

    Args:
        step: The step that is run as far as its loss, if the module returns something else.
        item: Which of the step's loss calls that is, or else the place of the scores in what is returned.
        probabilities: Whether they are probabilities, and not logits.
        labels: The name, type and widths of the label column, which the step reads and gets blank.
        form: The form of the training data, for a graph that comes without it.
    """

    step: str | None = None
    item: Any = None
    probabilities: bool = False
    labels: list[Any] = field(default_factory=list)
    form: Form = field(default_factory=dict)

    def logits(self, module: nn.Module, graph: Graph, task: Task, logits_fn: LogitsFn | None = None) -> Tensor:
        """``[rows, outputs]``, but of a heterogeneous graph only the rows of the labelled type."""
        graph = with_form(graph, self.form | form_of(graph)) if self.form else graph
        if self.step:
            batch = to_batch(in_every_split(self._with_blank_labels(graph), add=graph.level == "node"), None)
            output: Any = scores_of_step(module, self.step, batch, *self.item)
            output = output[: task.num_rows(graph)] if task.level == "edge" and output is not None else output
        else:
            output = returned_by(module, graph, logits_fn)
            output = output if self.item is None else output[self.item]
        return as_logits(as_rows(output, module, graph, task), task, self.probabilities)

    def _with_blank_labels(self, graph: Graph) -> Graph:
        """All ones, which is valid for every loss, and marks each pair as one to score."""
        name, dtype, *widths = self.labels
        rows = graph.num_edges if PAIR in graph.edges else graph.num_nodes
        blank = {name: torch.ones(rows, *widths, dtype=getattr(torch, dtype.split(".")[1]), device=graph.x.device)}
        if PAIR not in graph.edges:
            return graph.with_nodes(**blank)
        return Graph(graph.edge_index, graph.nodes, graph.edges | blank, graph.constants)


def returned_by(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None = None) -> Any:
    """What ``logits_fn`` returns, or else our own module's ``graph_logits``, or else ``forward``."""
    if logits_fn and not hasattr(module, "member_predictors"):
        return logits_fn(module, to_batch(graph, None))
    own: Any = getattr(module, "graph_logits", None)
    return own(graph) if own else call_forward(module, graph)


def as_rows(output: Any, module: nn.Module, graph: Graph, task: Task) -> Tensor:
    """The output as a matrix with one row for each prediction, or a refusal."""
    rows = task.num_rows(graph)
    if graph.is_hetero:
        output = output.get(form_of(graph)["labelled"], output) if isinstance(output, Mapping) else output
        is_flat = hasattr(module, "graph_logits") and output.size(0) == rows
        output, rows = output[graph.predicted] if is_flat else output, int(graph.predicted.sum())
    if isinstance(output, Tensor) and output.dim() < 2 and not output.numel() % max(rows, 1):  # It was squeezed.
        output = output.reshape(rows, -1 if rows else 1)
    least = 2 if task.kind == "multiclass" else 1
    if not isinstance(output, Tensor) or output.dim() != 2 or output.size(0) != rows or output.size(1) < least:
        found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        wanted = "one score for each of two or more classes" if least == 2 else "one row of scores for each"
        advice = ADVICE + ' Or pass task="binary" if it is a logit, or "regression" if it is a value.' * (
            least == 2 and found.endswith(", 1]")
        )
        raise GraphTrustError(
            f"{type(module).__name__} returned {found} for {rows} {task.level}s, not {wanted}. {advice}"
        )
    return output


def as_logits(scores: Tensor, task: Task, probabilities: bool) -> Tensor:
    """Probabilities become logits, and one logit z becomes (0, z)."""
    is_single = task.kind == "multilabel" or scores.size(1) == 1
    if probabilities:
        limits = torch.finfo(scores.dtype)
        scores = scores.logit(limits.eps) if is_single else scores.clamp(min=limits.tiny).log()
    return torch.cat([torch.zeros_like(scores), scores], 1) if task.classifies and is_single else scores


def call_forward(module: nn.Module, graph: Graph) -> Any:
    """Call ``forward(data)``, ``forward(x)`` or ``forward(x, edge_index, ...)``, with further arguments by name."""
    names, required = argument_names(module)
    require(names, f"{type(module).__name__} has no forward(x, edge_index) or forward(data). {ADVICE}")
    if len(required) < 2 and "edge_index" not in names and names[0] not in ("x", "features", "input"):
        return module(to_batch(graph, None))
    available = graph.constants | graph.nodes | graph.edges | {"edge_index": graph.edge_index}
    if graph.is_hetero:
        batch = to_batch(graph, None)
        names_in_use = batch.keys()
        available = {n + end: batch.collect(n, allow_empty=True) for n in names_in_use for end in ("", "_dict")}
    elif graph.is_collection or FORM in graph.constants or "batch" in required:
        available = to_batch(graph, None).to_dict()
    if len(required) < 2 and "edge_index" not in names:
        return module(available["x"])
    for name in required[2:]:
        require(name in available, f"forward needs `{name}`, which the graph does not have. {ADVICE}")
    wanted = names if graph.is_collection else required + _OPTIONAL
    extra = {name: available[name] for name in names[2:] if name in available and name in wanted}
    edges = available.get(names[1]) if names[1] == "adj_t" else None
    return module(
        available.get("x"), available.get("edge_index", available.get("adj_t")) if edges is None else edges, **extra
    )


def argument_names(module: nn.Module) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the ordinary parameters of ``forward``, and of those among them without a default."""
    forward = inspect.unwrap(uncompiled(module).forward, stop=inspect.ismethod)
    names, required = _parameters(getattr(forward, "__func__", forward), inspect.ismethod(forward))
    if not names and isinstance(module, Sequential):  # Its forward may take *args.
        names = required = tuple(module.signature.param_dict)
    return names, required


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside the wrapper that ``torch.compile`` returns."""
    return getattr(module, "_orig_mod", module)


@lru_cache(maxsize=64)
def _parameters(forward: Callable[..., Any], skip: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    parameters = [
        parameter
        for parameter in list(inspect.signature(forward).parameters.values())[skip:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    return tuple(p.name for p in parameters), tuple(p.name for p in parameters if p.default is p.empty)
