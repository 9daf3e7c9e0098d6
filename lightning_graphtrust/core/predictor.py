"""A module, its task, and the way to get its scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from lightning_graphtrust.core.calls import ADVICE, call_forward
from lightning_graphtrust.core.graph import Graph, from_data, from_graphs, to_batch
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import evaluating
from lightning_graphtrust.core.task import Kind, Task, decide_task, level_of
from lightning_graphtrust.core.withheld import covered_graph
from lightning_graphtrust.errors import GraphTrustError

LogitsFn = Callable[[Any, Any], Tensor]


@dataclass(frozen=True)
class Predictor:
    """Gives a module's ``[rows, outputs]`` logits or values for any graph. Make one with :meth:`of`.

    A module of ours describes itself with ``graph_logits(graph)``, and an ensemble also with ``member_predictors()``.

    Args:
        module: Its mode, training or evaluation, is left to the caller.
        task: What the scores mean.
        logits_fn: A function ``(module, data)`` that returns the scores. For an ensemble, it is meant for the members.

    >>> graph = Graph(torch.tensor([[0], [1]]), {"x": torch.ones(2, 4), "y": torch.tensor([0, 1])})
    >>> predictor = Predictor.of(nn.Linear(4, 3), graph)
    >>> predictor.task.num_outputs, predictor(graph).shape
    (3, torch.Size([2, 3]))
    """

    module: nn.Module
    task: Task
    logits_fn: LogitsFn | None = None

    @classmethod
    def of(
        cls,
        module: nn.Module,
        like: Graph,
        logits_fn: LogitsFn | None = None,
        kind: Kind | None = None,
        real: bool = False,
    ) -> Predictor:
        """Find the module's scores by trying it on a made-up graph, which also gives lazy layers their shapes.

        Args:
            module: Any module.
            like: A graph with the attributes that the module reads.
            logits_fn: A function ``(module, data)`` that returns the scores.
            kind: The kind of task, if the user has named it.
            real: Whether a module that fails there, as one tied to the number of nodes does, may see ``like`` itself.
        """
        task = decide_task(like, module, kind)
        graph = lookalike(like, [4, 3] if like.is_collection else [6], replace(task, num_outputs=2))
        trial, device = cls(module, task, logits_fn), next(module.parameters(), like.x).device
        with evaluating(module), torch.no_grad():
            try:
                scores = trial(graph.to(device))
            except Exception:
                if not real:
                    raise
                scores = trial(like.copy().to(device))
        return cls(module, replace(task, num_outputs=scores.size(1)), logits_fn)

    @classmethod
    def from_dict(cls, module: nn.Module, stored: Mapping[str, Any], logits_fn: LogitsFn | None = None) -> Predictor:
        return cls(module, Task(**stored["task"]), logits_fn)

    def to_dict(self) -> dict[str, Any]:
        """All but the module and ``logits_fn``, as JSON values."""
        return {"task": asdict(self.task)}

    def on(self, module: nn.Module) -> Predictor:
        """The same way of calling, for a copy of the module."""
        return replace(self, module=module)

    @property
    def members(self) -> list[Predictor]:
        """Those of an ensemble, or else itself."""
        listed: Any = getattr(self.module, "member_predictors", None)
        return listed() if listed else [self]

    @property
    def calls_forward(self) -> bool:
        """Whether the scores are just what the module's own pass returns."""
        return self.logits_fn is None

    def digest(self) -> str:
        return digest(self.module.state_dict())

    def __call__(self, graph: Graph) -> Tensor:
        module = self.module
        if self.logits_fn and not hasattr(module, "member_predictors"):
            scores = self.logits_fn(module, to_batch(graph))
        elif callable(own := getattr(module, "graph_logits", None)):
            scores = own(graph)
        else:
            scores = call_forward(module, graph)
        rows, least = self.task.num_rows(graph), 2 if self.task.classifies else 1
        if not isinstance(scores, Tensor) or scores.dim() != 2 or len(scores) != rows or scores.size(1) < least:
            found = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            raise GraphTrustError(
                f"{type(module).__name__} returned {found} for {rows} {self.task.level}s, not one score for each of "
                f"two or more classes. {ADVICE}"
            )
        return scores


def served_graph(module: nn.Module, data: Data | Sequence[Data]) -> Graph:
    """The graph that a module predicts on, from one graph or a collection. It has no forgotten or withheld node."""
    own = getattr(module, "served_graph", None)
    return covered_graph(module, own(data) if callable(own) else graph_of(data, module))


def graph_of(data: Data | Sequence[Data], module: object = None) -> Graph:
    """A batch as it is, whether the module labels its nodes or its graphs."""
    is_collection = isinstance(data, Sequence) or level_of(data, module) == "graph"
    return from_graphs(data) if is_collection else from_data(data, cuttable=False)
